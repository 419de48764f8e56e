"""What the server and its clients both know about a stream's records."""

import re

from tt_persist._api.streams import stream_pb2 as wire

_RECORD_ID = re.compile(r"([0-9]{1,18})@([0-9a-f-]{36})")


def is_data(record: wire.StreamRecord) -> bool:
    return record.kind in (wire.STREAM_RECORD_KIND_UNSPECIFIED, wire.STREAM_RECORD_KIND_DATA)


def is_covered(record: wire.StreamRecord, notice: wire.StreamRecord) -> bool:
    """Say whether the notice supersedes the record."""
    return (
        notice.superseded_from_offset <= record.offset < notice.offset
        and record.sequence >= notice.sequence
        and record.producer_id == notice.producer_id
        and is_data(record)
    )


def record_id(offset: int, stream_uid: str) -> str:
    """Return a record's ID, which unlike its offset no later stream of the same name uses again."""
    return f"{offset}@{stream_uid}"


def parse_record_id(text: str) -> tuple[int, str]:
    """Return the offset and the stream's UID, or raise `ValueError`."""
    if (match := _RECORD_ID.fullmatch(text.strip().lower())) is None:
        raise ValueError(f"{text[:80]!r} is not a record's ID, which has the form OFFSET@UID")
    return int(match[1]), match[2]
