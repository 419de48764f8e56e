"""Workflows for the tests. They run in the SDK's sandbox, with no import passed through."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow

from tt_persist.streams import (
    Last,
    StreamClient,
    WorkflowStream,
    activity_producer,
    linked_channel,
    subscribe_to_channel,
)


@dataclass
class Token:
    text: str


@dataclass
class Reading:
    stream: str
    start: int | str = "earliest"
    last: int | None = None
    create: bool = False


TOKENS = WorkflowStream("tokens", Token)
SHOUTED = WorkflowStream("shouted", str)


@activity.defn
async def speak(count: int) -> None:
    """Its first attempt fails half way."""
    async with activity_producer("tokens", Token) as producer:
        end = count // 2 if activity.info().attempt == 1 else count
        await producer.append(*(Token(f"t{n}") for n in range(producer.appended, end)))
        if end < count:
            raise RuntimeError("interrupted")
        await producer.finish()


@workflow.defn
class Shout:
    @workflow.run
    async def run(self, count: int) -> int:
        tokens, heard = await TOKENS.subscribe(create=True), []
        speaking = workflow.start_activity(
            speak, count, start_to_close_timeout=timedelta(minutes=1)
        )
        async for record in tokens:
            heard.append(record.value.text.upper())
        await speaking
        await SHOUTED.append(*heard, topic="loud", metadata={"by": "workflow"})
        await SHOUTED.finish()
        return len(heard)


@workflow.defn
class Read:
    def __init__(self) -> None:
        self.values: list[str] = []
        self.times: set[float] = set()

    @workflow.run
    async def run(self, reading: Reading) -> list[str]:
        start = reading.start if reading.last is None else Last(reading.last)
        stream = WorkflowStream(reading.stream, str)
        async for record in await stream.subscribe(start, create=reading.create):
            self.values.append(record.value)
            self.times.add(workflow.time())
        return self.values

    @workflow.query
    def wakings(self) -> int:
        return len(self.times)

    @workflow.query
    def seen(self) -> list[str]:
        return self.values


@workflow.defn
class Count:
    """Appends a number in each run, and continues as new when it is notified."""

    @workflow.run
    async def run(self, number: int) -> None:
        await WorkflowStream("numbers", int).append(number)
        if (await anext(linked_channel("next"))).counter:
            workflow.continue_as_new(number + 1)

    @workflow.query
    def alive(self) -> bool:
        return True


@workflow.defn
class Listen:
    @workflow.run
    async def run(self, channel: str) -> list[tuple[int, dict[str, str]]]:
        heard, subscription = [], await subscribe_to_channel(channel)
        async for notification in subscription:
            heard.append((notification.counter, dict(notification.metadata)))
            if notification.counter >= 100:
                await subscription.close()
        await asyncio.sleep(0.01)
        return heard


@activity.defn
async def await_echo() -> None:
    """Ends only if its workflow goes on receiving and appending meanwhile."""
    async with StreamClient(activity.client()) as streams:
        await (await streams.stream("in", str, workflow_id="w").producer("local")).append("ping")
        await anext(streams.stream("echo", str, workflow_id="w").follow())


@workflow.defn
class Echo:
    @workflow.run
    async def run(self) -> list[str]:
        records, heard = await WorkflowStream("in", str).subscribe(create=True), []
        workflow.start_local_activity(await_echo, start_to_close_timeout=timedelta(minutes=1))
        async for record in records:
            heard.append(record.value)
            await WorkflowStream("echo", str).append(record.value)
        return heard

    @workflow.update
    async def say(self, text: str) -> None:
        await WorkflowStream("in", str).append(text)


@workflow.defn
class ReadUntilStopped:
    @workflow.run
    async def run(self) -> list[str]:
        self.records = await WorkflowStream("in", str).subscribe(create=True)
        return [record.value async for record in self.records]

    @workflow.signal
    async def stop(self) -> None:
        await self.records.close()


@workflow.defn
class AskTwice:
    """Is notified while it is busy, and then names the channel again."""

    def __init__(self) -> None:
        self.is_busy = True

    @workflow.run
    async def run(self, linked: bool) -> int:
        async def notifications():
            return linked_channel("c") if linked else await subscribe_to_channel("c")

        await notifications()
        await workflow.wait_condition(lambda: not self.is_busy)
        return (await anext(await notifications())).counter

    @workflow.signal
    def go_on(self) -> None:
        self.is_busy = False


@workflow.defn
class CloseTwice:
    @workflow.run
    async def run(self) -> str:
        stream = WorkflowStream("in", str)
        first = await stream.subscribe(create=True)
        await first.close()
        second = await stream.subscribe()
        await first.close()
        await stream.append("a")
        return (await anext(second)).value


WORKFLOWS = [Shout, Read, Count, Listen, Echo, ReadUntilStopped, AskTwice, CloseTwice]
