"""A worker that plays raw requests. At times it is slow, fails a task, or drops one."""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from simulation.client import TASK_QUEUE, Client, GivenTask, Sighting
from simulation.flow import Flow, Program
from tests.scenarios import commands
from tt_persist._api.errors import InvalidArgument, NotFound
from tt_persist._api.tokens import decode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken

REJECTED_UPDATE = "unwelcome"
SIGNALLED_BUILD = "second"
_POLL_SECONDS = 10.0
_MAY_BE_UNWRITTEN = (
    types.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    types.EVENT_TYPE_WORKFLOW_TASK_STARTED,
)


class Build(NamedTuple):
    """A worker's version, and the versioning behaviour that it declares for each program."""

    deployment_name: str
    build_id: str
    behaviors: Mapping[str, str]


class Worker:
    """Queries are answered with the names of the signals received, and updates with their IDs."""

    def __init__(
        self,
        client: Client,
        programs: Mapping[str, Program],
        *,
        sticky: bool,
        queue: str = TASK_QUEUE,
        build: Build | None = None,
    ) -> None:
        self._world, self._client, self._programs = client.world, client, programs
        self._sticky, self._queue, self._build = sticky, queue, build
        self._version = f"{build.deployment_name}:{build.build_id}" if build else ""
        self._options = build and {
            "deployment_name": build.deployment_name,
            "build_id": build.build_id,
            "worker_versioning_mode": "WORKER_VERSIONING_MODE_VERSIONED",
        }
        self._sticky_queue = commands.sticky_queue(queue)
        self._sticky_queue["name"] += self._version
        self._known: dict[str, dict[int, HistoryEvent]] = defaultdict(dict)
        self._identities = (f"worker{self._version}-{number}" for number in itertools.count(1))
        self._polls: dict[asyncio.Timeout, None] = {}

    def start(self, pollers: int) -> None:
        normal = {"name": self._queue}
        polls = [("PollWorkflowTaskQueue", normal, self._decide)] * pollers
        polls += [("PollActivityTaskQueue", normal, self._act)] * pollers
        polls += [("PollWorkflowTaskQueue", self._sticky_queue, self._decide)] * (
            pollers // 2 * self._sticky
        )
        # Until a worker is there, tasks go to the backlog.
        late_seconds = self._world.random.choice((0.0, 0.0, 1.5))
        for poll in polls:
            self._world.loop.create_task(self._poll(late_seconds, *poll))

    def cancel_polls(self) -> None:
        """Give up every poll that is waiting, and poll again."""
        for poll in self._polls:
            if not poll.expired():
                poll.reschedule(0)

    async def _next_task(self, rpc: str, queue: object) -> Any:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as poll:
                    self._polls[poll] = None
                    try:
                        fields = {"task_queue": queue, "identity": "worker"}
                        return await self._client.call(
                            rpc, _POLL_SECONDS, deployment_options=self._options, **fields
                        )
                    finally:
                        del self._polls[poll]

    async def _poll(
        self, late_seconds: float, rpc: str, queue: object, handle: Callable[[Any], Awaitable[None]]
    ) -> None:
        await asyncio.sleep(late_seconds)
        while True:
            polled_at = self._world.loop.now
            task = await self._next_task(rpc, queue)
            self._note_given(task, polled_at)
            if task.task_token and not self._slips("dropped task"):
                if self._slips("slow worker"):
                    await asyncio.sleep(self._world.hold_up_seconds())
                # The task has timed out, or its run has ended.
                with contextlib.suppress(NotFound):
                    await handle(task)

    def _note_given(self, task: Any, polled_at: float) -> None:
        if not task.task_token or getattr(task, "activity_run_id", ""):
            return
        if hasattr(task, "activity_id"):
            what = f"activity {task.activity_id}"
            after_event_id = decode_token(ActivityTaskToken, task.task_token).scheduled_event_id
        else:
            what = "query" if task.HasField("query") else "workflow task"
            stored = (
                e.event_id for e in task.history.events if e.event_type not in _MAY_BE_UNWRITTEN
            )
            after_event_id = max(stored, default=task.previous_started_event_id) or 1
        ids = task.workflow_execution.workflow_id, task.workflow_execution.run_id
        given = GivenTask(what, *ids, after_event_id, self._version, polled_at)
        self._client.given_tasks.append(given)

    def _slips(self, how: str) -> bool:
        slips = self._world.random.random() < self._world.rates.lost_message
        if slips:
            self._world.fault(how)
        return slips

    async def _act(self, task: Any) -> None:
        call, token = self._client.call, task.task_token
        if task.attempt <= commands.values(task.input)[0]:
            await call("RecordActivityTaskHeartbeat", task_token=token)
            await call("RespondActivityTaskFailed", task_token=token, failure=commands.failure())
            return
        identity = next(self._identities)
        await call("RespondActivityTaskCompleted", task_token=token, identity=identity)
        if task.activity_run_id:
            self._client.job_completers[task.activity_run_id].append(identity)
        else:
            self._promise(task, "activity_task_completed", identity)

    async def _decide(self, task: Any) -> None:
        call, token = self._client.call, task.task_token
        flow = Flow(task.workflow_execution.workflow_id, await self._events(task))
        answered, answer = "QUERY_RESULT_TYPE_ANSWERED", commands.payloads(flow.signals)
        if task.HasField("query"):
            reply = {"completed_type": answered, "query_result": answer}
            await call("RespondQueryTaskCompleted", task_token=token, **reply)
            return
        if self._slips("failed task"):
            await call("RespondWorkflowTaskFailed", task_token=token, failure=commands.failure())
            return
        messages = _answer_updates(task, flow)
        self._programs[task.workflow_type.name](flow)
        identity = next(self._identities)
        sticky = {
            "worker_task_queue": self._sticky_queue,
            "schedule_to_start_timeout": commands.SECOND,
        }
        behavior = self._build.behaviors[task.workflow_type.name] if self._build else "UNSPECIFIED"
        polled_at = self._world.loop.now
        try:
            response = await call(
                "RespondWorkflowTaskCompleted",
                task_token=token,
                identity=identity,
                commands=flow.commands,
                messages=messages,
                query_results={
                    key: {"result_type": answered, "answer": answer} for key in task.queries
                },
                sticky_attributes=sticky if self._sticky else None,
                return_new_workflow_task=self._sticky,
                deployment_options=self._options,
                versioning_behavior=f"VERSIONING_BEHAVIOR_{behavior}",
                worker_version_stamp={"build_id": self._build_id(flow)},
            )
        except InvalidArgument as error:
            # News came while the workflow was closing, and another task will bring it.
            if "UnhandledCommand" not in error.message:
                raise
            return
        if flow.commands:
            self._promise(task, "workflow_task_completed", identity)
        if response.workflow_task.task_token:
            self._note_given(response.workflow_task, polled_at)
            await self._decide(response.workflow_task)

    def _build_id(self, flow: Flow) -> str:
        """An unversioned worker seems to be replaced by another build once a run is signalled."""
        if self._build:
            return self._build.build_id
        return SIGNALLED_BUILD if flow.signals else "first"

    async def _events(self, task: Any) -> list[HistoryEvent]:
        """The history that the task has brought, after what the worker has kept if it is sticky."""
        execution, events = task.workflow_execution, list(task.history.events)
        if token := task.next_page_token:
            events += await self._client.history(execution.workflow_id, execution.run_id, token)
        is_whole = bool(events) and events[0].event_id == 1
        for _ in _MAY_BE_UNWRITTEN:
            if events and events[-1].event_type in _MAY_BE_UNWRITTEN:
                events.pop()
        self._client.sightings.append(Sighting("a worker", execution.run_id, events))
        known = self._known[execution.run_id]
        known.update((event.event_id, event) for event in events)
        return events if is_whole else [known[event_id] for event_id in sorted(known)]

    def _promise(self, task: Any, event: str, identity: str) -> None:
        execution = task.workflow_execution
        self._client.promise(
            f"the answer of {identity}",
            execution.workflow_id,
            event,
            lambda attributes: attributes.identity == identity,
            execution.run_id,
        )


def _answer_updates(task: Any, flow: Flow) -> list[dict[str, Any]]:
    messages = []
    for request in task.messages:
        update_id = request.protocol_instance_id
        if update_id.startswith(REJECTED_UPDATE):
            messages.append(commands.reject(request))
        else:
            answers = [commands.accept(request), commands.respond(update_id, update_id)]
            messages += answers
            flow.commands += map(commands.place, answers)
    return messages
