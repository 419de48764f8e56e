"""Give each run its own copy of the stream records that it has consumed.

Before this revision, replay read them from their stream, which could be truncated or deleted. A
copy is a row whose stream UID is the run's ID, and whose offset is the delivering event's ID.
Messages are read here by their field numbers, so that no later change to the code affects this.
"""

import json
import uuid
import zlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue

from alembic import op

revision = "0005"
down_revision = "0004"

_SLICE_SIGNAL = b"tt-persist:stream:"
_SENDER = b"tt-persist:streams"
_SIGNALED_ATTRIBUTES = 26
_PAGE_ROWS = 1000

_FIND_DELIVERIES = """
SELECT e.shard_id, e.run_id, e.next_event_id, r.namespace_id, r.workflow_id
FROM tt_events e JOIN tt_runs r ON r.shard_id = e.shard_id AND r.run_id = e.run_id
WHERE (e.shard_id, e.run_id, e.next_event_id) > (:shard_id, :run_id, :next_event_id) AND {found} > 0
ORDER BY e.shard_id, e.run_id, e.next_event_id LIMIT :rows"""
_CONTAINS = {"sqlite": "instr(e.data, :name)", "postgresql": "position(:name IN e.data)"}
_READ_EVENTS = sa.text("""
SELECT data, checksum FROM tt_events
WHERE shard_id = :shard_id AND run_id = :run_id AND next_event_id = :next_event_id""")
_READ_BATCH = sa.text("""
SELECT from_offset, to_offset, data, checksum FROM tt_stream_records
WHERE shard_id = :shard_id AND stream_uid = :uid AND to_offset > :offset
ORDER BY to_offset LIMIT 1""")
_ADD_COPY = sa.text("""
INSERT INTO tt_stream_records
    (shard_id, stream_uid, from_offset, to_offset, namespace_id, workflow_id, data, checksum)
VALUES (:shard_id, :run_id, :from_offset, :to_offset, :namespace_id, :workflow_id, :data, :checksum)
""")


def upgrade() -> None:
    connection = op.get_bind()
    find_streams = sa.text("SELECT DISTINCT stream_uid, shard_id FROM tt_stream_records")
    shard_ids = {bytes(uid): shard_id for uid, shard_id in connection.execute(find_streams)}
    if not shard_ids:
        return
    for owner in _batches_with_deliveries(connection):
        data, checksum = connection.execute(_READ_EVENTS, owner).one()
        # Damage is left as it is, for `db check` to report.
        for event_id, span in _slices(data) if _checksum(data) == checksum else ():
            uid = uuid.UUID(span["streamUid"]).bytes
            bounds = int(span.get("fromOffset", 0)), int(span.get("toOffset", 0))
            if uid in shard_ids and (copy := _read(connection, shard_ids[uid], uid, *bounds)):
                place = {"from_offset": event_id, "to_offset": event_id + 1}
                content = {"data": copy, "checksum": _checksum(copy)}
                connection.execute(_ADD_COPY, owner | place | content)


def downgrade() -> None:
    raise NotImplementedError("runs may depend on their copies by now; restore a backup instead")


def _batches_with_deliveries(connection: sa.Connection) -> Iterator[dict[str, Any]]:
    find = sa.text(_FIND_DELIVERIES.format(found=_CONTAINS[connection.dialect.name]))
    after: dict[str, Any] = {"shard_id": 0, "run_id": b"", "next_event_id": 0}
    constants = {"name": _SLICE_SIGNAL, "rows": _PAGE_ROWS}
    while page := connection.execute(find, after | constants).mappings().all():
        yield from map(dict, page)
        after = dict(page[-1])


def _slices(history: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the ID of each event that delivered a slice, and its `StreamRange` as JSON."""
    for event in _fields(history, 1):
        for signal in _fields(event, _SIGNALED_ATTRIBUTES):
            senders = [(_fields(each, 1), _fields(each, 2)) for each in _fields(signal, 6)]
            if senders == [([_SENDER], [])] and _fields(signal, 1)[0].startswith(_SLICE_SIGNAL):
                payload = _fields(_fields(signal, 2)[0], 1)[0]
                yield (
                    _fields(event, 1)[0],
                    json.loads(_fields(payload, 2)[0])["streamSlice"]["range"],
                )


def _read(connection: sa.Connection, shard_id: int, uid: bytes, offset: int, end: int) -> bytes:
    """Return the range as one `StreamRecords`, or nothing if any of its records is gone."""
    records: list[bytes] = []
    while offset < end:
        place = {"shard_id": shard_id, "uid": uid, "offset": offset}
        batch = connection.execute(_READ_BATCH, place).one_or_none()
        if batch is None or batch.from_offset > offset or _checksum(batch.data) != batch.checksum:
            return b""
        records += _fields(batch.data, 1)[offset - batch.from_offset : end - batch.from_offset]
        offset = batch.to_offset
    # A `BytesValue` is field 1 with a length, as each item of the repeated field is.
    return b"".join(BytesValue(value=record).SerializeToString() for record in records)


def _fields(message: bytes, number: int) -> list[Any]:
    fields: Any = UnknownFieldSet(Empty.FromString(message))
    return [field.data for field in fields if field.field_number == number]


def _checksum(data: bytes) -> int:
    return zlib.crc32(data) - 0x8000_0000
