"""What happens when time passes. A run has one timer task, for its earliest deadline."""

import heapq

from tt_persist._kinds.workflow.machine import closing, start, workflow_task
from tt_persist._kinds.workflow.machine.run import Deadline, WorkflowRun


def wake(run: WorkflowRun) -> None:
    """Act on every deadline that has passed, and ask to be woken for the next."""
    state, now_ns = run.state, run.step.now_ns
    if not run.is_open:
        _wake_closed(run)
        return
    if 0 < state.run_expires_at_ns <= now_ns:
        closing.time_out(run)
        return
    if 0 < start.first_task_at_ns(run) <= now_ns:
        workflow_task.schedule(run)
    if 0 < run.task.deadline_ns <= now_ns:
        workflow_task.reach_deadline(run)
    _reach_deadlines(run)
    for due_ns in (state.run_expires_at_ns, start.first_task_at_ns(run)):
        if due_ns:
            run.wake_by(due_ns)


def _wake_closed(run: WorkflowRun) -> None:
    components = run.components_in_use()
    for component in components:
        if component.wake_closed:
            component.wake_closed(run)
    run.delete = run.state.retained_until_ns <= run.step.now_ns
    run.wake_by(run.state.retained_until_ns)
    for component in components if run.delete else ():
        if component.on_expiry:
            component.on_expiry(run)


def _reach_deadlines(run: WorkflowRun) -> None:
    run.changed_indexes = True
    while heap := _heap(run):
        noted = heap[0]
        deadlines = run.components.deadlines[noted.rank]
        entry = deadlines.collection.of(run).get(noted.key)
        if entry is None or not (due_ns := deadlines.due_ns(entry)):
            heapq.heappop(heap)
        elif (actual := Deadline(due_ns, noted.rank, deadlines.order(entry), noted.key)) != noted:
            heapq.heapreplace(heap, actual)
        elif due_ns > run.step.now_ns:
            run.wake_by(due_ns)
            return
        else:
            deadlines.reach(run, noted.key, entry)


def _heap(run: WorkflowRun) -> list[Deadline]:
    if run.deadlines is None:
        run.deadlines = [
            Deadline(due_ns, rank, deadlines.order(entry), key)
            for rank, deadlines in enumerate(run.components.deadlines)
            for key, entry in deadlines.collection.of(run).items()
            if (due_ns := deadlines.due_ns(entry))
        ]
        heapq.heapify(run.deadlines)
    return run.deadlines
