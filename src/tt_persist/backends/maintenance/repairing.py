"""The writes of `tt-persist db check --repair`."""

from tt_persist.backends import schema
from tt_persist.backends.codec import uuid_bytes
from tt_persist.backends.maintenance.auditing import Place
from tt_persist.backends.maintenance.resharding import Numbering, following_tables, placed_tables
from tt_persist.backends.sql.commit_rows import key_columns
from tt_persist.backends.sql.database import Row
from tt_persist.backends.sql.transaction import Transaction, equalities, key_of
from tt_persist.backends.sql.visibility.rows import RunRow, TermRow, writes_for
from tt_persist.execution import Queue, TimerKey, WorkflowKey, shard_of
from tt_persist.visibility import VisibilityRecord

_KEY = ("shard_id", "namespace_id", "kind", "workflow_id")
_OWNER = (*_KEY, "run_id")


class Repairer:
    """Writes rows in the repair's transaction. No server runs meanwhile, so it needs no lease."""

    def __init__(self, transaction: Transaction, shard_count: int, numbering: Numbering) -> None:
        self._transaction = transaction
        self._shard_count = shard_count
        self._numbering = numbering

    async def renew_leases(self) -> None:
        """Give every shard a new range ID. This must follow the last `add_task`."""
        await self._numbering.finish(self._shard_count)

    async def reset_clock(self) -> None:
        """Remove the record of workflow time, which then follows its clock as in a new database."""
        await self._transaction.query("DELETE FROM tt_clock")

    async def set_current_run(self, key: WorkflowKey, run_id: str) -> None:
        owner = self._owner(key, run_id)
        await self.remove(Place(schema.current_runs, owner[:-1]))
        await self._transaction.insert(schema.current_runs, _OWNER, [owner])

    async def set_open(self, key: WorkflowKey, run_id: str, is_open: bool) -> None:
        update = f"UPDATE tt_runs SET is_open = $1 WHERE {equalities(_OWNER, 1)}"
        await self._transaction.query(update, is_open, *self._owner(key, run_id))

    async def add_timer(self, key: WorkflowKey, run_id: str, timer: TimerKey) -> None:
        owner = self._owner(key, run_id)
        timer_key = (timer.fire_at_ns, timer.task_id)
        await self.remove(Place(schema.timers, (owner[0], *timer_key)))
        columns = (*_OWNER, "fire_at_ns", "task_id")
        await self._transaction.insert(schema.timers, columns, [(*owner, *timer_key)])

    async def add_task(self, key: WorkflowKey, run_id: str, data: bytes) -> None:
        row = (*self._owner(key, run_id), int(Queue.TRANSFER), self._numbering.take(), data)
        columns = (*_OWNER, "queue", "task_id", "data")
        await self._transaction.insert(schema.queue_tasks, columns, [row])

    async def write_visibility(self, record: VisibilityRecord) -> None:
        """Replace the run's visibility record, whatever version the stored one claims to have."""
        (write,) = writes_for([record])
        await self.remove_visibility(write.run.run_id)
        await self._transaction.insert(schema.visibility, RunRow._fields, [write.run])
        await self._transaction.insert(schema.visibility_terms, TermRow._fields, write.terms)

    async def remove_visibility(self, stored_run_id: bytes) -> None:
        for table in (schema.visibility, schema.visibility_terms):
            delete = f"DELETE FROM {table.name} WHERE run_id = $1"
            await self._transaction.query(delete, stored_run_id)

    async def remove(self, place: Place) -> None:
        delete = f"DELETE FROM {place.table.name} WHERE {equalities(key_of(place.table))}"
        await self._transaction.query(delete, *place.primary_key)

    async def discard(self, shard_id: int, uuid: str) -> None:
        """Remove every row of the run, or the stream, that has this UUID."""
        for table in (*placed_tables(), *following_tables()):
            column = "stream_uid" if table is schema.stream_records else "run_id"
            delete = f"DELETE FROM {table.name} WHERE shard_id = $1 AND {column} = $2"
            await self._transaction.query(delete, shard_id, uuid_bytes(uuid))
        await self.remove_visibility(uuid_bytes(uuid))

    def _owner(self, key: WorkflowKey, run_id: str) -> Row:
        shard_id = shard_of(key.namespace_id, key.workflow_id, self._shard_count)
        return (shard_id, *key_columns(key), uuid_bytes(run_id))
