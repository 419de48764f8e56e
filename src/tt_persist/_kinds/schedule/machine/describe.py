"""A schedule as clients see it: described, listed, and asked for its times."""

import contextlib
from itertools import islice

from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.schedule.v1 import ScheduleListEntry
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.calendars.timetable import SearchLimitReached
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.search_attributes import decode_attributes
from tt_persist._api.times import SECOND_NS, timestamp_ns
from tt_persist._kinds.schedule.machine.changes import conflict_token
from tt_persist._kinds.schedule.machine.run import ScheduleRun
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist.execution import Kind
from tt_persist.namespaces import AttributeType
from tt_persist.visibility import Attribute, VisibilityRecord

MAX_MATCHING_TIMES = 1000
PAUSED_ATTRIBUTE = "TemporalSchedulePaused"
_DESCRIBED_TIMES = 10
_LISTED_TIMES = 5
_LISTED_SPEC_ENTRIES = 10


def describe(run: ScheduleRun, _: api.DescribeScheduleRequest) -> api.DescribeScheduleResponse:
    state, definition = run.state, run.definition
    response = api.DescribeScheduleResponse(info=state.info, conflict_token=conflict_token(run))
    copy_set(response.schedule, definition, "spec", "action")
    response.schedule.policies.CopyFrom(state.policies)
    response.schedule.state.CopyFrom(state.switches)
    _fill_properties(run, response)
    info = response.info
    info.buffer_size, info.state_size_bytes = len(state.buffer), run.size_bytes()
    info.future_action_times.extend(_future_times(run, _DESCRIBED_TIMES))
    if (running := run.exclusive) is not None and running.started:
        info.running_workflows.append(running.execution)
    return response


def visibility_record(run: ScheduleRun) -> VisibilityRecord:
    """Build the schedule's visibility record, whose `details` are a `ScheduleListEntry`."""
    state, definition = run.state, run.definition
    entry = ScheduleListEntry(schedule_id=run.key.workflow_id)
    _fill_properties(run, entry)
    info, workflow = entry.info, definition.action.start_workflow
    info.spec.CopyFrom(definition.spec)
    del info.spec.structured_calendar[_LISTED_SPEC_ENTRIES:]
    del info.spec.exclude_structured_calendar[_LISTED_SPEC_ENTRIES:]
    del info.spec.interval[_LISTED_SPEC_ENTRIES:]
    copy_set(info, workflow, "workflow_type")
    info.notes, info.paused = state.switches.notes, state.switches.paused
    info.state_size_bytes = run.size_bytes()
    info.recent_actions.extend(state.info.recent_actions[-_LISTED_TIMES:])
    info.future_action_times.extend(_future_times(run, _LISTED_TIMES))
    created_ns = timestamp_ns(state.info.create_time)
    return VisibilityRecord(
        namespace_id=run.key.namespace_id,
        run_id=run.run_id,
        version=run.version,
        workflow_id=run.key.workflow_id,
        start_time_ns=created_ns,
        execution_time_ns=created_ns,
        kind=Kind.SCHEDULE,
        workflow_type=workflow.workflow_type.name,
        task_queue=workflow.task_queue.name,
        attributes=[
            *decode_attributes(entry.search_attributes, run.step.namespace),
            Attribute(PAUSED_ATTRIBUTE, AttributeType.BOOL, info.paused),
        ],
        details=entry.SerializeToString(),
    )


def matching_times(
    run: ScheduleRun, request: api.ListScheduleMatchingTimesRequest
) -> api.ListScheduleMatchingTimesResponse:
    """List the spec's times in a range. As in Temporal, the start of the range is left out."""
    start_ns, end_ns = timestamp_ns(request.start_time), timestamp_ns(request.end_time)
    times = run.timetable().times_due(start_ns, end_ns)
    try:
        found = [time.due_ns for time in islice(times, MAX_MATCHING_TIMES)]
    except SearchLimitReached:
        raise InvalidArgument(
            "The range is too long to search with this spec: ask for a shorter one."
        ) from None
    return api.ListScheduleMatchingTimesResponse(start_time=map(_timestamp, found))


def _fill_properties(
    run: ScheduleRun, shown: api.DescribeScheduleResponse | ScheduleListEntry
) -> None:
    definition = run.definition
    if definition.memo.fields:
        shown.memo.CopyFrom(definition.memo)
    if definition.search_attributes.indexed_fields:
        shown.search_attributes.CopyFrom(definition.search_attributes)


def _future_times(run: ScheduleRun, count: int) -> list[Timestamp]:
    """Return the next times. A paused schedule shows those that it would have had."""
    state, found = run.state, []
    if state.switches.limited_actions:
        count = max(0, min(count, state.switches.remaining_actions))
    after_ns = state.cursor_ns if state.due_ns > run.step.now_ns else run.step.now_ns
    with contextlib.suppress(SearchLimitReached):
        for time in islice(run.timetable().times(after_ns), count):
            found.append(_timestamp(time.due_ns))
    return found


def _timestamp(at_ns: int) -> Timestamp:
    return Timestamp(seconds=at_ns // SECOND_NS, nanos=at_ns % SECOND_NS)
