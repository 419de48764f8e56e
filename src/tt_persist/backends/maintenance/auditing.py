"""The reads that `tt-persist db check` needs beyond those of the stores."""

import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from sqlalchemy import Table

from tt_persist.backends import schema
from tt_persist.backends.arguments import check_kind
from tt_persist.backends.codec import kind_of, uuid_bytes, uuid_text, uuid_to_find
from tt_persist.backends.maintenance.opening import UNREADABLE, declared_tables
from tt_persist.backends.maintenance.resharding import following_tables
from tt_persist.backends.sql.database import Row
from tt_persist.backends.sql.namespaces import DELETED_MARK
from tt_persist.backends.sql.tasks import queue_id_of
from tt_persist.backends.sql.transaction import Transaction, key_of
from tt_persist.backends.sql.visibility.rows import TERM_COLUMNS, TOMBSTONE, writes_for
from tt_persist.errors import InvalidRequest
from tt_persist.execution import WorkflowKey
from tt_persist.visibility import VisibilityRecord

# SQLite 3.40 says this of every sound row, since the column is declared before the table's key.
_FALSE_ALARM = "NULL value in tt_hosts.expires_at_ns"
_OWNER = ("namespace_id", "workflow_id", "kind", "run_id")
_TERMS = f"SELECT {TERM_COLUMNS} FROM tt_visibility_terms WHERE run_id = $1 AND namespace_id = $2"
_OWNER_OF_RUN = f"SELECT {', '.join(_OWNER)} FROM tt_runs WHERE shard_id = $1 AND run_id = $2"
_EXTENT = """
SELECT min(from_offset), max(to_offset) FROM tt_stream_records
WHERE shard_id = $1 AND stream_uid = $2"""


class Place(NamedTuple):
    """A row's table and primary key."""

    table: Table
    primary_key: Row


class OwnedRow(NamedTuple):
    """A row that belongs to a run. `key` is None if the row's own is unreadable."""

    place: Place
    key: WorkflowKey | None
    run_id: str
    values: Row


class Audit:
    """Scans of whole tables in one transaction, which tolerate damaged rows."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    async def row_count(self) -> int:
        """Count the rows that `runs`, `pointers`, `queue_tasks`, `timers` and `backlog` yield."""
        tables = (schema.runs, schema.current_runs, schema.queue_tasks, schema.timers)
        return sum([await self._transaction.count(table) for table in (*tables, schema.backlog)])

    async def storage_faults(self) -> AsyncIterator[str]:
        for table in declared_tables():
            faults = await self._transaction.storage_faults(table)
            if fault := next((each for each in faults if each != _FALSE_ALARM), None):
                yield f"{table.name}: {fault}"

    async def range_ids(self) -> dict[int, int]:
        return dict(await self._transaction.query("SELECT shard_id, range_id FROM tt_shards"))

    async def namespace_ids(self) -> AsyncIterator[str]:
        async for page in self._transaction.scan(schema.namespaces, ["id", "name"]):
            for namespace_id, name in page:
                if not (isinstance(namespace_id, bytes) and name == DELETED_MARK + namespace_id):
                    yield _id_text(namespace_id)

    def runs(self) -> AsyncIterator[OwnedRow]:
        return self._owned(schema.runs, "shard_id")

    def pointers(self) -> AsyncIterator[OwnedRow]:
        return self._owned(schema.current_runs, "shard_id")

    def queue_tasks(self) -> AsyncIterator[OwnedRow]:
        return self._owned(schema.queue_tasks, "shard_id", "task_id", "queue", "data")

    def timers(self) -> AsyncIterator[OwnedRow]:
        return self._owned(schema.timers, "shard_id", "task_id", "fire_at_ns")

    def visibility_rows(self) -> AsyncIterator[OwnedRow]:
        # The plus keeps the scan on the primary key.
        return self._owned(schema.visibility, where=f"kind + 0 <> {TOMBSTONE}")

    async def backlog(self) -> AsyncIterator[tuple[Place, bytes]]:
        table = schema.backlog
        async for page in self._transaction.scan(table, ["data", *key_of(table)]):
            for data, *primary_key in page:
                yield Place(table, primary_key), data

    async def rows_without_run(self) -> AsyncIterator[tuple[str, int, str]]:
        """Yield a table's name, a shard ID and a run ID, once for each run that is missing."""
        for table in following_tables():
            alone = f"""NOT EXISTS (
                SELECT 1 FROM tt_runs r
                WHERE r.shard_id = {table.name}.shard_id AND r.run_id = {table.name}.run_id)"""
            async for shard_id, run_id in self._owners(table, alone):
                yield table.name, shard_id, run_id

    async def streams(self) -> AsyncIterator[tuple[int, str, str, bytes]]:
        """Yield the shard ID, UUID, namespace ID and workflow ID of each stored stream."""
        before, columns = None, ("shard_id", "stream_uid", "namespace_id", "workflow_id")
        async for page in self._transaction.scan(schema.stream_records, columns):
            for shard_id, stream_uid, namespace_id, workflow_id in page:
                if (shard_id, stream_uid) != before:
                    yield shard_id, _id_text(stream_uid), _id_text(namespace_id), workflow_id
                before = shard_id, stream_uid

    async def stream_extent(self, shard_id: int, stream_uid: str) -> tuple[int, int]:
        """Return the offsets at which a stream's stored records begin and end."""
        ((first, end),) = await self._transaction.query(_EXTENT, shard_id, uuid_bytes(stream_uid))
        return first, end

    async def task_queues(self) -> AsyncIterator[tuple[str, bytes]]:
        """Yield each task queue's namespace ID, and the ID that leads the keys of its backlog."""
        async for page in self._transaction.scan(schema.task_queues, key_of(schema.task_queues)):
            for namespace_id, name, task_type in page:
                with contextlib.suppress(*UNREADABLE):
                    yield _id_text(namespace_id), queue_id_of(namespace_id, name, task_type)

    async def key_of_run(self, shard_id: int, run_id: str) -> WorkflowKey | None:
        rows = await self._transaction.query(_OWNER_OF_RUN, shard_id, uuid_to_find(run_id))
        return _key(*rows[0]) if rows else None

    async def is_indexed(self, record: VisibilityRecord) -> bool:
        """Say whether searches by the record's attributes find it, and no others do."""
        (write,) = writes_for([record])
        stored = await self._transaction.query(_TERMS, write.run.run_id, write.run.namespace_id)
        return set(map(tuple, stored)) == set(write.terms)

    async def _owners(self, table: Table, where: str) -> AsyncIterator[tuple[int, str]]:
        """Yield the distinct values of the key's first two columns."""
        before = None
        async for page in self._transaction.scan(table, key_of(table)[:2], where):
            for row in page:
                if row != before:
                    yield row[0], _id_text(row[1])
                before = row

    async def _owned(
        self, table: Table, *columns: str, where: str = "true"
    ) -> AsyncIterator[OwnedRow]:
        key_at = len(_OWNER) + len(columns)
        async for page in self._transaction.scan(table, [*_OWNER, *columns, *key_of(table)], where):
            for row in page:
                place, values = Place(table, row[key_at:]), row[len(_OWNER) : key_at]
                yield OwnedRow(place, _key(*row[: len(_OWNER)]), _id_text(row[3]), values)


def _key(namespace_id: bytes, workflow_id: bytes, kind: int, run_id: bytes) -> WorkflowKey | None:
    with contextlib.suppress(InvalidRequest, *UNREADABLE):
        check_kind(kind)
        if len(namespace_id) == len(run_id) == 16 and isinstance(run_id, bytes):
            return WorkflowKey(uuid_text(namespace_id), workflow_id.decode(), kind_of(kind))
    return None


def _id_text(stored: object) -> str:
    return uuid_text(stored) if isinstance(stored, bytes) and len(stored) == 16 else repr(stored)
