"""Superseded records, which a later attempt has replaced.

The log is never rewritten. A notice in it tells those who have read the records, and the run
remembers the latest notices so that later readers are not given the records at all.
"""

from collections.abc import Sequence

from tt_persist.api.feed_records import is_covered
from tt_persist.feeds import streams
from tt_persist.feeds.holdings import Holder, notices_of
from tt_persist.proto import stream_pb2 as wire
from tt_persist.proto.feed_pb2 import StoredStream

REMEMBERED_NOTICES = 1000
"""A reader is given the records that an older notice covers, and then that notice."""


def supersede(
    run: Holder,
    stream: StoredStream,
    *,
    from_offset: int,
    producer_id: str = "",
    attempt: int = 0,
    from_sequence: int = 0,
) -> None:
    """Append a notice that covers the producer's records from this offset and this sequence on."""
    info, batch = stream.info, wire.StreamRecords()
    notice = batch.records.add(
        kind=wire.STREAM_RECORD_KIND_SUPERSEDE,
        producer_id=producer_id,
        attempt=attempt,
        sequence=from_sequence,
        superseded_from_offset=from_offset,
    )
    streams.append(run, stream, batch)
    info.last_notice_offset = notice.offset
    remembered = [*notices_after(run, info, info.from_offset), notice][-REMEMBERED_NOTICES:]
    notices_of(run).put(info.stream, wire.StreamRecords(records=remembered))


def notices_after(run: Holder, info: wire.StreamInfo, offset: int) -> list[wire.StreamRecord]:
    """The remembered notices that can cover a record at or after this offset."""
    notices = notices_of(run).get(info.stream) if info.last_notice_offset > offset else None
    return [] if notices is None else [each for each in notices.records if each.offset > offset]


def mark(batch: wire.StreamRecords, notices: Sequence[wire.StreamRecord]) -> None:
    """Set `superseded` in each record that a notice covers. The batch has no gaps."""
    records = batch.records
    start = records[0].offset
    for notice in notices:
        for record in records[
            max(notice.superseded_from_offset - start, 0) : notice.offset - start
        ]:
            if is_covered(record, notice):
                record.superseded = True
