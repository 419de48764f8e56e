"""History's handlers that read a run's history, and the pages that clients and workers get."""

from temporalio.api.enums.v1 import HistoryEventFilterType
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.nexus import serialization_context
from tt_persist._api.tokens import decode_token, encode_token
from tt_persist._api.tokens_pb2 import HistoryPageToken
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow.api.histories import GET_HISTORY_REVERSE
from tt_persist._kinds.workflow.calls import GET_HISTORY
from tt_persist._kinds.workflow.calls_pb2 import GetHistoryRequest
from tt_persist._kinds.workflow.effects.registry import COMPONENT_EFFECTS
from tt_persist._kinds.workflow.machine import chain, task_events
from tt_persist._kinds.workflow.machine.fields import attributes_of, next_run_id_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._runtime.deadlines import long_poll_seconds

_CLOSE_EVENT = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT
_PAGE_BYTES = 2 * 1024 * 1024
"""A page ends with the batch that brings it to this size."""


@handles(GET_HISTORY)
async def get_history(
    engine: Engine, target: Target, call: GetHistoryRequest
) -> api.GetWorkflowExecutionHistoryResponse:
    request = call.request
    place = _place(request.next_page_token, request.execution.run_id)
    only_close = request.history_event_filter_type == _CLOSE_EVENT
    follows = request.wait_new_event and not place.next_event_id
    # A host that has lost the shard can tell a named run's follower too little, but nothing wrong.
    allow_stale = follows and bool(place.run_id)
    async with engine.open(WorkflowRun, target, allow_stale=allow_stale) as session:
        run = await session.load(place.run_id)
        place.run_id, place.event_id = run.run_id, place.event_id or 1
        response = api.GetWorkflowExecutionHistoryResponse(history=History())
        if run.state.nexus_context:
            serialization_context.write(response, run.state.nexus_context)
        if follows and run.is_open and (only_close or run.events.next_id <= place.event_id):
            del run
            if not await session.watch(place.run_id, long_poll_seconds(), until_closed=only_close):
                response.next_page_token = encode_token(place)
                return response
            run = await session.load(place.run_id)
        next_id, is_open, is_paused = run.events.next_id, run.is_open, run.is_paused
        if not follows and (place.reads_to_the_end or not place.next_event_id):
            place.next_event_id, place.reads_to_the_end = next_id, True
            if not call.omit_unwritten_events:
                place.unwritten_events = task_events.unwritten(run)
    if place.next_event_id > next_id:
        raise InvalidArgument("Invalid NextPageToken.")

    history, size = response.history, request.maximum_page_size
    if only_close:
        if not is_open:
            await read_into(history, session, run, next_id - 1, next_id)
            if call.show_successor_as_continued and run.state.may_restart:
                _show_as_continued(history.events[0])
        elif follows:
            response.next_page_token = encode_token(place)
        elif is_paused:
            # The CLI cannot describe a run that is not running unless it is given a last event.
            await read_into(history, session, run, next_id - 1, next_id)
    elif follows:
        await read_into(history, session, run, place.event_id, min(place.event_id + size, next_id))
        place.event_id += len(history.events)
        if is_open or place.event_id < next_id:
            response.next_page_token = encode_token(place)
    else:
        response.next_page_token = await read_page(
            history,
            session,
            run,
            range(place.event_id, place.next_event_id),
            size,
            place.unwritten_events,
            reads_to_the_end=place.reads_to_the_end,
        )
    return response


@handles(GET_HISTORY_REVERSE)
async def get_history_reverse(
    engine: Engine, target: Target, request: api.GetWorkflowExecutionHistoryReverseRequest
) -> api.GetWorkflowExecutionHistoryReverseResponse:
    place = _place(request.next_page_token, request.execution.run_id)
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(place.run_id)
        next_id = min(place.next_event_id or run.events.next_id, run.events.next_id)
    response = api.GetWorkflowExecutionHistoryReverseResponse()
    first_id = max(next_id - request.maximum_page_size, 1)
    await read_into(response.history, session, run, first_id, next_id, from_the_end=True)
    response.history.events.reverse()
    if (first_id := next_id - len(response.history.events)) > 1:
        rest = HistoryPageToken(run_id=run.run_id, event_id=1, next_event_id=first_id)
        response.next_page_token = encode_token(rest)
    return response


def _place(token: bytes, run_id: str) -> HistoryPageToken:
    """Return where the reader is in the history: at its token, or else at the start."""
    if not token:
        return HistoryPageToken(run_id=run_id)
    place = decode_token(HistoryPageToken, token, "next page token")
    if run_id and run_id != place.run_id:
        raise InvalidArgument("RunId in the request does not match the NextPageToken.")
    return place


def _show_as_continued(event: HistoryEvent) -> None:
    """Show a retry or a cron run as a continue-as-new, the only link that old SDKs follow."""
    continues = event.event_type == types.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW
    if continues or not next_run_id_in(event):
        return
    closing = attributes_of(event)
    shown = HistoryEvent(event_id=event.event_id, event_time=event.event_time)
    shown.event_type = types.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW
    attributes = shown.workflow_execution_continued_as_new_event_attributes
    attributes.new_execution_run_id = closing.new_execution_run_id
    if event.event_type == types.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
        attributes.last_completion_result.CopyFrom(closing.result)
    elif event.event_type == types.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED:
        attributes.failure.CopyFrom(closing.failure)
    else:
        attributes.failure.CopyFrom(chain.timeout_failure())
    event.CopyFrom(shown)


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
    for batch in page:
        history.MergeFromString(batch.data)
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
    event_ids: range,
    size: int,
    unwritten: bytes = b"",
    *,
    reads_to_the_end: bool = False,
) -> bytes:
    """Read a page of the range, which `unwritten` follows. Return the token for what is left."""
    first_id, next_id = event_ids.start, event_ids.stop
    await read_into(history, session, run, first_id, min(first_id + size, next_id))
    first_id += len(history.events)
    if first_id < next_id:
        rest = HistoryPageToken(
            run_id=run.run_id,
            event_id=first_id,
            next_event_id=next_id,
            unwritten_events=unwritten,
            reads_to_the_end=reads_to_the_end,
        )
        return encode_token(rest)
    if unwritten:
        history.MergeFromString(unwritten)
    return b""
