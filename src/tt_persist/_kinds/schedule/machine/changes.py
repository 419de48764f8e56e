"""The transitions for clients' changes to a schedule, whose requests the frontend has checked."""

from temporalio.api.enums.v1 import ScheduleOverlapPolicy
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.api.schedule.v1 import SchedulePatch, TriggerImmediatelyRequest
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import errors
from tt_persist._api.calendars.timetable import END_OF_TIME_NS
from tt_persist._api.search_attributes import is_empty, with_types
from tt_persist._api.times import SECOND_NS, duration_ns, set_ns, timestamp_ns
from tt_persist._kinds.schedule.machine.advance import (
    MAX_BUFFERED,
    advance,
    buffer_due_times,
    drop_held_times,
    resume_from_now,
)
from tt_persist._kinds.schedule.machine.requests import is_repeat
from tt_persist._kinds.schedule.machine.run import ScheduleRun
from tt_persist._kinds.workflow.machine.fields import copy_set

MAX_BACKFILLS = 1000
MAX_BACKFILLED_TIMES = 1_000_000
_DEFAULT_CATCH_UP_NS = 365 * 86_400 * SECOND_NS
_MIN_CATCH_UP_NS = 10 * SECOND_NS


def conflict_token(run: ScheduleRun) -> bytes:
    return run.state.revision.to_bytes(8)


def create(run: ScheduleRun, request: api.CreateScheduleRequest) -> None:
    run.state.create_request_id = request.request_id
    set_ns(run.state.info.create_time, run.step.now_ns)
    _define(run, request)
    _patch(run, request.initial_patch)
    advance(run)


def require_created_by(run: ScheduleRun, request: api.CreateScheduleRequest) -> None:
    first_request_id = run.state.create_request_id
    if first_request_id != request.request_id:
        raise errors.AlreadyExists(
            f'schedule "{run.key.workflow_id}" is already registered',
            WorkflowExecutionAlreadyStartedFailure(
                start_request_id=first_request_id, run_id=run.run_id
            ),
        )


def update(run: ScheduleRun, request: api.UpdateScheduleRequest) -> None:
    if is_repeat(run, request.request_id):
        return
    if request.conflict_token and request.conflict_token != conflict_token(run):
        raise errors.FailedPrecondition("mismatched conflict token")
    buffer_due_times(run)
    set_ns(run.state.info.update_time, run.step.now_ns)
    _define(run, request)
    advance(run)


def patch(run: ScheduleRun, request: api.PatchScheduleRequest) -> None:
    if not is_repeat(run, request.request_id):
        buffer_due_times(run)
        _patch(run, request.patch)
        advance(run)


def delete(run: ScheduleRun, _: api.DeleteScheduleRequest) -> None:
    run.delete = True


def _define(
    run: ScheduleRun, request: api.CreateScheduleRequest | api.UpdateScheduleRequest
) -> None:
    """Store a new definition. A memo or search attributes that the request omits are kept."""
    state, schedule, definition = run.state, request.schedule, run.definition
    keeps_its_times = state.due_ns and definition.spec == schedule.spec
    if not keeps_its_times:
        drop_held_times(run)
    definition.spec.CopyFrom(schedule.spec)
    definition.action.CopyFrom(schedule.action)
    copy_set(definition, request, "memo", "search_attributes")
    for owner in (definition, definition.action.start_workflow):
        if owner.HasField("search_attributes"):
            typed = with_types(owner.search_attributes, run.step.namespace)
            for name in [name for name, value in typed.indexed_fields.items() if is_empty(value)]:
                del typed.indexed_fields[name]
            owner.search_attributes.CopyFrom(typed)
    run.definition = definition

    policies = state.policies
    policies.CopyFrom(schedule.policies)
    policies.overlap_policy = (
        policies.overlap_policy or ScheduleOverlapPolicy.SCHEDULE_OVERLAP_POLICY_SKIP
    )
    has_window = policies.HasField("catchup_window")
    window_ns = duration_ns(policies.catchup_window) if has_window else _DEFAULT_CATCH_UP_NS
    set_ns(policies.catchup_window, max(window_ns, _MIN_CATCH_UP_NS))
    state.switches.CopyFrom(schedule.state)
    state.revision += 1
    state.active_at_ns = run.step.now_ns
    if not keeps_its_times:
        resume_from_now(run)


def _patch(run: ScheduleRun, patch: SchedulePatch) -> None:
    state = run.state
    state.active_at_ns = run.step.now_ns
    if patch.HasField("trigger_immediately"):
        _trigger(run, patch.trigger_immediately)
    if patch.backfill_request:
        _add_backfills(run, patch)
    if notes := patch.unpause or patch.pause:
        was_paused = state.switches.paused
        state.switches.paused, state.switches.notes = not patch.unpause, notes
        state.revision += 1
        if was_paused:
            resume_from_now(run)


def _trigger(run: ScheduleRun, trigger: TriggerImmediatelyRequest) -> None:
    if len(run.state.buffer) >= MAX_BUFFERED:
        raise errors.concurrency_limit(
            f"The schedule already has {MAX_BUFFERED:,} actions waiting."
        )
    at_ns = timestamp_ns(trigger.scheduled_time)
    if at_ns > END_OF_TIME_NS:
        raise errors.InvalidArgument("A trigger's scheduled time cannot be after the year 2100.")
    action = run.state.buffer.add(overlap_policy=trigger.overlap_policy, manual=True)
    if at_ns <= 0:
        at_ns = run.step.now_ns
        action.earlier_in_second = _take_place_in_second(run)
    action.nominal_ns = action.due_ns = at_ns


def _take_place_in_second(run: ScheduleRun) -> int:
    """Count a trigger among this second's actions, and return how many came before it."""
    state, second = run.state, run.step.now_ns // SECOND_NS
    if state.trigger_second != second:
        second_ns = second * SECOND_NS
        has_own_time = (
            run.may_act_on_schedule
            and second_ns > timestamp_ns(state.info.create_time)
            and run.timetable().count(second_ns - 1, second_ns)[0] > 0
        )
        state.trigger_second, state.actions_in_trigger_second = second, int(has_own_time)
    state.actions_in_trigger_second += 1
    return state.actions_in_trigger_second - 1


def _add_backfills(run: ScheduleRun, patch: SchedulePatch) -> None:
    backfills, timetable, total = run.state.backfills, run.timetable(), 0
    if len(backfills) + len(patch.backfill_request) > MAX_BACKFILLS:
        raise errors.InvalidArgument(
            f"A schedule can have at most {MAX_BACKFILLS:,} backfills to do."
        )
    for asked in patch.backfill_request:
        start_ns, end_ns = timestamp_ns(asked.start_time), timestamp_ns(asked.end_time)
        if not asked.HasField("start_time") or not asked.HasField("end_time") or start_ns > end_ns:
            raise errors.InvalidArgument(
                "A backfill needs a start time, and an end time not before it."
            )
        start_ns, end_ns = (min(max(ns, 0), END_OF_TIME_NS) for ns in (start_ns, end_ns))
        found, reached_ns = timetable.count(start_ns - 1, end_ns)
        total += found
        if total > MAX_BACKFILLED_TIMES:
            raise errors.InvalidArgument(
                f"One request can backfill at most {MAX_BACKFILLED_TIMES:,} times."
            )
        if reached_ns < end_ns:
            raise errors.InvalidArgument(
                "The backfill is too long to search: send it in shorter parts."
            )
        backfills.add(cursor_ns=start_ns - 1, end_ns=end_ns, overlap_policy=asked.overlap_policy)
