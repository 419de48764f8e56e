"""Workflows whose activities are retried, reset or given one ID, and whose streams go wrong."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from tt_persist.streams import StreamClient, WorkflowStream, activity_producer

WORDS = WorkflowStream("words", str)
OPTIONS = {
    "start_to_close_timeout": timedelta(minutes=1),
    "retry_policy": RetryPolicy(initial_interval=timedelta(milliseconds=10)),
}


@dataclass
class Speech:
    attempts: list[str]
    """What each attempt says. All but the last then fail."""
    finish: bool = False


class Model:
    """Says the next of its answers whenever it is asked, and waits to be let go before it fails."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.may_fail = asyncio.Event()
        self.may_fail.set()

    @activity.defn
    async def say(self, speech: Speech) -> None:
        attempt = activity.info().attempt
        async with activity_producer("words", str) as producer:
            await producer.append(*speech.attempts[attempt - 1].split()[producer.appended :])
            if speech.finish:
                await producer.finish()
            if attempt < len(speech.attempts):
                await self.may_fail.wait()
                raise RuntimeError("interrupted")

    @activity.defn
    async def answer(self) -> None:
        async with activity_producer("words", str) as producer:
            await producer.append(*self.answers.pop(0).split()[producer.appended :])
            await producer.finish()

    @activity.defn
    async def hear(self) -> int:
        async with StreamClient(activity.client()) as streams:
            channel = streams.channel("c", activity_id=activity.info().activity_id)
            return (await anext(channel.listen())).counter


@workflow.defn
class Say:
    @workflow.run
    async def run(self, speeches: list[Speech], local: bool = False) -> None:
        execute = workflow.execute_local_activity if local else workflow.execute_activity
        for speech in speeches:
            await execute("say", speech, activity_id="same", **OPTIONS)


@workflow.defn
class Relay:
    """Each run of the chain says one text, with an activity for each word."""

    @workflow.run
    async def run(self, words: list[str]) -> None:
        for word in words[0].split():
            await workflow.execute_activity("say", Speech([word]), activity_id="same", **OPTIONS)
        if words[1:]:
            workflow.continue_as_new(words[1:])


@workflow.defn
class Gather:
    """Reads what an activity says, and discards what is superseded."""

    def __init__(self) -> None:
        self.records = []

    @workflow.run
    async def run(self, speech: Speech) -> str:
        words = await WORDS.subscribe(create=True, on_superseded=self._discard)
        saying = workflow.start_activity("say", speech, **OPTIONS)
        reading = asyncio.create_task(self._read(words))
        await saying
        await WORDS.finish()
        await reading
        return self.heard()

    async def _read(self, words) -> None:
        async for record in words:
            self.records.append(record)

    def _discard(self, superseded) -> None:
        self.records = [each for each in self.records if each not in superseded]

    @workflow.query
    def heard(self) -> str:
        return " ".join(each.value for each in self.records)


@workflow.defn
class Repeat:
    """The first example of the manual, with a model for its activity."""

    @workflow.run
    async def run(self) -> None:
        words = await WORDS.subscribe(create=True)
        answering = workflow.start_activity("answer", **OPTIONS)
        async for record in words:
            await WorkflowStream("loud", str).append(record.value.upper())
        await answering


@workflow.defn
class ReadOn:
    """Notes each value and each error, and reads on."""

    def __init__(self) -> None:
        self.met = []

    @workflow.run
    async def run(self, stream: str, start: int = 0) -> list[str]:
        records = await WorkflowStream(stream, str).subscribe(start, create=stream == "own")
        while True:
            try:
                async for record in records:
                    self.met.append(record.value)
                return self.met
            except ApplicationError as error:
                span = [getattr(error, name, "") for name in ("from_offset", "to_offset")]
                self.met.append(f"{error.type} {span[0]} {span[1]}".strip())

    @workflow.query
    def seen(self) -> list[str]:
        return self.met


@workflow.defn
class ReadLater:
    may_read = False

    @workflow.run
    async def run(self, stream: str) -> list[str]:
        records = await WorkflowStream(stream, str).subscribe()
        await workflow.wait_condition(lambda: self.may_read)
        return [record.value async for record in records]

    @workflow.signal
    def read(self) -> None:
        self.may_read = True


@workflow.defn
class FailFirst:
    @workflow.run
    async def run(self) -> None:
        if workflow.info().attempt == 1:
            await WORDS.append("old-0", "old-1")
            await workflow.wait_condition(lambda: self.may_fail)
            raise ApplicationError("on purpose")
        await WORDS.append("new-0", "new-1", "new-2")

    may_fail = False

    @workflow.signal
    def fail(self) -> None:
        self.may_fail = True


@workflow.defn
class Hear:
    @workflow.run
    async def run(self) -> int:
        return await workflow.execute_activity("hear", **OPTIONS)


WORKFLOWS = [Say, Relay, Gather, Repeat, ReadOn, ReadLater, FailFirst, Hear]


def worker(client, model=None, **options):
    from temporalio.worker import Worker  # The sandbox loads this module, and has no use for it.

    model = model or Model()
    activities = [model.say, model.answer, model.hear]
    return Worker(client, task_queue="q", workflows=WORKFLOWS, activities=activities, **options)


def start(client, workflow_type, *arguments, name="w", **options):
    return client.start_workflow(
        workflow_type.run, args=arguments, id=name, task_queue="q", **options
    )
