"""A workflow calls a Nexus handler. Both are played by hand."""

from temporalio.api.enums.v1 import NexusOperationCancellationState as Cancellation
from temporalio.api.enums.v1 import PendingNexusOperationState as State
from temporalio.api.enums.v1 import TimeoutType

from tests.scenarios import commands as c
from tests.scenarios.by_hand import SHORT, raw_scenario, start, start_idle
from tests.scenarios.operations import (
    FIRST,
    calling,
    cancel_operation,
    cause_of,
    handler,
    links_of,
    operate,
    operation,
    pending,
    results_of,
    waiting,
)
from tests.scenarios.raw.bad_commands import LONG, NEGATIVE, each_fails_the_task
from tests.scenarios.stage import OTHER_NAMESPACE

LINK = {
    "type": "temporal.api.common.v1.Link.WorkflowEvent",
    "url": "temporal:///namespaces/far/workflows/a%2Fb/run/history"
    "?eventID=1&eventType=WorkflowExecutionStarted&referenceType=EventReference",
}
FOREIGN_LINK = {"type": "com.example.Order", "url": "https://example.com/orders/1"}
CANCELLED = {"message": "called off", "canceled_failure_info": {}}
DONE = c.complete(c.payloads("done"))


@raw_scenario
async def a_synchronous_operation_in_another_namespace(stage):
    fields = {"nexus_header": {"Trace-Id": "7"}, "schedule_to_close_timeout": c.HOUR}
    _, run, task = await calling(stage, OTHER_NAMESPACE, **fields)
    header = task.polled.request.header
    assert header["trace-id"] == "7"
    assert 3_500_000 < int(header["operation-timeout"].removesuffix("ms")) <= 3_600_000
    assert task.start.callback == "temporal://system"
    assert (await pending(run)).state == State.PENDING_NEXUS_OPERATION_STATE_SCHEDULED
    await task.succeed(c.payload("sold"), links=[LINK, FOREIGN_LINK])
    await run.step(c.complete())
    await run.shows("Started Task NexusOperationScheduled NexusOperationCompleted Task Completed")
    assert await results_of(run) == ["sold"]
    [link] = await links_of(run, "NexusOperationCompleted")
    assert link.workflow_event.workflow_id == "a/b"


@raw_scenario
async def no_input_and_no_result(stage):
    _, run, task = await calling(stage, input=None)
    assert task.start.payload == c.payload(None)
    await task.succeed(None)
    assert (await run.until("NexusOperationCompleted")).result == c.payload(None)


@raw_scenario
async def an_operation_that_fails_or_is_cancelled_at_once(stage):
    shop, run, task = await calling(stage)
    await task.end_with(c.failure("sold out", details=c.payloads(3)) | {"cause": c.failure()})
    assert (await cause_of(run, "Failed")).message == "sold out"
    await run.step(shop.operation())
    await (await shop.task()).end_with(CANCELLED)
    assert (await cause_of(run, "Canceled")).HasField("canceled_failure_info")


@raw_scenario
async def a_result_that_is_too_large(stage):
    _, run, task = await calling(stage)
    await task.succeed(c.payload("x" * 33 * 1024))
    assert (await cause_of(run, "Failed")).application_failure_info.non_retryable


@raw_scenario
async def a_handlers_error_is_retried_unless_it_is_final(stage):
    shop, run, first = await calling(stage)
    await first.refuse("INTERNAL")
    second = await shop.task()
    assert second.start.request_id == first.start.request_id
    retried = await pending(run)
    assert (retried.attempt, retried.last_attempt_failure.message) == (1, "not now")
    await second.refuse("BAD_REQUEST")
    assert (await cause_of(run, "Failed")).nexus_handler_failure_info.type == "BAD_REQUEST"
    await run.step(shop.operation())
    final = "NEXUS_HANDLER_ERROR_RETRY_BEHAVIOR_NON_RETRYABLE"
    await (await shop.task()).refuse("INTERNAL", retry_behavior=final)
    await run.until("NexusOperationFailed NexusOperationFailed")


@raw_scenario
async def an_asynchronous_operation_in_another_namespace(stage):
    _, run, task = await calling(stage, OTHER_NAMESPACE)
    await task.accept(links=[LINK])
    await run.step()
    started = await pending(run)
    assert (started.state, started.operation_token) == (
        State.PENDING_NEXUS_OPERATION_STATE_STARTED,
        "ticket",
    )
    assert await task.complete_by(DONE) == "SUCCEEDED"
    assert await task.complete_by(c.complete(c.payloads("again")), "/repeat") == "FAILED"
    await run.step(c.complete())
    assert await results_of(run) == ["done"]
    assert len(await links_of(run, "NexusOperationStarted")) == 1


@raw_scenario
async def an_asynchronous_operation_fails(stage):
    _, run, task = await waiting(stage)
    await task.complete_by(c.fail(c.failure("lost in the post")))
    assert (await cause_of(run, "Failed")).message == "lost in the post"


@raw_scenario
async def a_completion_comes_before_the_reply_to_the_start(stage):
    _, run, task = await calling(stage)
    assert await task.complete_by(DONE) == "SUCCEEDED"
    await task.accept("late")
    await run.step(c.complete())
    assert [each.operation_token for each in await run.find("NexusOperationStarted")] == ["ticket"]
    assert await results_of(run) == ["done"]
    assert len(await links_of(run, "NexusOperationStarted")) == 1


@raw_scenario
async def outcomes_wait_while_a_worker_has_a_task(stage):
    _, run, task = await calling(stage)
    await run.signal()
    held = await run.task()
    await task.complete_by(DONE)
    await run.signal("later")
    # The worker cannot know that the operation has ended.
    await held.complete(cancel_operation())
    await run.ends_with(
        "NexusOperationCancelRequested NexusOperationStarted Signaled NexusOperationCompleted "
        "TaskScheduled"
    )


@raw_scenario
async def a_caller_that_has_continued_as_new_takes_no_completion(stage):
    shop, run, task = await waiting(stage)
    await run.signal()
    await run.step(c.continue_as_new())
    following = await run.successor("ContinuedAsNew")
    await following.step(shop.operation())
    await (await shop.task()).accept()
    await following.step()
    assert await task.complete_by(DONE) == "FAILED"
    assert (await pending(following)).scheduled_event_id == FIRST
    await following.terminate()
    assert await task.complete_by(DONE, "/closed") == "FAILED"


@raw_scenario
async def a_started_operation_is_cancelled(stage):
    shop, run, task = await calling(stage)
    await task.accept()
    await run.step(cancel_operation())
    await (await shop.task()).refuse("UNAVAILABLE")
    cancel = await shop.task()
    assert cancel.polled.request.cancel_operation.operation_token == "ticket"
    await cancel.confirm_cancel()
    await run.step()
    info = (await pending(run)).cancellation_info
    assert info.state == Cancellation.NEXUS_OPERATION_CANCELLATION_STATE_SUCCEEDED
    assert info.attempt == 2
    await task.complete_by(c.cancel())
    await run.until("NexusOperationCancelRequestCompleted NexusOperationCanceled")


@raw_scenario
async def a_cancellation_waits_for_the_start(stage):
    shop, run, task = await calling(stage)
    await run.signal()
    await run.step(cancel_operation())
    assert (await pending(run)).HasField("cancellation_info")
    await task.accept()
    await run.step()
    await (await shop.task()).confirm_cancel()
    await run.until("NexusOperationStarted NexusOperationCancelRequestCompleted")


@raw_scenario
async def a_cancellation_that_is_refused_leaves_the_operation_running(stage):
    shop, run, task = await calling(stage)
    await task.accept()
    await run.step(cancel_operation())
    await (await shop.task()).refuse("NOT_FOUND")
    refused = await run.until("NexusOperationCancelRequestFailed")
    assert refused.failure.nexus_handler_failure_info.type == "NOT_FOUND"
    await task.complete_by(DONE)
    assert await results_of(run) == ["done"]


async def _times_out(run, name):
    timeout_type = (await cause_of(run, "TimedOut")).timeout_failure_info.timeout_type
    assert TimeoutType.Name(timeout_type) == f"TIMEOUT_TYPE_{name}"


@raw_scenario
async def the_whole_operation_times_out(stage):
    _, run, task = await waiting(stage, schedule_to_close_timeout=c.duration(5))
    await _times_out(run, "SCHEDULE_TO_CLOSE")
    assert await task.complete_by(DONE) == "FAILED"


@raw_scenario
async def a_started_operation_times_out(stage):
    _, run, task = await waiting(stage, start_to_close_timeout=SHORT)
    assert 2000 < int(task.polled.request.header["operation-timeout"].removesuffix("ms")) <= 3000
    await _times_out(run, "START_TO_CLOSE")


@raw_scenario
async def an_operation_with_no_worker_times_out(stage):
    shop = await handler(stage)
    run = await start_idle(stage, shop.operation(schedule_to_start_timeout=c.duration(2)))
    await _times_out(run, "SCHEDULE_TO_START")


@raw_scenario
async def timeouts_are_kept_within_the_runs_own(stage):
    shop, day = await handler(stage), c.duration(86_400)
    stages = {"schedule_to_start_timeout": day, "start_to_close_timeout": day}
    run = await start_idle(stage, shop.operation(**stages), workflow_run_timeout=c.HOUR)
    await (await shop.task()).accept()
    await run.until("NexusOperationStarted")
    found = await pending(run)
    assert found.schedule_to_close_timeout.seconds == found.start_to_close_timeout.seconds == 3600


@raw_scenario
async def an_operation_whose_endpoint_is_deleted_fails(stage):
    shop, run, task = await calling(stage)
    await operate(stage, "delete", id=shop.endpoint_id, version=1)
    await task.refuse("INTERNAL")
    assert (await cause_of(run, "Failed")).message == "endpoint not registered"


@raw_scenario
async def bad_operations(stage):
    shop = await handler(stage)
    await each_fails_the_task(
        stage,
        "BAD_SCHEDULE_NEXUS_OPERATION_ATTRIBUTES",
        operation("no-such-endpoint"),
        shop.operation(service=LONG),
        shop.operation(operation=LONG),
        shop.operation(schedule_to_close_timeout=NEGATIVE),
        shop.operation(start_to_close_timeout=NEGATIVE),
        shop.operation(nexus_header={"Request-Timeout": "1s"}),
        shop.operation(nexus_header={"long": LONG * 9}),
    )
    await each_fails_the_task(
        stage,
        "BAD_REQUEST_CANCEL_NEXUS_OPERATION_ATTRIBUTES",
        cancel_operation(99),
        [shop.operation(), cancel_operation(FIRST + 1), cancel_operation(FIRST + 1)],
    )
    too_many = [shop.operation()] * 31
    await each_fails_the_task(stage, "PENDING_NEXUS_OPERATIONS_LIMIT_EXCEEDED", too_many)
    run = await start(stage)
    oversized = shop.operation(input=c.payload("x" * 33 * 1024))
    await (await run.task()).complete(oversized).refused("INVALID_ARGUMENT")
    await run.ends_with("TaskFailed Terminated")


@raw_scenario
async def a_completion_reaches_the_run_that_a_reset_has_made(stage):
    _, base, task = await waiting(stage)
    run = await base.reset(9)
    await run.step()
    assert await task.complete_by(DONE) == "SUCCEEDED"
    assert (await results_of(base), await results_of(run)) == ([], ["done"])


@raw_scenario
async def a_reset_repeats_outcomes_unless_they_are_excluded(stage):
    shop, base, task = await calling(stage)
    await base.signal()
    await base.step()
    await task.accept()
    await base.until("NexusOperationStarted")
    await task.complete_by(DONE)
    await base.step(c.complete())
    run = await base.reset(9)
    await run.ends_with("TaskFailed NexusOperationStarted NexusOperationCompleted TaskScheduled")
    run = await base.reset(9, reset_reapply_exclude_types=["RESET_REAPPLY_EXCLUDE_TYPE_NEXUS"])
    again = await shop.task()
    assert again.start.request_id == task.start.request_id
    await again.succeed(c.payload("again"))
    await run.until("NexusOperationCompleted")


@raw_scenario
async def a_paused_caller_keeps_its_operations_going(stage):
    _, run, task = await calling(stage)
    await run.pause()
    await task.accept()
    await run.until("NexusOperationStarted")
    await task.complete_by(DONE)
    await run.ends_with("Paused NexusOperationStarted NexusOperationCompleted")
    await run.unpause()
    await run.step(c.complete())
