"""What a scenario plays on: one server, and a transcript of everything that the server said."""

import asyncio
import itertools
import re
from dataclasses import dataclass
from typing import Any

import grpc
from google.rpc import code_pb2, status_pb2
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

NAMESPACE = "default"
OTHER_NAMESPACE = "other"
IDENTITY = "player"
CALL_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Connection:
    client: Client
    stub: api.WorkflowServiceStub
    http_url: str = ""


def event_name(event):
    """`WorkflowTaskStarted` is `TaskStarted`, and `ActivityTaskStarted` is `ActivityStarted`."""
    words = EventType.Name(event.event_type).removeprefix("EVENT_TYPE_").title().replace("_", "")
    return re.sub("Workflow|Execution|(?<=Activity)Task", "", words)


def outline(events):
    """The events' names, with `Task` for a workflow task scheduled, started and completed."""
    names = " ".join(map(event_name, events))
    return names.replace("TaskScheduled TaskStarted TaskCompleted", "Task")


def attributes(event):
    return getattr(event, event.WhichOneof("attributes"))


def status_of(error):
    packed = dict(tuple(error.trailing_metadata() or ())).get("grpc-status-details-bin")
    if packed:
        return status_pb2.Status.FromString(packed)
    return status_pb2.Status(code=error.code().value[0], message=error.details())


def detail_names(status):
    return [detail.type_url.rpartition(".")[2] for detail in status.details]


class Call:
    """An RPC in flight. Its outcome enters the transcript when awaited, so races do not show."""

    def __init__(self, stage, method, call):
        self._stage = stage
        self._method = method
        self.unrecorded = call

    def __await__(self):
        response = yield from self.unrecorded.__await__()
        self._stage.note(self._method, response)
        return response

    async def outcome(self):
        """The response, or the `Status` of a refusal."""
        try:
            return await self
        except grpc.aio.AioRpcError as error:
            return self._stage.note(self._method, status_of(error))

    async def refused(self, code, text="", detail=None):
        status = await self.outcome()
        assert isinstance(status, status_pb2.Status), f"{self._method} succeeded: {status}"
        assert code_pb2.Code.Name(status.code) == code, status
        assert text in status.message, status
        assert detail is None or detail_names(status) == [detail], status
        return status


class Stage:
    """`name` is the scenario's workflow ID and task queue, and starts any others that it uses."""

    def __init__(self, name, connection):
        self.name = name
        self.client, self.http_url = connection.client, connection.http_url
        self.transcript: list[tuple[str, Any]] = []
        self._stub = connection.stub
        self._runs = []
        self._request_numbers = itertools.count(1)

    def note(self, label, value):
        self.transcript.append((label, value))
        return value

    def request_id(self):
        return f"request-{next(self._request_numbers)}"

    def call(self, method, *, timeout=CALL_TIMEOUT_SECONDS, metadata=(), **fields):
        request_type = getattr(api, f"{method}Request")
        defaults = {"namespace": NAMESPACE, "identity": IDENTITY}
        known = request_type.DESCRIPTOR.fields_by_name
        request = request_type(**{k: v for k, v in defaults.items() if k in known} | fields)
        call = getattr(self._stub, method)(request, timeout=timeout, metadata=metadata)
        return Call(self, method, call)

    def run(self, workflow_id=None, run_id="", namespace=NAMESPACE):
        return Run(self, workflow_id or self.name, run_id, namespace)

    def track(self, run):
        """Has the run, and those that it leads to, recorded when the scenario ends."""
        if run not in self._runs:
            self._runs.append(run)
        return run

    def forget(self, run):
        self._runs.remove(run)

    async def record_runs(self):
        """Notes each tracked run's history and description, and returns the histories."""
        histories = []
        for run in self._runs:  # Grows as it is read.
            events = self.note(f"history of {run.workflow_id}", await run.events())
            assert [event.event_id for event in events] == list(range(1, len(events) + 1))
            await run.describe()
            histories.append((run, events))
            for event in events:
                found = attributes(event)
                if getattr(found, "new_execution_run_id", ""):
                    self.track(self.run(run.workflow_id, found.new_execution_run_id, run.namespace))
                elif event_name(event) == "ChildStarted":
                    child = found.workflow_execution
                    self.track(self.run(child.workflow_id, child.run_id, found.namespace))
        return histories


@dataclass(frozen=True)
class Run:
    """A run, or without `run_id` whichever is current, as a client sees it."""

    stage: Stage
    workflow_id: str
    run_id: str
    namespace: str

    @property
    def execution(self):
        return {"workflow_id": self.workflow_id, "run_id": self.run_id}

    def call(self, method, **fields):
        known = getattr(api, f"{method}Request").DESCRIPTOR.fields_by_name
        address = {"execution": self.execution, "workflow_execution": self.execution}
        address = {k: v for k, v in (address | self.execution).items() if k in known}
        return self.stage.call(method, **{"namespace": self.namespace} | address | fields)

    def describe(self):
        return self.call("DescribeWorkflowExecution")

    def terminate(self, **fields):
        return self.call("TerminateWorkflowExecution", **{"reason": "enough"} | fields)

    async def pages(self, method="GetWorkflowExecutionHistory", token=b"", **fields):
        while True:
            page = await self.call(method, next_page_token=token, **fields).unrecorded
            yield page.history.events
            if not (token := page.next_page_token):
                return

    async def events(self, **fields):
        return [event async for page in self.pages(**fields) for event in page]

    async def find(self, name):
        """The attributes of every event of that name."""
        return [attributes(event) for event in await self.events() if event_name(event) == name]

    async def shows(self, expected):
        actual = outline(await self.events())
        assert actual == " ".join(expected.split()), actual

    async def ends_with(self, expected):
        actual = outline(await self.events())
        assert f" {actual}".endswith(" " + " ".join(expected.split())), actual

    async def until(self, names):
        """Waits for the named events, in order but not adjacent. Returns the last's attributes."""
        awaited = names.split()
        async for page in self.pages(wait_new_event=True):
            for event in page:
                if event_name(event) == awaited[0]:
                    del awaited[0]
                    if not awaited:
                        return attributes(event)
        raise AssertionError(f"closed without {awaited}: {outline(await self.events())}")

    async def handled(self, names="Started"):
        """Waits until a workflow task has dealt with the named events."""
        await self.until(f"{names} TaskCompleted")

    async def described(self, condition):
        async def check():
            return condition(await self.describe().unrecorded)

        await eventually(check)

    async def successor(self, closing_event):
        run_id = (await self.until(closing_event)).new_execution_run_id
        assert run_id
        return self.stage.run(self.workflow_id, run_id, self.namespace)

    async def child(self, names="ChildStarted"):
        started = await self.until(names)
        child = started.workflow_execution
        return self.stage.run(child.workflow_id, child.run_id, started.namespace)


async def eventually(check):
    """Repeats a check for which the API has no long poll. The scenario's timeout bounds it."""
    for attempt in itertools.count(1):
        if await check():
            return
        await asyncio.sleep(min(0.02 * attempt, 0.3))
