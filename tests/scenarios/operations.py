"""Nexus endpoints, commands and handlers, for scenarios that play them by hand."""

import copy
import re
from dataclasses import dataclass

from temporalio.api.enums.v1 import CallbackState
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as api

from tests.scenarios import commands as c
from tests.scenarios.by_hand import start_call, start_idle
from tests.scenarios.stage import NAMESPACE, Stage, attributes, event_name

FIRST = 5
"""The ID of the Scheduled event of an operation that is a run's first command."""


def endpoint_name(stage, suffix=""):
    return re.sub("[^a-z0-9]+", "-", f"{stage.name}{suffix}".lower()).strip("-")


def worker_spec(name, task_queue, namespace=NAMESPACE, **fields):
    target = {"worker": {"namespace": namespace, "task_queue": task_queue}}
    return {"name": name, "target": target} | fields


async def operate(stage, verb, **fields):
    """Calls one of the operator's RPCs for endpoints. The transcript does not get the reply."""
    noun = "Endpoints" if verb == "list" else "Endpoint"
    request = getattr(operator, f"{verb.title()}Nexus{noun}Request")(**fields)
    call = getattr(stage.client.operator_service, f"{verb}_nexus_{noun.lower()}")
    return await call(request)


def cancel_operation(scheduled_event_id=FIRST):
    return {
        "command_type": "COMMAND_TYPE_REQUEST_CANCEL_NEXUS_OPERATION",
        "request_cancel_nexus_operation_command_attributes": {
            "scheduled_event_id": scheduled_event_id
        },
    }


def operation(endpoint, **fields):
    defaults = {"endpoint": endpoint, "service": "shop", "operation": "buy", "input": c.payload(1)}
    present = {name: value for name, value in (defaults | fields).items() if value is not None}
    return {
        "command_type": "COMMAND_TYPE_SCHEDULE_NEXUS_OPERATION",
        "schedule_nexus_operation_command_attributes": present,
    }


async def handler(stage, namespace=NAMESPACE, suffix=""):
    """Creates an endpoint, whose task queue has the same name."""
    name = endpoint_name(stage, suffix)
    created = await operate(stage, "create", spec=worker_spec(name, name, namespace))
    return Handler(stage, name, namespace, created.endpoint.id)


async def calling(stage, namespace=NAMESPACE, **fields):
    """Returns a handler, a run that has scheduled one operation on it, and the task to start it."""
    shop = await handler(stage, namespace)
    run = await start_idle(stage, shop.operation(**fields))
    return shop, run, await shop.task()


async def waiting(stage, **fields):
    """The same, once the operation has started and the run has dealt with that."""
    shop, run, task = await calling(stage, **fields)
    await task.accept()
    await run.step()
    return shop, run, task


async def pending(run):
    [found] = (await run.describe()).pending_nexus_operations
    return found


async def cause_of(run, ending):
    """Waits for an operation's ending, and returns what its failure wraps."""
    return (await run.until(f"NexusOperation{ending}")).failure.cause


async def links_of(run, name):
    events = await run.events()
    return [link for event in events if event_name(event) == name for link in event.links]


async def results_of(run):
    completed = [each for each in await run.events() if event_name(each).endswith("nCompleted")]
    return c.values(c.Payloads(payloads=[attributes(each).result for each in completed]))


@dataclass(frozen=True)
class Handler:
    stage: Stage
    name: str
    namespace: str
    endpoint_id: str

    def operation(self, **fields):
        return operation(self.name, **fields)

    def call(self, method, **fields):
        return self.stage.call(method, namespace=self.namespace, **fields)

    async def task(self):
        polled = await self.call("PollNexusTaskQueue", task_queue={"name": self.name}).unrecorded
        assert polled.task_token, "no Nexus task"
        # Temporal adds the headers of its own HTTP hop, and tokens and times are each server's own.
        noted = copy.deepcopy(polled.request)
        noted.ClearField("header")
        if noted.HasField("start_operation"):
            noted.start_operation.ClearField("callback_header")
        else:
            noted.ClearField("capabilities")  # Temporal offers none with a cancellation.
        self.stage.note("PollNexusTaskQueue", noted)
        return NexusTask(self, polled)


@dataclass(frozen=True)
class NexusTask:
    handler: Handler
    polled: api.PollNexusTaskQueueResponse

    @property
    def start(self):
        return self.polled.request.start_operation

    def respond(self, **response):
        token = self.polled.task_token
        return self.handler.call("RespondNexusTaskCompleted", task_token=token, response=response)

    def succeed(self, result, **fields):
        return self.respond(start_operation={"sync_success": {"payload": result} | fields})

    def accept(self, token="ticket", **fields):
        return self.respond(start_operation={"async_success": {"operation_token": token} | fields})

    def end_with(self, failure):
        return self.respond(start_operation={"failure": failure})

    def confirm_cancel(self):
        return self.respond(cancel_operation={})

    def refuse(self, error_type, **info):
        failure = {"message": "not now", "cause": c.failure()}
        failure["nexus_handler_failure_info"] = {"type": error_type} | info
        token = self.polled.task_token
        return self.handler.call("RespondNexusTaskFailed", task_token=token, failure=failure)

    async def complete_by(self, command, suffix="", token=None):
        """Runs a workflow that has this task's callback, and closes it with the command.

        It returns the state in which the callback ends. Nothing is noted: the events hold a token.
        """
        stage, namespace = self.handler.stage, self.handler.namespace
        name = f"{self.handler.name}/work{suffix}"
        header = dict(self.start.callback_header) | {"nexus-operation-token": "ticket"}
        if token is not None:
            header["temporal-callback-token"] = token
        callback = {"nexus": {"url": self.start.callback, "header": header}}
        fields = {"workflow_id": name, "namespace": namespace, "completion_callbacks": [callback]}
        await start_call(stage, **fields).unrecorded
        poll = self.handler.call("PollWorkflowTaskQueue", task_queue={"name": name})
        await self.handler.call(
            "RespondWorkflowTaskCompleted",
            task_token=(await poll.unrecorded).task_token,
            commands=[command],
        ).unrecorded
        run = stage.run(name, namespace=namespace)
        await run.described(lambda found: _state_of(found) in ("SUCCEEDED", "FAILED"))
        return _state_of(await run.describe().unrecorded)


def _state_of(description):
    return CallbackState.Name(description.callbacks[0].state).removeprefix("CALLBACK_STATE_")
