"""Reading the records behind a workflow's history, for its tasks, its pages, resets and checks."""

from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial

from google.protobuf.message import DecodeError
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.history.v1 import History, HistoryEvent

from tt_persist._api.errors import FailedPrecondition, NotFound
from tt_persist._api.limits import MIB
from tt_persist._api.streams import signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Session, Shard
from tt_persist._kinds.base.spec import LabelledBatch, RecordLog
from tt_persist._kinds.feed_base.api import READ_FOR_SUBSCRIBER
from tt_persist._kinds.stream import effects as stream_effects
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist._kinds.workflow.components.streams import delivery, handover, rewind
from tt_persist._kinds.workflow.components.streams.delivery import Batch, Position, ReadBatches
from tt_persist._kinds.workflow.effects.component import FinishReset
from tt_persist._kinds.workflow.machine.rebuild import events_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.errors import CorruptData
from tt_persist.execution import EventBatch, ExecutionStore

_NO_BODY = Payload(metadata={"encoding": b"binary/null"})
_BATCHES_PER_TASK = 4
"""A workflow task takes no further stream's batch once it has the bytes of this many full ones."""


async def read_batches(shard: Shard, run: WorkflowRun, asked: ReadBatches) -> list[Batch | None]:
    batches: list[Batch | None] = []
    bytes_left = _BATCHES_PER_TASK * shard.deps.limits.stream_batch_bytes
    for position in asked.positions:
        if (page := await _read_page(shard, run, position)) is None:
            batches.append(None)
            continue
        data = wire.StreamRecords(records=page.records).SerializeToString()
        start, end = max(position.offset, page.info.from_offset), page.next_offset
        batches.append(Batch(start, end, data, page.info.to_offset, page.info.finished))
        if (bytes_left := bytes_left - len(data)) <= 0:
            break
    return batches


async def _read_page(
    shard: Shard, run: WorkflowRun, position: Position
) -> wire.ReadStreamResponse | None:
    name, stream_uid, standalone, offset = position
    if not stream_uid:
        return None
    if not standalone:
        own = STREAMS.of(run).get(name)
        if own is None or own.info.stream_uid != stream_uid:
            return None
        return await stream_effects.read_next_page(shard, run, own.info, offset)
    request = wire.ReadStreamRequest(stream=name, stream_uid=stream_uid)
    request.start_position.offset, stream = offset, Target(run.key.namespace_id, name)
    try:
        return await shard.deps.history.call(READ_FOR_SUBSCRIBER, stream, request)
    except NotFound:
        return None


async def fill_slices(
    history: History, shard: Shard, run: WorkflowRun, page_bytes: int, from_the_end: bool
) -> None:
    """Add each slice's records to its event. The slice that passes the size ends the page."""
    events, size_bytes = history.events, 0
    for index in reversed(range(len(events))) if from_the_end else range(len(events)):
        event = events[index]
        delivered = delivery.slice_of(event)
        if delivered is None or delivered.unavailable:
            continue
        arguments = event.workflow_execution_signaled_event_attributes.input
        data: bytes | None = b""
        if delivery.has_copy(delivered):
            data = await _read_copy(shard.deps.executions, shard.shard_id, run, event)
        if data is None:
            delivered.unavailable = True
            what = wire.StreamEvent(stream_slice=delivered)
            arguments.payloads[0].CopyFrom(signals.as_payload(what))
            continue
        _add_records(arguments, data)
        if (size_bytes := size_bytes + arguments.ByteSize()) > page_bytes:
            del events[slice(index) if from_the_end else slice(index + 1, None)]
            return


def _add_records(arguments: Payloads, data: bytes) -> None:
    """Add each body as an argument of its own, so that the worker's codec decodes it."""
    try:
        batch = wire.StreamRecords.FromString(data)
    except DecodeError as error:
        raise CorruptData("the records that a run has consumed cannot be decoded") from error
    headers = arguments.payloads.add(metadata={"encoding": b"binary/plain"})
    add = arguments.payloads.append
    for record in batch.records:
        add(record.body if record.HasField("body") else _NO_BODY)
        record.ClearField("body")
    headers.data = batch.SerializeToString()


async def _read_copy(
    executions: ExecutionStore, shard_id: int, run: WorkflowRun, event: HistoryEvent
) -> bytes | None:
    """Read a slice's records. Release 0.1.0 kept no copies, so those it truncated are gone."""
    event_id = event.event_id
    found = await executions.read_stream(shard_id, run.run_id, event_id, event_id + 1, max_bytes=1)
    return found[0].data if found else None


async def _stored_events(
    executions: ExecutionStore, shard_id: int, run: WorkflowRun, first_id: int
) -> AsyncIterator[HistoryEvent]:
    end = run.events.next_id
    while first_id < end and (
        page := await executions.read_history(shard_id, run.run_id, first_id, end, MIB)
    ):
        for event in events_in(page):
            if event.event_id >= first_id:
                yield event
        first_id = page[-1].next_event_id


async def prepare_reset(
    session: Session[WorkflowRun],
    base: WorkflowRun,
    current: WorkflowRun | None,
    kept: Sequence[EventBatch],
) -> FinishReset:
    """Read the records that the new run must copy, and find out what it must supersede."""
    shard = session.shard
    copies = await _copies_in(shard, base, kept) if base.state.uses_feeds else []
    undone = rewind.Undone(kept[-1].next_event_id, {}, {})
    if current is not None and STREAMS.of(current):
        await _find_activities(session, base, undone.activities)
        events = _stored_events(shard.deps.executions, shard.shard_id, base, undone.point)
        async for event in events:
            what = signals.stream_event_of(event)
            appended = what and what.workflow_stream_records_appended
            if appended and appended.from_offset < appended.to_offset:
                undone.from_offsets.setdefault(appended.stream_uid, appended.from_offset)
    return partial(handover.resume_after_reset, base, copies, undone)


async def _copies_in(
    shard: Shard, base: WorkflowRun, kept: Sequence[EventBatch]
) -> list[tuple[int, bytes]]:
    copies, size_bytes, limit = [], 0, shard.deps.limits.stream_reset_bytes
    for event in events_in(kept):
        if (delivered := delivery.slice_of(event)) is None or not delivery.has_copy(delivered):
            continue
        if (data := await _read_copy(shard.deps.executions, shard.shard_id, base, event)) is None:
            problem = "the records that it received in that event are no longer stored"
        elif (size_bytes := size_bytes + len(data)) > limit:
            problem = f"by then it has consumed more than the limit of {limit} bytes of records"
        else:
            copies.append((event.event_id, data))
            continue
        raise FailedPrecondition(
            f"The run cannot be reset to a point after event {event.event_id}: {problem}."
        )
    return copies


async def _find_activities(
    session: Session[WorkflowRun], base: WorkflowRun, found: rewind.ActivityProducers
) -> None:
    """Collect the producers among the activities of the base run and the runs after it."""
    limit = session.shard.deps.limits.stream_producers
    run: WorkflowRun | None = base
    while run is not None:
        rewind.collect_activities(run, found)
        if run is not base and sum(map(len, found.values())) > limit:
            raise FailedPrecondition(
                f"The reset would undo the records of more than the limit of {limit} producers. "
                "Reset a later run."
            )
        next_run_id = run.state.feeds_handed_to
        run = await session.find(next_run_id) if next_run_id else None


def record_logs(run: WorkflowRun, executions: ExecutionStore, shard_id: int) -> Iterator[RecordLog]:
    """Yield the run's streams, unless a later run holds them, and its copies of what it read."""
    if not run.state.feeds_handed_to:
        yield from stream_effects.record_logs(run, executions, shard_id)
    copies = _all_copies(executions, shard_id, run)
    yield RecordLog(run.run_id, "", wire.StreamRecords, copies, needs_history=True)


async def _all_copies(
    executions: ExecutionStore, shard_id: int, run: WorkflowRun
) -> AsyncIterator[LabelledBatch]:
    async for event in _stored_events(executions, shard_id, run, 1):
        if (delivered := delivery.slice_of(event)) is None or not delivery.has_copy(delivered):
            continue
        if (data := await _read_copy(executions, shard_id, run, event)) is not None:
            yield {"stream": delivered.range.stream, "consumed_in_event": event.event_id}, data
        # Release 0.1.0 counted no bytes, and allowed a closed run's records to be truncated.
        elif run.is_open or run.state.consumed_bytes:
            raise CorruptData(f"the records that event {event.event_id} delivered are not stored")
