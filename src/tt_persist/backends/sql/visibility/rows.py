"""Converts visibility records to and from the rows that both SQL backends keep."""

import functools
import hashlib
import json
import struct
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tt_persist.backends.codec import kind_of, uuid_bytes, uuid_text
from tt_persist.backends.visibility_rules import check_changes
from tt_persist.namespaces import AttributeType
from tt_persist.visibility import fields
from tt_persist.visibility.query import Query, Scalar
from tt_persist.visibility.records import OPEN_NS, Attribute, VisibilityDelete, VisibilityRecord
from tt_persist.visibility.values import NUMBER_BOUND, close_order_ns, is_uuid, searchable

TOMBSTONE = -1
"""The kind of a deleted run's row, whose close time is when it was deleted."""

UUID_FIELDS = (fields.RUN_ID, fields.PARENT_RUN_ID, fields.ROOT_RUN_ID)

_PREFIX_BYTES = 8
_NUMBER_BYTES = 9
_NUMBER_OFFSET = 2 * NUMBER_BOUND
_SIGN_BIT = 1 << 63
_ALL_BITS = (1 << 64) - 1


class RunRow(NamedTuple):
    """A row of `tt_visibility`. An open run's `close_time_ns` is `OPEN_NS`."""

    run_id: bytes
    namespace_id: bytes
    version: int
    close_time_ns: int
    start_time_ns: int = 0
    execution_time_ns: int = 0
    history_length: int | None = None
    history_size_bytes: int | None = None
    state_transition_count: int | None = None
    kind: int = TOMBSTONE
    status: int = 0
    has_division: int = 0
    workflow_id: bytes = b""
    workflow_type: bytes = b""
    task_queue: bytes = b""
    parent_workflow_id: bytes | None = None
    parent_run_id: bytes | None = None
    root_workflow_id: bytes | None = None
    root_run_id: bytes | None = None
    attributes: bytes | None = None
    details: bytes = b""


class TermRow(NamedTuple):
    """A row of `tt_visibility_terms`: one value, list item or word in a run's attributes.

    The run's times are repeated so that the runs with one term can be read in the default order.
    """

    run_id: bytes
    namespace_id: bytes
    term: bytes
    """The field's `term_prefix`, and then the value."""
    close_time_ns: int
    start_time_ns: int


class Write(NamedTuple):
    """One run's new row, and the terms that replace its old ones."""

    run: RunRow
    terms: Sequence[TermRow] = ()


RUN_COLUMNS = ", ".join(RunRow._fields)
TERM_COLUMNS = ", ".join(TermRow._fields)

REPLACE_IF_NEWER = f"""
    ON CONFLICT (run_id, namespace_id) DO UPDATE
    SET {", ".join(f"{column} = excluded.{column}" for column in RunRow._fields[2:])}
    WHERE (excluded.version > stored.version
           OR excluded.version = stored.version AND stored.kind <> {TOMBSTONE})"""
"""The end of an insert into `tt_visibility`, which the insert must call `stored`."""


def writes_for(changes: Sequence[VisibilityRecord | VisibilityDelete]) -> list[Write]:
    check_changes(changes)
    writes = []
    for change in changes:
        if isinstance(change, VisibilityRecord):
            writes.append(_write_for(change))
        else:
            key = uuid_bytes(change.run_id), uuid_bytes(change.namespace_id)
            writes.append(Write(RunRow(*key, change.version, time.time_ns())))
    return writes


def newest(batches: Iterable[Iterable[Write]]) -> dict[tuple[bytes, bytes], Write]:
    """Return the write that prevails for each run, by run and namespace ID."""
    prevailing: dict[tuple[bytes, bytes], Write] = {}
    for batch in batches:
        for write in batch:
            key = write.run[:2]
            earlier = prevailing.get(key)
            if earlier is None or _precedence(write.run) >= _precedence(earlier.run):
                prevailing[key] = write
    return prevailing


def record_from(columns: Sequence[Any]) -> VisibilityRecord:
    row = RunRow(*columns)
    return VisibilityRecord(
        namespace_id=uuid_text(row.namespace_id),
        run_id=uuid_text(row.run_id),
        version=row.version,
        workflow_id=row.workflow_id.decode(),
        start_time_ns=row.start_time_ns,
        execution_time_ns=row.execution_time_ns,
        kind=kind_of(row.kind),
        workflow_type=row.workflow_type.decode(),
        task_queue=row.task_queue.decode(),
        status=row.status,
        close_time_ns=None if row.close_time_ns == OPEN_NS else row.close_time_ns,
        history_length=row.history_length,
        history_size_bytes=row.history_size_bytes,
        state_transition_count=row.state_transition_count,
        parent_workflow_id=_text(row.parent_workflow_id),
        parent_run_id=None if row.parent_run_id is None else uuid_text(row.parent_run_id),
        root_workflow_id=_text(row.root_workflow_id),
        root_run_id=None if row.root_run_id is None else uuid_text(row.root_run_id),
        attributes=_attributes_from(row.attributes) if row.attributes else (),
        details=row.details,
    )


@functools.lru_cache(maxsize=4096)
def term_prefix(namespace_id: str, kind: int, name: str, type_: AttributeType) -> bytes:
    """Return what a field's terms start with. An attribute added with a new type starts empty."""
    identity = f"{namespace_id} {kind:d} {type_:d} {name}".encode()
    return hashlib.blake2b(identity, digest_size=_PREFIX_BYTES).digest()


def stored(query: Query, field: fields.Field, value: Scalar) -> int | bytes | None:
    """Return a value as its column holds it, or None if the column cannot."""
    if field not in fields.RECORD_FIELDS:
        return term_prefix(query.namespace_id, query.kind, *field) + _term_bytes(value, field.type)
    if not isinstance(value, str):
        return int(value) if -OPEN_NS <= value <= OPEN_NS else None
    if field in UUID_FIELDS:
        return uuid_bytes(value) if is_uuid(value) else None
    return value.encode()


def loaded(field: fields.Field, value: Any) -> Scalar | None:
    if not isinstance(value, bytes):
        return None if value is None else int(value)
    if field in UUID_FIELDS:
        return uuid_text(value)
    if field in fields.RECORD_FIELDS:
        return value.decode()
    return _term_value(value[_PREFIX_BYTES:], field.type)


def _term_bytes(value: Scalar, type_: AttributeType) -> bytes:
    """Encode a value as bytes that sort as the values of its type do."""
    if isinstance(value, str):
        return value.encode()
    if type_ is AttributeType.BOOL:
        return bytes([int(value)])
    if type_ is AttributeType.DOUBLE:
        bits = int.from_bytes(struct.pack(">d", value + 0.0))  # Adding 0.0 turns -0.0 into 0.0.
        return (bits ^ (_ALL_BITS if bits & _SIGN_BIT else _SIGN_BIT)).to_bytes(8)
    return (int(value) + _NUMBER_OFFSET).to_bytes(_NUMBER_BYTES)


def _term_value(data: bytes, type_: AttributeType) -> Scalar:
    number = int.from_bytes(data)
    match type_:
        case AttributeType.BOOL:
            return bool(number)
        case AttributeType.DOUBLE:
            bits = number ^ (_SIGN_BIT if number & _SIGN_BIT else _ALL_BITS)
            return float(struct.unpack(">d", bits.to_bytes(8))[0])
        case AttributeType.INT | AttributeType.DATETIME:
            return number - _NUMBER_OFFSET
    return data.decode()


def _write_for(record: VisibilityRecord) -> Write:
    run_id, namespace_id = uuid_bytes(record.run_id), uuid_bytes(record.namespace_id)
    times_ns = close_order_ns(record), record.start_time_ns
    terms: list[TermRow] = []
    has_division = 0
    for attribute in record.attributes:
        name, type_ = attribute.name, attribute.type
        has_division |= (name, type_) == fields.DIVISION
        prefix = term_prefix(record.namespace_id, record.kind, name, type_)
        terms += [
            TermRow(run_id, namespace_id, prefix + _term_bytes(value, type_), *times_ns)
            for value in searchable(attribute)
        ]
    run = RunRow(
        run_id,
        namespace_id,
        record.version,
        *times_ns,
        record.execution_time_ns,
        record.history_length,
        record.history_size_bytes,
        record.state_transition_count,
        int(record.kind),
        record.status,
        has_division,
        record.workflow_id.encode(),
        record.workflow_type.encode(),
        record.task_queue.encode(),
        None if record.parent_workflow_id is None else record.parent_workflow_id.encode(),
        None if record.parent_run_id is None else uuid_bytes(record.parent_run_id),
        None if record.root_workflow_id is None else record.root_workflow_id.encode(),
        None if record.root_run_id is None else uuid_bytes(record.root_run_id),
        _attributes_bytes(record.attributes) if record.attributes else None,
        record.details,
    )
    return Write(run, terms)


def _precedence(run: RunRow) -> tuple[int, bool]:
    return run.version, run.kind == TOMBSTONE


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()


def _attributes_bytes(attributes: Sequence[Attribute]) -> bytes:
    triples = [(each.name, each.type, each.value) for each in attributes]
    return json.dumps(triples, ensure_ascii=False, separators=(",", ":")).encode()


def _attributes_from(data: bytes) -> tuple[Attribute, ...]:
    return tuple(
        Attribute(name, AttributeType(type_), tuple(value) if isinstance(value, list) else value)
        for name, type_, value in json.loads(data)
    )
