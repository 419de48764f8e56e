"""Reading pages of history, both for clients and for the tasks that workers get."""

from temporalio.api.enums.v1 import TaskQueueKind
from temporalio.api.history.v1 import History
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueResponse

from tt_persist._api.times import set_ns
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import HistoryPageToken, WorkflowTaskToken
from tt_persist._kinds.base.engine import Session
from tt_persist._kinds.workflow.components import updates as update
from tt_persist._kinds.workflow.effects.registry import COMPONENT_EFFECTS
from tt_persist._kinds.workflow.machine import task_events
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_PAGE_BYTES = 2 * 1024 * 1024
"""A page ends with the batch that brings it to this size."""


async def read_into(
    history: History,
    session: Session[WorkflowRun],
    run: WorkflowRun,
    first_id: int,
    next_id: int,
    *,
    from_the_end: bool = False,
) -> None:
    """Fill an empty history with the range's events, or with as many as make a page."""
    page = await session.read_events(run, first_id, next_id, _PAGE_BYTES, from_the_end=from_the_end)
    history.MergeFromString(b"".join([batch.data for batch in page]))
    if page and page[-1].next_event_id > next_id:
        del history.events[next_id - page[0].first_event_id :]
    if page and page[0].first_event_id < first_id:
        del history.events[: first_id - page[0].first_event_id]
    for each in COMPONENT_EFFECTS:
        if each.fill_page and getattr(run.state, each.flag):
            await each.fill_page(history, session.shard, run, _PAGE_BYTES, from_the_end)


async def read_page(
    history: History,
    session: Session[WorkflowRun],
    run: WorkflowRun,
    rest: HistoryPageToken,
    size: int,
) -> bytes:
    """Read the next page of a range that has an end. Return the token for what is left."""
    first_id, next_id = rest.event_id, rest.next_event_id
    await read_into(history, session, run, first_id, min(first_id + size, next_id))
    rest.event_id = first_id = first_id + len(history.events)
    if first_id < next_id:
        return encode_token(rest)
    history.MergeFromString(rest.unwritten_events)
    return b""


def describe_run(task: PollWorkflowTaskQueueResponse, run: WorkflowRun) -> None:
    execution = task.workflow_execution
    execution.workflow_id, execution.run_id = run.key.workflow_id, run.run_id
    task.workflow_type.name = run.state.workflow_type
    task.previous_started_event_id = run.state.last_started_event_id
    queue = task.workflow_execution_task_queue
    queue.name, queue.kind = run.state.task_queue, TaskQueueKind.TASK_QUEUE_KIND_NORMAL


async def fill_started_task(
    task: PollWorkflowTaskQueueResponse,
    session: Session[WorkflowRun],
    run: WorkflowRun,
    *,
    partial: bool,
    resend_updates: bool = True,
) -> None:
    """Fill in the run's started task for a worker. If `partial`, omit the events that it has."""
    state = run.state
    started = state.task
    describe_run(task, run)
    task.task_token = encode_token(
        WorkflowTaskToken(
            namespace_id=run.key.namespace_id,
            workflow_id=run.key.workflow_id,
            run_id=run.run_id,
            scheduled_event_id=started.scheduled_event_id,
            started_at_ns=started.started_at_ns,
        )
    )
    task.started_event_id = started.started_event_id
    task.attempt = state.task_failures + 1
    set_ns(task.scheduled_time, started.scheduled_at_ns)
    set_ns(task.started_time, started.started_at_ns)
    # A task that is handed out again lacks the events buffered since, which a query must see.
    if run.waiting_queries and not run.buffer:
        for query_id, waiting in run.waiting_queries.items():
            task.queries[query_id].CopyFrom(waiting.query)
    if messages := update.outgoing_messages(run, again=resend_updates):
        task.messages.extend(messages)
    wanted = HistoryPageToken(
        run_id=run.run_id,
        event_id=state.last_started_event_id + 1 if partial else 1,
        next_event_id=run.events.next_id,
        unwritten_events=task_events.unwritten(run),
    )
    page_size = session.shard.deps.limits.history_page_events
    task.next_page_token = await read_page(task.history, session, run, wanted, page_size)
