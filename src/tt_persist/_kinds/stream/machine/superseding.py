"""Superseded records, which a later attempt has replaced.

The log is never rewritten. A notice in it tells those who have read the records, and the run
remembers the latest notices so that later readers are not given the records at all.
"""

from collections.abc import Sequence

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.records import is_covered
from tt_persist._kinds.feed_base.machine import Holder
from tt_persist._kinds.stream.machine import streams
from tt_persist._kinds.stream.machine.streams import SUPERSEDE_NOTICES
from tt_persist._kinds.stream.stream_pb2 import StoredStream

REMEMBERED_NOTICES = 1000
"""How many notices a run remembers. The records that older ones cover still reach readers."""


def supersede(run: Holder, stream: StoredStream, notices: Sequence[wire.StreamRecord]) -> None:
    """Append and remember the notices. The caller fills in only what each covers."""
    info, batch_records = stream.info, run.step.limits.stream_batch_records
    remembered = notices_after(run, info, info.from_offset)
    for start in range(0, len(notices), batch_records):
        batch = wire.StreamRecords(records=notices[start : start + batch_records])
        for notice in batch.records:
            notice.kind = wire.STREAM_RECORD_KIND_SUPERSEDE
        streams.append(run, stream, batch)
        remembered += batch.records
    info.last_notice_offset = remembered[-1].offset
    latest = wire.StreamRecords(records=remembered[-REMEMBERED_NOTICES:])
    SUPERSEDE_NOTICES.of(run).put(info.stream, latest)


def notices_after(run: Holder, info: wire.StreamInfo, offset: int) -> list[wire.StreamRecord]:
    """Return the remembered notices that can cover a record at or after this offset."""
    notices = info.last_notice_offset > offset and SUPERSEDE_NOTICES.of(run).get(info.stream)
    return [each for each in notices.records if each.offset > offset] if notices else []


def mark(batch: wire.StreamRecords, notices: Sequence[wire.StreamRecord]) -> None:
    """Set `superseded` in each record that a notice covers."""
    if not notices:
        return
    # Of notices that differ only in their offset, the last covers all that the others do.
    widest = {
        (each.producer_id, each.sequence, each.superseded_from_offset): each for each in notices
    }
    by_producer: dict[str, list[wire.StreamRecord]] = {}
    for notice in widest.values():
        by_producer.setdefault(notice.producer_id, []).append(notice)
    for record in batch.records:
        if any(is_covered(record, each) for each in by_producer.get(record.producer_id, ())):
            record.superseded = True
