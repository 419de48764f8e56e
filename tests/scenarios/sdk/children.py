import asyncio

from temporalio import workflow
from temporalio.common import Priority, RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ChildWorkflowError, FailureError, WorkflowAlreadyStartedError
from temporalio.workflow import ParentClosePolicy

from tests.scenarios.stock import HOUR, MINUTE, SECOND, Echo, Gate, sdk_scenario, start, start_idle

OPTIONS = {
    "plain": {},
    "rich": {
        "memo": {"from": "parent"},
        "execution_timeout": 2 * HOUR,
        "run_timeout": HOUR,
        "static_summary": "the child",
        "priority": Priority(priority_key=4),
    },
    "retried": {"retry_policy": RetryPolicy(SECOND, maximum_attempts=2)},
    "short": {"run_timeout": 4 * SECOND},
    "unique": {"id_reuse_policy": WorkflowIDReusePolicy.REJECT_DUPLICATE},
    "abandon": {"parent_close_policy": ParentClosePolicy.ABANDON},
    "cancel": {"parent_close_policy": ParentClosePolicy.REQUEST_CANCEL},
}


@workflow.defn
class Parent:
    """Returns its child's result, or the name of what went wrong."""

    def __init__(self):
        self.child = None
        self.leaving = None

    @workflow.run
    async def run(self, child_type: str, options: str, args: list) -> str:
        try:
            self.child = await workflow.start_child_workflow(
                child_type,
                args=args,
                id=f"{workflow.info().workflow_id}/child",
                task_timeout=MINUTE,
                **OPTIONS[options],
            )
            await workflow.wait_condition(lambda: self.child.done() or bool(self.leaving))
            if self.leaving == "continue":
                workflow.continue_as_new("continued", workflow=Echo.run)
            return self.leaving or await self.child
        except ChildWorkflowError as error:
            return type(error.cause).__name__
        except WorkflowAlreadyStartedError:
            return "taken"

    @workflow.signal
    def leave(self, how: str):
        self.leaving = how

    @workflow.signal
    def cancel_child(self):
        self.child.cancel()

    @workflow.signal
    async def signal_child(self):
        await self.child.signal("hear", "from the parent")


@workflow.defn
class Stubborn(Gate):
    """Outlives a signal or a cancel request, so that its close races with nothing."""

    @workflow.run
    async def run(self) -> str:
        try:
            return await super().run()
        except asyncio.CancelledError:
            await workflow.wait_condition(lambda: self.word is not None)
            raise

    @workflow.signal
    def hear(self, _: str):
        pass


@workflow.defn
class Sender:
    @workflow.run
    async def run(self, action: str, workflow_id: str, run_id: str | None) -> str:
        target = workflow.get_external_workflow_handle(workflow_id, run_id=run_id)
        try:
            await (target.signal("open", "from outside") if action == "signal" else target.cancel())
        except FailureError:
            return "not found"
        return "sent"


scenario = sdk_scenario(Parent, Stubborn, Sender)


async def _family(stage, child_type="Gate", options="plain", **parent_options):
    handle, parent = await start(stage, Parent, child_type, options, [], **parent_options)
    child = await parent.child()
    await parent.handled("ChildStarted")
    await child.handled()
    return handle, parent, child


def _open(stage, run, word):
    return stage.client.get_workflow_handle(run.workflow_id).signal("open", word)


async def _send(stage, action, workflow_id, run_id=None):
    handle, _ = await start(stage, Sender, action, workflow_id, run_id)
    return await handle.result()


@scenario
async def child_completes(stage):
    handle, parent, child = await _family(stage, options="rich")
    assert len((await parent.describe()).pending_children) == 1
    assert (await child.describe()).workflow_execution_info.parent_execution.run_id == parent.run_id
    await _open(stage, child, "done")
    assert await handle.result() == "done"
    await parent.shows(
        "Started Task StartChildInitiated ChildStarted Task ChildCompleted Task Completed"
    )


@scenario
async def child_fails(stage):
    handle, _, child = await _family(stage, priority=Priority(priority_key=2))
    await _open(stage, child, "fail")
    assert await handle.result() == "ApplicationError"


@scenario
async def child_is_terminated(stage):
    handle, _, child = await _family(stage)
    await child.terminate()
    assert await handle.result() == "TerminatedError"


@scenario
async def child_times_out(stage):
    handle, _, _ = await _family(stage, options="short")
    assert await handle.result() == "TimeoutError"


@scenario
async def child_is_cancelled(stage):
    handle, parent, child = await _family(stage, "Stubborn")
    await handle.signal(Parent.cancel_child)
    await parent.handled("ExternalCancelRequested")
    await child.handled("CancelRequested")
    await _open(stage, child, "now")
    assert await handle.result() == "CancelledError"


@scenario
async def child_is_signalled(stage):
    handle, parent, child = await _family(stage, "Stubborn")
    await handle.signal(Parent.signal_child)
    await parent.handled("ExternalSignaled")
    await child.handled("Signaled")
    assert [signal.signal_name for signal in await child.find("Signaled")] == ["hear"]


@scenario
async def only_the_last_run_of_a_child_reports(stage):
    handle, parent, child = await _family(stage)
    await _open(stage, child, "continue")
    second = await child.successor("ContinuedAsNew")
    await second.handled()
    await _open(stage, child, "done")
    assert await handle.result() == "done"
    [completed] = await parent.find("ChildCompleted")
    assert completed.workflow_execution.run_id == second.run_id


@scenario
async def child_is_retried(stage):
    handle, parent, child = await _family(stage, options="retried")
    await _open(stage, child, "fail")
    await (await child.successor("Failed")).handled()
    await _open(stage, child, "fail")
    assert await handle.result() == "ApplicationError"
    assert len(await parent.find("ChildFailed")) == 1


@scenario
async def child_id_is_taken(stage):
    await start_idle(stage, Gate, id=f"{stage.name}/child")
    handle, parent = await start(stage, Parent, "Gate", "plain", [])
    assert await handle.result() == "taken"
    await parent.shows("Started Task StartChildInitiated StartChildFailed Task Completed")


@scenario
async def child_id_may_not_be_reused(stage):
    await (await start(stage, Echo, "first", id=f"{stage.name}/child"))[0].result()
    handle, _ = await start(stage, Parent, "Gate", "unique", [])
    assert await handle.result() == "taken"


@scenario
async def closing_terminates_descendants(stage):
    handle, parent = await start(stage, Parent, "Parent", "plain", ["Gate", "plain", []])
    child = await parent.child()
    grandchild = await child.child()
    await parent.handled("ChildStarted")
    await child.handled("ChildStarted")
    await grandchild.handled()
    await handle.signal(Parent.leave, "left")
    assert (await grandchild.until("Terminated")).reason == "by parent close policy"
    assert (await grandchild.until("Started")).root_workflow_execution.run_id == parent.run_id


@scenario
async def closing_cancels_the_child(stage):
    handle, _, child = await _family(stage, options="cancel")
    await handle.terminate()
    await child.until("CancelRequested Canceled")


@scenario
async def closing_abandons_the_child(stage):
    handle, parent, child = await _family(stage, options="abandon")
    await handle.signal(Parent.leave, "left")
    assert await handle.result() == "left"
    await _open(stage, child, "alone")
    await child.until("Completed")
    assert not await parent.find("ChildCompleted")


@scenario
async def continuing_terminates_the_childs_current_run(stage):
    handle, _, child = await _family(stage)
    await _open(stage, child, "continue")
    second = await child.successor("ContinuedAsNew")
    await second.handled()
    await handle.signal(Parent.leave, "continue")
    assert await handle.result() == "continued"
    await second.until("Terminated")


@scenario
async def external_signal(stage):
    target, run = await start_idle(stage, Gate, id=f"{stage.name}/target")
    assert await _send(stage, "signal", run.workflow_id, run.run_id) == "sent"
    assert await target.result() == "from outside"


@scenario
async def external_cancel(stage):
    _, run = await start_idle(stage, Gate, id=f"{stage.name}/target")
    assert await _send(stage, "cancel", run.workflow_id) == "sent"
    await run.until("CancelRequested Canceled")


@scenario
async def external_target_is_missing(stage):
    assert await _send(stage, "signal", "nobody") == "not found"
    assert await _send(stage, "cancel", "nobody") == "not found"


@scenario
async def external_target_has_closed(stage):
    target, _ = await start(stage, Echo, "gone", id=f"{stage.name}/target")
    await target.result()
    assert await _send(stage, "signal", target.id) == "not found"
    assert await _send(stage, "cancel", target.id) == "sent"


@scenario
async def external_target_is_oneself(stage):
    assert await _send(stage, "signal", stage.name) == "not found"
    assert await _send(stage, "cancel", stage.name) == "not found"
