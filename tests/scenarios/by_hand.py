"""Scenarios that play the client and the worker through bare WorkflowService calls."""

import asyncio
import contextlib
from dataclasses import dataclass

import grpc
from temporalio.api.command.v1 import Command
from temporalio.api.workflowservice import v1 as api

from tests.scenarios.catalogue import Scenario
from tests.scenarios.commands import MINUTE, OWN_QUEUE, duration, failure, payloads, sticky_queue
from tests.scenarios.stage import IDENTITY, NAMESPACE, Run, Stage, eventually, outline

# For a timeout that must pass once but not twice: long enough for a few calls on a busy machine.
SHORT = duration(3)
# Servers refuse a poll of under 2 s, and answer 1 s early.
EMPTY_POLL_SECONDS = 3


def raw_scenario(script):
    async def play(stage):
        await script(stage)
        await stage.record_runs()

    return Scenario.named_after(script, play)


def start_request(stage, **fields):
    workflow_id = fields.get("workflow_id") or stage.name
    return {
        "namespace": NAMESPACE,
        "identity": IDENTITY,
        "workflow_id": workflow_id,
        "workflow_type": {"name": "Raw"},
        "task_queue": {"name": workflow_id},
        "workflow_task_timeout": MINUTE,
        "request_id": stage.request_id(),
    } | fields


def start_call(stage, **fields):
    return stage.call("StartWorkflowExecution", **start_request(stage, **fields))


def signal_with_start_call(stage, **fields):
    request = {"signal_name": "s"} | start_request(stage, **fields)
    return stage.call("SignalWithStartWorkflowExecution", **request)


def played(run):
    """The same run, with a worker's calls."""
    return PlayedRun(run.stage, run.workflow_id, run.run_id, run.namespace)


def tracked(stage, run_id, workflow_id=None, namespace=NAMESPACE):
    return played(stage.track(stage.run(workflow_id, run_id, namespace)))


async def start(stage, **fields):
    run_id = (await start_call(stage, **fields)).run_id
    return tracked(stage, run_id, fields.get("workflow_id"), fields.get("namespace", NAMESPACE))


async def start_idle(stage, *commands, **fields):
    """A run whose first workflow task has completed with these commands."""
    run = await start(stage, **fields)
    await run.step(*commands)
    return run


async def run_batch(stage, job_id, **fields):
    """Returns the batch's description once it has closed, which the transcript does not get."""

    async def describe():
        return await stage.call("DescribeBatchOperation", job_id=job_id).unrecorded

    async def has_closed():
        return (await describe()).HasField("close_time")

    await stage.call("StartBatchOperation", job_id=job_id, reason="mending", **fields)
    await eventually(has_closed)
    return await describe()


def rule_spec(rule_id, predicate, **fields):
    """A workflow rule that pauses activities."""
    trigger, actions = {"predicate": predicate}, [{"activity_pause": {}}]
    return {"id": rule_id, "activity_start": trigger, "actions": actions} | fields


def update_request(update_id="u", wait_for="COMPLETED", args=None):
    return {
        "wait_policy": {"lifecycle_stage": f"UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_{wait_for}"},
        "request": {
            "meta": {"update_id": update_id, "identity": IDENTITY},
            "input": {"name": "change", "args": args or payloads(1)},
        },
    }


class PlayedRun(Run):
    """Its task queue has the name of its workflow ID."""

    def signal(self, name="s", **fields):
        fields.setdefault("request_id", self.stage.request_id())
        return self.call("SignalWorkflowExecution", signal_name=name, **fields)

    def cancel(self, **fields):
        fields.setdefault("request_id", self.stage.request_id())
        return self.call("RequestCancelWorkflowExecution", **fields)

    def pause(self, **fields):
        defaults = {"reason": "hold on", "request_id": self.stage.request_id()}
        return self.call("PauseWorkflowExecution", **defaults | fields)

    def unpause(self, **fields):
        fields.setdefault("request_id", self.stage.request_id())
        return self.call("UnpauseWorkflowExecution", **fields)

    def query(self, **fields):
        query = {"query_type": "q", "query_args": payloads(1)}
        return self.call("QueryWorkflow", **{"query": query} | fields)

    def update(self, update_id="u", wait_for="COMPLETED", **fields):
        return self.call("UpdateWorkflowExecution", **update_request(update_id, wait_for) | fields)

    def poll_update(self, update_id="u", wait_for="COMPLETED"):
        return self.call(
            "PollWorkflowExecutionUpdate",
            update_ref={"workflow_execution": self.execution, "update_id": update_id},
            wait_policy=update_request(update_id, wait_for)["wait_policy"],
        )

    async def admit(self, update_id="u", wait_for="COMPLETED"):
        """Sends an update, and returns the call once the run knows of it."""
        call = self.update(update_id, wait_for)

        async def is_known():
            with contextlib.suppress(grpc.aio.AioRpcError):
                return await self.poll_update(update_id, "UNSPECIFIED").unrecorded
            return call.unrecorded.done()

        await eventually(is_known)
        return call

    async def hold_query(self):
        """Returns a query's call once it waits in the run: of two, the limit refuses the later."""
        calls = {asyncio.create_task(c.unrecorded.code()): c for c in (self.query(), self.query())}
        [refused], [waiting] = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        await calls[refused].refused("RESOURCE_EXHAUSTED", detail="ResourceExhaustedFailure")
        return calls[waiting]

    def reset_call(self, event_id, **fields):
        # Temporal does not record a reset's identity.
        defaults = {"reason": "again", "identity": "", "request_id": self.stage.request_id()}
        return self.call(
            "ResetWorkflowExecution", workflow_task_finish_event_id=event_id, **defaults | fields
        )

    async def reset(self, event_id, **fields):
        response = await self.reset_call(event_id, **fields)
        return tracked(self.stage, response.run_id, self.workflow_id)

    def poll(self, queue=None, **fields):
        queue = queue or {"name": self.workflow_id}
        return self.call("PollWorkflowTaskQueue", task_queue=queue, **fields)

    async def task(self, poll=None):
        response = await (poll or self.poll()).unrecorded
        assert response.task_token, "no workflow task"
        if token := response.next_page_token:  # Where a page ends is the server's choice.
            async for page in self.pages(token=token):
                response.history.events.extend(page)
            response.next_page_token = b""
        return WorkflowTask(self, self.stage.note("PollWorkflowTaskQueue", response))

    async def step(self, *commands, **fields):
        return await (await self.task()).complete(*commands, **fields)

    async def sticky_poll(self):
        """Returns a poll of the sticky queue once the server has seen it."""
        queue = sticky_queue(self.workflow_id)
        poll = self.poll(queue)
        await pollers_arrive(self.stage, queue, "WORKFLOW")
        return poll

    def sticky(self, timeout=MINUTE):
        queue = sticky_queue(self.workflow_id)
        return {"worker_task_queue": queue, "schedule_to_start_timeout": timeout}

    def poll_activity(self, queue=None, **fields):
        queue = {"name": queue or self.workflow_id}
        return self.call("PollActivityTaskQueue", task_queue=queue, **fields)

    async def activity(self, queue=None):
        response = await self.poll_activity(queue)
        assert response.task_token, "no activity task"
        return ActivityTask(self.stage, response)

    async def pending_activities(self):
        return (await self.describe()).pending_activities

    async def pending_activity(self):
        [pending] = await self.pending_activities()
        return pending

    async def successor(self, closing_event):
        return played(await super().successor(closing_event))

    async def child(self, names="ChildStarted"):
        return played(await super().child(names))


async def pollers_arrive(stage, queue, kind):
    async def check():
        call = stage.call(
            "DescribeTaskQueue", task_queue=queue, task_queue_type=f"TASK_QUEUE_TYPE_{kind}"
        )
        return (await call.unrecorded).pollers

    await eventually(check)


@dataclass(frozen=True)
class WorkflowTask:
    run: PlayedRun
    polled: api.PollWorkflowTaskQueueResponse

    @property
    def outline(self):
        return outline(self.polled.history.events)

    def _call(self, method, **fields):
        return self.run.call(method, task_token=self.polled.task_token, **fields)

    def complete(self, *commands, **fields):
        built = [Command(**command) for command in commands]
        for command in built:
            queue = command.schedule_activity_task_command_attributes.task_queue
            if queue.name == OWN_QUEUE:
                queue.name = self.run.workflow_id
        return self._call("RespondWorkflowTaskCompleted", commands=built, **fields)

    async def complete_and_take_next(self, *commands, **fields):
        response = await self.complete(*commands, return_new_workflow_task=True, **fields)
        assert response.workflow_task.task_token, "no workflow task in the reply"
        return WorkflowTask(self.run, response.workflow_task)

    def fail(self, cause="WORKFLOW_WORKER_UNHANDLED_FAILURE", **fields):
        fields.setdefault("failure", failure())
        cause = f"WORKFLOW_TASK_FAILED_CAUSE_{cause}"
        return self._call("RespondWorkflowTaskFailed", cause=cause, **fields)

    def answer(self, value):
        return self._call(
            "RespondQueryTaskCompleted",
            completed_type="QUERY_RESULT_TYPE_ANSWERED",
            query_result=payloads(value),
        )

    def refuse_query(self, message):
        return self._call(
            "RespondQueryTaskCompleted",
            completed_type="QUERY_RESULT_TYPE_FAILED",
            error_message=message,
            failure=failure(message),
        )


@dataclass(frozen=True)
class ActivityTask:
    stage: Stage
    polled: api.PollActivityTaskQueueResponse

    def _call(self, method, **fields):
        return self.stage.call(method, task_token=self.polled.task_token, **fields)

    def heartbeat(self, details=None):
        return self._call("RecordActivityTaskHeartbeat", details=details)

    def complete(self, result=None):
        return self._call("RespondActivityTaskCompleted", result=result or payloads("done"))

    def fail(self, why=None, **fields):
        return self._call("RespondActivityTaskFailed", failure=why or failure(), **fields)

    def cancel(self, details=None):
        return self._call("RespondActivityTaskCanceled", details=details)
