"""The transition that brings a schedule up to the present: due times, backfills and its timer."""

from itertools import islice

from tt_persist._api.calendars.timetable import SearchLimitReached
from tt_persist._api.times import SECOND_NS, duration_ns
from tt_persist._kinds.schedule.machine import overlap
from tt_persist._kinds.schedule.machine.run import ScheduleRun

MAX_BUFFERED = 1000
RETENTION_WHEN_FINISHED_NS = 7 * 86_400 * SECOND_NS
# Backfills leave room for the schedule's own times.
_MAX_BUFFERED_BY_BACKFILLS = MAX_BUFFERED // 2
_TIMES_PER_TRANSITION = 1000


def advance(run: ScheduleRun) -> None:
    """Buffer what is due, start what may start, and set the timer.

    Every transition that changes a schedule ends with this. Long work goes on when the timer fires.
    """
    state, now_ns = run.state, run.step.now_ns
    buffer_due_times(run)
    _buffer_backfills(run)
    overlap.drain_buffer(run)
    if not run.may_act_on_schedule:
        state.due_ns = 0
    # With a full buffer the schedule's times wait at the cursor, until a start or close makes room.
    run.wake_at_ns = state.due_ns if len(state.buffer) < MAX_BUFFERED else 0
    if state.backfills and len(state.buffer) < _MAX_BUFFERED_BY_BACKFILLS:
        run.wake_by(now_ns)
    elif _is_finished(run):
        run.wake_at_ns = state.active_at_ns + RETENTION_WHEN_FINISHED_NS
        run.delete = run.wake_at_ns <= now_ns
    run.visibility_changed = True


def resume_from_now(run: ScheduleRun) -> None:
    """Move the cursor to now after an update or an unpause. Missed times are not made up."""
    state, now_ns = run.state, run.step.now_ns
    if state.due_ns and state.cursor_ns < now_ns:
        # A time that is only waiting out its jitter has not passed.
        try:
            waiting = next(run.timetable().times(state.cursor_ns, now_ns), None)
        except SearchLimitReached:
            waiting = None
        if waiting is not None and waiting.due_ns > now_ns:
            state.due_ns = waiting.due_ns
            return
    state.cursor_ns = state.due_ns = now_ns


def drop_held_times(run: ScheduleRun) -> None:
    """Count as dropped the due times that a full buffer held back, before the spec changes."""
    state, now_ns = run.state, run.step.now_ns
    if 0 < state.due_ns <= now_ns:
        state.info.buffer_dropped += run.timetable().count(state.cursor_ns, now_ns)[0]
        state.cursor_ns = now_ns


def buffer_due_times(run: ScheduleRun) -> None:
    """Buffer an action for each time that has come, unless it is beyond the catch-up window."""
    state, now_ns = run.state, run.step.now_ns
    if not run.may_act_on_schedule or not 0 < state.due_ns <= now_ns:
        return
    timetable = run.timetable()
    oldest_ns = now_ns - duration_ns(state.policies.catchup_window)
    if state.cursor_ns < (surely_missed_ns := oldest_ns - timetable.rules.jitter_ns - 1):
        missed, state.cursor_ns = timetable.count(state.cursor_ns, surely_missed_ns)
        state.info.missed_catchup_window += missed
    try:
        for taken, time in enumerate(timetable.times(state.cursor_ns)):
            is_full = taken == _TIMES_PER_TRANSITION or len(state.buffer) >= MAX_BUFFERED
            if time.due_ns > now_ns or is_full:
                state.cursor_ns, state.due_ns = time.nominal_ns - 1, time.due_ns
                return
            state.cursor_ns = time.nominal_ns
            if time.due_ns < oldest_ns:
                state.info.missed_catchup_window += 1
            else:
                state.buffer.add(nominal_ns=time.nominal_ns, due_ns=time.due_ns)
        state.due_ns = 0
    except SearchLimitReached as stopped:
        state.cursor_ns = state.due_ns = stopped.reached_ns


def _buffer_backfills(run: ScheduleRun) -> None:
    state = run.state
    if not state.backfills:
        return
    timetable = run.timetable()
    while state.backfills and (room := _MAX_BUFFERED_BY_BACKFILLS - len(state.buffer)) > 0:
        backfill = state.backfills[0]
        try:
            for time in islice(timetable.times(backfill.cursor_ns, backfill.end_ns), room):
                backfill.cursor_ns = time.nominal_ns
                room -= 1
                state.buffer.add(
                    nominal_ns=time.nominal_ns,
                    due_ns=time.due_ns,
                    overlap_policy=backfill.overlap_policy,
                    manual=True,
                )
        except SearchLimitReached as stopped:
            backfill.cursor_ns = stopped.reached_ns
            return
        if room:
            del state.backfills[0]


def _is_finished(run: ScheduleRun) -> bool:
    """Say whether nothing is left to do. One that is paused or has no times waits for users."""
    state = run.state
    if state.due_ns or state.buffer or state.backfills or state.launched or state.switches.paused:
        return False
    rules = run.timetable().rules
    return bool(rules.calendars or rules.intervals)
