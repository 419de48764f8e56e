"""A worker's reply to a workflow task, which completes the task or fails it."""

from temporalio.api.enums.v1 import WorkflowTaskFailedCause as Cause
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import WorkflowTaskFailedEventAttributes
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import FailedPrecondition, InvalidArgument, not_found
from tt_persist._api.times import MILLISECOND_NS, SECOND_NS, duration_ns
from tt_persist._api.tokens_pb2 import WorkflowTaskToken
from tt_persist._api.versions import VERSIONED_MODE
from tt_persist._kinds.workflow.machine import buffer, closing, query, task_events, workflow_task
from tt_persist._kinds.workflow.machine.checks import BadCommand
from tt_persist._kinds.workflow.machine.commands import handle_all
from tt_persist._kinds.workflow.machine.component import TaskNeed
from tt_persist._kinds.workflow.machine.fields import build_id_of, copy_set, note_build
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowTask

INLINE_REQUEST_ID = "request-from-RespondWorkflowTaskCompleted"
"""The request ID of a task that is started for the worker which has just completed the last."""

_DEFAULT_STICKY_TIMEOUT_NS = 5 * SECOND_NS
_DISCARDABLE_EVENTS = 10


def complete(
    run: WorkflowRun, token: WorkflowTaskToken, request: api.RespondWorkflowTaskCompletedRequest
) -> api.RespondWorkflowTaskCompletedResponse:
    """Handle the commands. The next task may be started for this worker, as `INLINE_REQUEST_ID`."""
    workflow_task.require_held(run, token)
    response = api.RespondWorkflowTaskCompletedResponse()
    forced = request.force_create_new_workflow_task
    if forced and run.is_paused:
        raise FailedPrecondition(
            "Workflow is paused and force create new workflow task is not allowed."
        )
    since_ns = 0
    if forced and not request.commands and not request.messages:
        since_ns = run.task.first_scheduled_at_ns
        if run.step.now_ns - since_ns > run.step.limits.task_heartbeats_ms * MILLISECOND_NS:
            workflow_task.time_out(run)
            run.refusal = not_found("workflow task heartbeat timeout")
            return response

    run.task_identity = run.task.identity
    if run.task.form == WorkflowTask.SPECULATIVE and _is_discarded(run, request):
        run.clear_task()
        completed_event_id = 0
        response.reset_history_event_id = run.state.last_started_event_id
    else:
        completed_event_id = _record_completed(run, request)
    if run.state.is_versioned:
        request = run.components.versioning.restrict(run, request)
    try:
        handle_all(run, request, completed_event_id)
    except BadCommand as bad:
        run.roll_back()
        _refuse(run, bad, request)
        return response

    size_bytes, limit_bytes = run.events.added_bytes(), run.step.limits.event_batch_bytes
    if size_bytes > limit_bytes:
        run.roll_back()
        detail = f"transaction size of {size_bytes} bytes exceeds limit of {limit_bytes} bytes"
        closing.terminate_by_server(run, "Transaction size exceeds limit.", detail)
        run.refusal = InvalidArgument(detail)
        return response

    _set_sticky(run, request)
    if request.query_results:
        query.take_results(run, request.query_results)
    if not run.is_open:
        return response
    for component in run.components_in_use():
        if component.after_commands:
            component.after_commands(run, request, response)
    run.task_identity = None
    _schedule_next(run, request, since_ns)
    return response


def _is_discarded(run: WorkflowRun, request: api.RespondWorkflowTaskCompletedRequest) -> bool:
    """Say whether the speculative task has done nothing that the history must record."""
    state = run.state
    # The worker was sent these events, which lie between the last task's Completed event and this.
    extra_events = run.events.next_id - state.last_started_event_id - 2
    can_rewind = request.capabilities.discard_speculative_workflow_task_with_events
    return (
        not request.commands
        and not request.force_create_new_workflow_task
        and extra_events <= (_DISCARDABLE_EVENTS if can_rewind else 0)
        and all(map(run.components.messages.needs_no_event, request.messages))
    )


def _record_completed(run: WorkflowRun, request: api.RespondWorkflowTaskCompletedRequest) -> int:
    task = run.task
    if task.form != WorkflowTask.WRITTEN:
        task_events.write(run)
    event = run.add_event(types.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)
    attributes = event.workflow_task_completed_event_attributes
    attributes.scheduled_event_id = task.scheduled_event_id
    attributes.started_event_id = task.started_event_id
    attributes.identity = request.identity
    attributes.binary_checksum, build_id = request.binary_checksum, ""
    if request.HasField("deployment_options"):
        deployment = request.deployment_options
        attributes.worker_deployment_name = deployment.deployment_name
        is_versioned = deployment.worker_versioning_mode == VERSIONED_MODE
        build_id = "" if is_versioned else deployment.build_id
    if request.HasField("worker_version_stamp"):
        attributes.worker_version.CopyFrom(request.worker_version_stamp)
    elif build_id:
        attributes.worker_version.build_id = build_id
    copy_set(attributes, request, "sdk_metadata", "metering_metadata")
    if run.state.is_versioned or attributes.worker_deployment_name:
        run.components.versioning.record_completed(run, event, request)
    else:
        run.apply(event)
    return event.event_id


def _set_sticky(run: WorkflowRun, request: api.RespondWorkflowTaskCompletedRequest) -> None:
    sticky = request.sticky_attributes if request.HasField("sticky_attributes") else None
    if sticky is not None and (name := sticky.worker_task_queue.name):
        timeout_ns = duration_ns(sticky.schedule_to_start_timeout)
        run.state.sticky_queue = name
        run.state.sticky_timeout_ns = timeout_ns if timeout_ns > 0 else _DEFAULT_STICKY_TIMEOUT_NS
    elif run.state.sticky_queue:
        workflow_task.clear_sticky(run)


def _schedule_next(
    run: WorkflowRun, request: api.RespondWorkflowTaskCompletedRequest, since_ns: int
) -> None:
    forced, need = request.force_create_new_workflow_task, workflow_task.need_of(run)
    needed = forced or need >= TaskNeed.EVENTS or run.needs_task or bool(run.buffer)
    if not needed and need == TaskNeed.NONE:
        return
    inline = request.return_new_workflow_task and (forced or need != TaskNeed.EVENTS_AFTER_COMMIT)
    workflow_task.schedule(
        run, speculative=inline and not needed, dispatch=not inline, since_ns=since_ns
    )
    if inline and not run.is_paused:
        workflow_task.start(run, INLINE_REQUEST_ID, request.identity, build_id_of(request))


def _refuse(
    run: WorkflowRun, bad: BadCommand, request: api.RespondWorkflowTaskCompletedRequest
) -> None:
    """Fail the task, or terminate the run, because of a bad command."""
    unhandled = bad.cause == Cause.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND
    if bad.fails_the_call:
        run.refusal = InvalidArgument(bad.message)
    if not unhandled:
        for component in run.components_in_use():
            if component.on_bad_command:
                component.on_bad_command(run)
        if run.state.task_failures and not bad.terminate:
            # The task is left to time out, which slows a worker that always fails the same way.
            return
    failed = WorkflowTaskFailedEventAttributes(
        cause=bad.cause, identity=request.identity, binary_checksum=request.binary_checksum
    )
    failed.failure.message = bad.message
    failed.failure.server_failure_info.non_retryable = False
    workflow_task.fail(run, failed)
    if bad.terminate:
        buffer.flush(run)
        closing.terminate_by_server(run, bad.message)
    else:
        workflow_task.schedule(run)


def fail(
    run: WorkflowRun, token: WorkflowTaskToken, request: api.RespondWorkflowTaskFailedRequest
) -> None:
    run.require_open()
    workflow_task.require_held(run, token)
    for component in run.components_in_use():
        if component.on_task_failed:
            component.on_task_failed(run, request)
    if request.cause == Cause.WORKFLOW_TASK_FAILED_CAUSE_GRPC_MESSAGE_TOO_LARGE:
        closing.terminate_by_server(run, "GrpcMessageTooLarge")
        return
    failed = WorkflowTaskFailedEventAttributes(
        cause=request.cause, identity=request.identity, binary_checksum=request.binary_checksum
    )
    note_build(failed, request)
    copy_set(failed, request, "failure")
    workflow_task.fail(run, failed)
    workflow_task.schedule(run)
