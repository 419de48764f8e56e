"""What happens when time passes. A run has one timer task, for its earliest deadline."""

import heapq

from tt_persist._kinds.workflow.components import timers as timer
from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.components.activities import outcome as activity_outcome
from tt_persist._kinds.workflow.machine import closing, start, workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def wake(run: WorkflowRun) -> None:
    """Act on every deadline that has passed, and ask to be woken for the next."""
    state, now_ns = run.state, run.step.now_ns
    if not run.is_open:
        run.delete = state.retained_until_ns <= now_ns
        run.wake_by(state.retained_until_ns)
        return
    if 0 < state.run_expires_at_ns <= now_ns:
        closing.time_out(run)
        return
    if 0 < start.first_task_at_ns(run) <= now_ns:
        workflow_task.schedule(run)
    if 0 < state.task.deadline_ns <= now_ns:
        workflow_task.time_out(run)
    _reach_deadlines(run)
    for deadline_ns in (
        state.run_expires_at_ns,
        start.first_task_at_ns(run),
        state.task.deadline_ns,
    ):
        if deadline_ns:
            run.wake_by(deadline_ns)


def _reach_deadlines(run: WorkflowRun) -> None:
    run.changed_indexes = True
    now_ns = run.step.now_ns
    while deadlines := _deadlines(run):
        noted_ns, is_activity, key = deadlines[0]
        actual_ns = _deadline_ns(run, is_activity, key)
        if actual_ns != noted_ns:
            heapq.heappop(deadlines)
            if actual_ns:
                heapq.heappush(deadlines, (actual_ns, is_activity, key))
        elif actual_ns > now_ns:
            run.wake_by(actual_ns)
            return
        elif is_activity:
            pending = run.activities.edit(key)
            assert pending is not None
            activity_outcome.reach_deadline(run, pending)
        else:
            _fire_timers_due_at(run, deadlines, actual_ns)


def _fire_timers_due_at(
    run: WorkflowRun, deadlines: list[tuple[int, bool, str]], due_ns: int
) -> None:
    """Timers that are due together fire in the order in which they were started."""
    due = {}
    while deadlines and deadlines[0][:2] == (due_ns, False):
        timer_id = heapq.heappop(deadlines)[2]
        pending = run.timers.get(timer_id)
        if pending is not None and pending.fire_at_ns == due_ns:
            due[pending.started_event_id] = timer_id, pending
    for started_event_id in sorted(due):
        timer.fire(run, *due[started_event_id])


def _deadlines(run: WorkflowRun) -> list[tuple[int, bool, str]]:
    if run.deadlines is None:
        run.deadlines = [(pending.fire_at_ns, False, key) for key, pending in run.timers.items()]
        for key, pending in run.activities.items():
            if deadline_ns := activity.next_deadline_ns(pending):
                run.deadlines.append((deadline_ns, True, key))
        heapq.heapify(run.deadlines)
    return run.deadlines


def _deadline_ns(run: WorkflowRun, is_activity: bool, key: str) -> int:
    if is_activity:
        pending_activity = run.activities.get(key)
        return activity.next_deadline_ns(pending_activity) if pending_activity else 0
    pending_timer = run.timers.get(key)
    return pending_timer.fire_at_ns if pending_timer else 0
