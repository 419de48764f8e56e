"""A standalone activity as clients see it, in its description and in lists."""

from temporalio.api.activity.v1 import ActivityExecutionInfo, ActivityExecutionListInfo
from temporalio.api.enums.v1 import activity_pb2 as enums
from temporalio.api.enums.v1 import workflow_pb2 as listed
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.nexus import serialization_context
from tt_persist._api.retry import RETRIED_TIMEOUTS
from tt_persist._api.search_attributes import decode_attributes, drop_unlisted, with_types
from tt_persist._api.times import set_ns
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import ActivityVersionToken
from tt_persist._kinds.activity.activity_pb2 import ActivityState
from tt_persist._kinds.activity.machine import attachments
from tt_persist._kinds.activity.machine.run import ActivityRun
from tt_persist._kinds.base import activity_options, activity_views
from tt_persist.execution import Kind
from tt_persist.namespaces import Namespace
from tt_persist.visibility import VisibilityRecord

_LISTED_AS = {
    enums.ACTIVITY_EXECUTION_STATUS_RUNNING: listed.WORKFLOW_EXECUTION_STATUS_RUNNING,
    enums.ACTIVITY_EXECUTION_STATUS_COMPLETED: listed.WORKFLOW_EXECUTION_STATUS_COMPLETED,
    enums.ACTIVITY_EXECUTION_STATUS_FAILED: listed.WORKFLOW_EXECUTION_STATUS_FAILED,
    enums.ACTIVITY_EXECUTION_STATUS_CANCELED: listed.WORKFLOW_EXECUTION_STATUS_CANCELED,
    enums.ACTIVITY_EXECUTION_STATUS_TERMINATED: listed.WORKFLOW_EXECUTION_STATUS_TERMINATED,
    enums.ACTIVITY_EXECUTION_STATUS_TIMED_OUT: listed.WORKFLOW_EXECUTION_STATUS_TIMED_OUT,
}
"""Each status as a visibility record numbers it, which is as a workflow's."""
_STATUS_OF = {int(number): status for status, number in _LISTED_AS.items()}


def describe(
    run: ActivityRun, request: api.DescribeActivityExecutionRequest
) -> api.DescribeActivityExecutionResponse:
    response, given = api.DescribeActivityExecutionResponse(run_id=run.run_id), run.given
    seen = ActivityVersionToken(run_id=run.run_id, version=run.version)
    response.long_poll_token = encode_token(seen)
    info = response.info
    info.run_id, info.state_transition_count = run.run_id, run.version
    _fill_info(info, run)
    info.links.extend([*given.links, *attachments.links(run)])
    if given.HasField("header"):
        info.header.CopyFrom(given.header)
    if given.HasField("user_metadata"):
        info.user_metadata.CopyFrom(given.user_metadata)
    if request.include_input and given.HasField("input"):
        response.input.CopyFrom(given.input)
    if request.include_outcome and not run.is_open:
        response.outcome.CopyFrom(run.state.outcome)
    return response


def _fill_info(info: ActivityExecutionInfo, run: ActivityRun) -> None:
    state, activity = run.state, run.state.activity
    activity_views.fill_description(info, activity)
    activity_options.set_timeouts(info, activity_options.timeouts_of(activity))
    info.status, info.task_queue = state.status, activity.task_queue
    info.canceled_reason = state.cancellation.reason
    info.retry_policy.CopyFrom(activity.retry_policy)
    info.search_attributes.CopyFrom(state.search_attributes)
    if state.nexus_context:
        serialization_context.write(info, state.nexus_context)
    set_ns(info.schedule_time, run.accepted_at_ns)
    set_ns(info.execution_time, activity.scheduled_at_ns)
    if state.start_delay_ns:
        set_ns(info.start_delay, state.start_delay_ns)
    if state.earlier_started_at_ns and not activity.started_at_ns:
        set_ns(info.last_started_time, state.earlier_started_at_ns)
    if state.closed_at_ns:
        set_ns(info.close_time, state.closed_at_ns)
        info.execution_duration.FromNanoseconds(state.closed_at_ns - run.accepted_at_ns)
        if _ended_with_attempt(state):
            info.last_failure.CopyFrom(state.outcome.failure)
        return
    info.run_state = activity_views.shown_state(activity)
    due_ns, is_retry = activity.attempt_scheduled_at_ns, activity.attempt > 1
    if is_retry or activity.backing_off:
        set_ns(info.next_attempt_schedule_time, due_ns)
    if is_retry:
        set_ns(info.current_retry_interval, due_ns - activity.last_attempt_ended_at_ns)


def _ended_with_attempt(state: ActivityState) -> bool:
    """Say whether the outcome is the last attempt's failure, which is then not stored twice."""
    failure = state.outcome.failure
    if state.status == enums.ACTIVITY_EXECUTION_STATUS_FAILED:
        return failure.ByteSize() > 0  # A worker may report none.
    return failure.timeout_failure_info.timeout_type in RETRIED_TIMEOUTS


def visibility_record(run: ActivityRun) -> VisibilityRecord:
    """Build the activity's visibility record, whose `details` are its `SearchAttributes`."""
    state, activity = run.state, run.state.activity
    closed_at_ns, attributes, details = state.closed_at_ns, [], b""
    if state.HasField("search_attributes"):
        attributes = decode_attributes(state.search_attributes, run.step.namespace)
        details = with_types(state.search_attributes, run.step.namespace).SerializeToString()
    return VisibilityRecord(
        namespace_id=run.key.namespace_id,
        run_id=run.run_id,
        version=run.version,
        workflow_id=activity.activity_id,
        start_time_ns=run.accepted_at_ns,
        execution_time_ns=activity.scheduled_at_ns,
        kind=Kind.ACTIVITY,
        workflow_type=activity.activity_type,
        task_queue=activity.task_queue,
        status=_LISTED_AS[state.status],
        close_time_ns=closed_at_ns or None,
        history_size_bytes=run.size_bytes() if closed_at_ns else None,
        state_transition_count=run.version if closed_at_ns else None,
        attributes=attributes,
        details=details,
    )


def fill_listing(
    info: ActivityExecutionListInfo, record: VisibilityRecord, namespace: Namespace
) -> None:
    """Fill an empty `info` from an activity's record."""
    info.activity_id, info.run_id = record.workflow_id, record.run_id
    info.activity_type.name, info.task_queue = record.workflow_type, record.task_queue
    info.status = _STATUS_OF[record.status]
    info.state_transition_count = record.state_transition_count or 0
    info.state_size_bytes = record.history_size_bytes or 0
    set_ns(info.schedule_time, record.start_time_ns)
    set_ns(info.execution_time, record.execution_time_ns)
    if record.close_time_ns is not None:
        set_ns(info.close_time, record.close_time_ns)
        info.execution_duration.FromNanoseconds(record.close_time_ns - record.start_time_ns)
    info.search_attributes.SetInParent()
    if record.details:
        info.search_attributes.MergeFromString(record.details)
        drop_unlisted(info.search_attributes, record.attributes, namespace)
