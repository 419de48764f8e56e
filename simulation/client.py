"""Calls to the real frontend's handlers, and a record of what they answered."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from temporalio.api.activity.v1 import ActivityExecutionOutcome
from temporalio.api.history.v1 import HistoryEvent

from simulation.ledger import Ledger
from simulation.world import World
from tests.scenarios.commands import duration, payloads
from tt_persist._api.errors import (
    AlreadyExists,
    DeadlineExceeded,
    FailedPrecondition,
    ResourceExhausted,
    Unavailable,
)
from tt_persist._roles.frontend.dispatch import Dispatcher
from tt_persist.errors import StoreUnavailable

NAMESPACE = "default"
TASK_QUEUE = "work"
TASK_TIMEOUT = duration(1.5)
PASSING_ERRORS = (Unavailable, DeadlineExceeded, ResourceExhausted, StoreUnavailable)
# Under this name a reader is shown no event that has not been stored.
_HEADERS = (("client-name", "temporal-cli"), ("supported-features", "follows-next-run-id"))


class Promise(NamedTuple):
    """An acknowledged write: some run of the workflow, or the one named, must have its event."""

    what: str
    workflow_id: str
    run_id: str
    event: str
    """The name of the event's attributes, less `_event_attributes`."""
    matches: Callable[[Any], bool]


class Sighting(NamedTuple):
    reader: str
    run_id: str
    events: Sequence[HistoryEvent]


class GivenTask(NamedTuple):
    """A task that a worker has received."""

    what: str
    workflow_id: str
    run_id: str
    after_event_id: int
    """An event that was stored before the task was started."""
    version: str
    """The ID of the worker's version, which is empty if it is unversioned."""
    polled_at: float


class Job(NamedTuple):
    """A standalone activity whose start was acknowledged."""

    activity_id: str
    run_id: str
    seen_outcomes: list[ActivityExecutionOutcome]


class Pin(NamedTuple):
    """An override that pins a workflow for good."""

    version: str
    acknowledged_at: float


class _CallContext(NamedTuple):
    expires_at: float

    def invocation_metadata(self) -> Iterable[tuple[str, str]]:
        return _HEADERS


class Client:
    """Requests are given as the fields of their messages."""

    def __init__(self, world: World, dispatcher: Dispatcher) -> None:
        self.world, self.random, self.new_id = world, world.random, world.new_id
        self.promises: list[Promise] = []
        self.sightings: list[Sighting] = []
        self.given_tasks: list[GivenTask] = []
        self.pins: dict[str, Pin] = {}
        self.callbacks: dict[str, str] = {}
        """The URL of each completion callback that has been acknowledged, and its workflow."""
        self.jobs: list[Job] = []
        self.job_completers: defaultdict[str, list[str]] = defaultdict(list)
        """The workers whose completions of a standalone activity were accepted, by its run ID."""
        self.final_checks: list[Callable[[Ledger], None]] = []
        """Each is called once the run has come to rest, and asserts."""
        self._dispatcher = dispatcher
        self._routes = {route.name: route for route in dispatcher.rpcs.values()}
        self._routes |= dispatcher.rpcs

    async def call_once(self, rpc: str, timeout_seconds: float = 3.0, /, **fields: Any) -> Any:
        """`rpc` is a method's name or, if two services have that name, its path."""
        route = self._routes[rpc]
        request = route.request_type(**fields)
        if hasattr(request, "namespace"):
            request.namespace = NAMESPACE
        context = _CallContext(asyncio.get_running_loop().time() + timeout_seconds)
        return await self._dispatcher.call(route, request, context)

    async def call(self, rpc: str, timeout_seconds: float = 3.0, /, **fields: Any) -> Any:
        """Repeat the request, as an SDK does, until it is answered or refused for good."""
        pause_seconds = 0.05
        while True:
            try:
                return await self.call_once(rpc, timeout_seconds, **fields)
            except PASSING_ERRORS:
                await asyncio.sleep(pause_seconds)
                pause_seconds = min(2 * pause_seconds, 1.0)

    async def call_when_ready(self, rpc: str, /, **fields: Any) -> Any:
        """For queries and updates, which are refused while a workflow's tasks keep failing."""
        while True:
            try:
                return await self.call(rpc, **fields)
            except FailedPrecondition:
                await asyncio.sleep(0.5)

    async def call_until(
        self, is_wanted: Callable[[Any], object], rpc: str, /, **fields: Any
    ) -> Any:
        while not is_wanted(reply := await self.call(rpc, **fields)):
            await asyncio.sleep(0.5)
        return reply

    async def dawdle(self) -> None:
        await asyncio.sleep(self.random.random() ** 3)

    def promise(
        self,
        what: str,
        workflow_id: str,
        event: str,
        matches: Callable[[Any], bool] = lambda _: True,
        run_id: str = "",
    ) -> None:
        self.promises.append(Promise(what, workflow_id, run_id, event, matches))

    def start_fields(self, workflow_id: str, program: str, argument: object) -> dict[str, Any]:
        return {
            "workflow_id": workflow_id,
            "workflow_type": {"name": program},
            "task_queue": {"name": TASK_QUEUE},
            "input": payloads(argument),
            "workflow_task_timeout": TASK_TIMEOUT,
            "request_id": self.new_id(),
            # A late copy of the request must not start the workflow all over.
            "workflow_id_reuse_policy": "WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE",
        }

    async def start(
        self, workflow_id: str, program: str, argument: object = "", **fields: Any
    ) -> str:
        """Returns the run ID, or nothing if another request has started the workflow."""
        request = self.start_fields(workflow_id, program, argument) | fields
        try:
            run_id: str = (await self.call("StartWorkflowExecution", **request)).run_id
        except AlreadyExists:
            return ""
        self.promise("the start", workflow_id, "workflow_execution_started", run_id=run_id)
        return run_id

    async def signal(self, workflow_id: str, name: str) -> None:
        await self.call(
            "SignalWorkflowExecution",
            workflow_execution={"workflow_id": workflow_id},
            signal_name=name,
            request_id=self.new_id(),
        )
        self.promise_signal(workflow_id, name)

    def promise_signal(self, workflow_id: str, name: str, run_id: str = "") -> None:
        self.promise(
            f"the signal {name}",
            workflow_id,
            "workflow_execution_signaled",
            lambda signal: signal.signal_name == name,
            run_id,
        )

    async def history(
        self, workflow_id: str, run_id: str, token: bytes = b"", *, follow: bool = False
    ) -> list[HistoryEvent]:
        """With `follow`, until the run closes."""
        events: list[HistoryEvent] = []
        while True:
            page = await self.call(
                "GetWorkflowExecutionHistory",
                10.0,
                execution={"workflow_id": workflow_id, "run_id": run_id},
                next_page_token=token,
                wait_new_event=follow,
            )
            events += page.history.events
            if not (token := page.next_page_token):
                return events

    async def read(
        self, workflow_id: str, run_id: str, *, follow: bool = False
    ) -> list[HistoryEvent]:
        events = await self.history(workflow_id, run_id, follow=follow)
        self.sightings.append(Sighting("a client", run_id, events))
        return events

    async def await_completed_tasks(self, workflow_id: str, run_id: str, count: int) -> list[int]:
        """The IDs of the events that complete workflow tasks, once there are enough."""
        while True:
            event_ids = [
                event.event_id
                for event in await self.read(workflow_id, run_id)
                if event.HasField("workflow_task_completed_event_attributes")
            ]
            if len(event_ids) >= count:
                return event_ids
            await asyncio.sleep(0.5)
