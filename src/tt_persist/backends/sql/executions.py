"""The execution store on SQL. Its fenced writes are in each backend's `commits` module."""

from collections.abc import Callable
from functools import partial

from tt_persist.backends import rules
from tt_persist.backends.arguments import MAX_INT64, check_limit
from tt_persist.backends.codec import (
    check_uuid,
    id_bytes,
    id_to_find,
    kind_of,
    uuid_text,
    uuid_to_find,
    verified,
)
from tt_persist.backends.commit_rules import check_commit
from tt_persist.backends.refusals import Reason, error_for
from tt_persist.backends.sql.database import Database, clamp
from tt_persist.backends.sql.group_read import GroupRead
from tt_persist.errors import CorruptData, StoreUnavailable
from tt_persist.execution import (
    Commit,
    CurrentRun,
    EventBatch,
    Queue,
    QueueTask,
    RecordBatch,
    ShardLease,
    StoredRun,
    TimerKey,
    TimerTask,
    WorkflowKey,
)

_CURRENT_RUN = """
SELECT c.run_id, (SELECT is_open FROM tt_runs r WHERE r.shard_id = $1 AND r.run_id = c.run_id)
FROM tt_current_runs c
WHERE shard_id = $1 AND namespace_id = $2 AND kind = $3 AND workflow_id = $4"""

_LOAD_RUN = """
SELECT NULL, state, checksum, version, is_open, next_event_id FROM tt_runs
WHERE shard_id = $1 AND run_id = $5 AND namespace_id = $2 AND kind = $3 AND workflow_id = $4
UNION ALL
SELECT name, data, checksum, 0, false, 0 FROM tt_entries WHERE shard_id = $1 AND run_id = $5"""

_LIST_RUNS = """
SELECT run_id, namespace_id, kind, workflow_id FROM tt_runs
WHERE shard_id = $1 AND run_id > $2 ORDER BY run_id LIMIT $3"""

_LIST_POINTERS = """
SELECT run_id, namespace_id, kind, workflow_id FROM tt_current_runs
WHERE shard_id = $1 AND (namespace_id, kind, workflow_id) > ($2, $3, $4)
ORDER BY namespace_id, kind, workflow_id LIMIT $5"""

# The row with no data tells where the history should end, so a missing tail is noticed too.
# Neither database reads a value in order to tell its length. With `min` in place of `LIMIT 1`,
# Postgres may scan the rest of the history.
_READ_HISTORY_IN_ORDER = f"""
WITH page AS (
    SELECT min(next_event_id) AS lowest, max(next_event_id) AS highest FROM (
        SELECT next_event_id, sum(size) OVER (ORDER BY next_event_id {{}}) - size AS bytes_before
        FROM (
            SELECT next_event_id, length(data) AS size FROM tt_events
            WHERE shard_id = $1 AND run_id = $2 AND next_event_id > $3
            AND next_event_id <= coalesce(
                (SELECT next_event_id FROM tt_events
                 WHERE shard_id = $1 AND run_id = $2 AND next_event_id >= $4
                 ORDER BY next_event_id LIMIT 1),
                {MAX_INT64})) AS sized) AS summed
    WHERE bytes_before < $5)
SELECT first_event_id, next_event_id, data, checksum FROM tt_events
WHERE shard_id = $1 AND run_id = $2
AND next_event_id BETWEEN (SELECT lowest FROM page) AND (SELECT highest FROM page)
UNION ALL
SELECT 0, next_event_id, NULL, 0 FROM tt_runs WHERE shard_id = $1 AND run_id = $2"""
_READ_HISTORY = _READ_HISTORY_IN_ORDER.format("ASC")
_READ_HISTORY_FROM_THE_END = _READ_HISTORY_IN_ORDER.format("DESC")

# A batch holds at least one record, so no more rows are measured than records are wanted.
_READ_STREAM = """
SELECT from_offset, to_offset, data, checksum FROM tt_stream_records
WHERE shard_id = $1 AND stream_uid = $2 AND to_offset > $3 AND to_offset <= (
    SELECT max(to_offset) FROM (
        SELECT from_offset, to_offset, sum(size) OVER (ORDER BY to_offset) - size AS bytes_before
        FROM (
            SELECT from_offset, to_offset, length(data) AS size FROM tt_stream_records
            WHERE shard_id = $1 AND stream_uid = $2 AND to_offset > $3
            ORDER BY to_offset LIMIT $5) AS sized) AS summed
    WHERE from_offset < $4 AND bytes_before < $6)
ORDER BY to_offset"""

_READ_TASKS = """
SELECT task_id, run_id, data, namespace_id, kind, workflow_id FROM tt_queue_tasks
WHERE shard_id = $1 AND queue = $2 AND task_id > $3 AND task_id <= (
    SELECT max(task_id) FROM (
        SELECT task_id, sum(size) OVER (ORDER BY task_id) - size AS bytes_before FROM (
            SELECT task_id, length(data) AS size FROM tt_queue_tasks
            WHERE shard_id = $1 AND queue = $2 AND task_id > $3
            ORDER BY task_id LIMIT $4) AS sized) AS summed
    WHERE bytes_before < $5)
ORDER BY task_id"""

_READ_TIMERS = """
SELECT fire_at_ns, task_id, run_id, namespace_id, kind, workflow_id FROM tt_timers
WHERE shard_id = $1 AND (fire_at_ns, task_id) > ($2, $3) ORDER BY fire_at_ns, task_id LIMIT $4"""


class SqlExecutionStore:
    """An `ExecutionStore` on SQLite or Postgres, in which each read is one statement.

    Concurrent calls that take shards, confirm leases or read queues share their round trips.
    """

    def __init__(self, db: Database, shard_count: int, on_commit: Callable[[], None]) -> None:
        self._db = db
        self._shard_count = shard_count
        self._on_commit = on_commit
        self._successors = GroupRead(partial(db.dialect.read_successors, db))
        self._task_pages = GroupRead(partial(db.dialect.query_each, db, _READ_TASKS))
        self._timer_pages = GroupRead(partial(db.dialect.query_each, db, _READ_TIMERS))

    @property
    def shard_count(self) -> int:
        return self._shard_count

    async def take_shard(self, shard_id: int, owner: str) -> ShardLease:
        rules.check_shard(shard_id, self._shard_count)
        item = (shard_id, id_bytes(owner), self._shard_count)
        range_id = await self._db.write(self._db.dialect.take_shards, item, key=shard_id)
        if range_id is None:
            raise StoreUnavailable(
                f"the database no longer has {self._shard_count} shards: if it has been "
                "resharded, restart this server; if not, run `tt-persist db check`"
            )
        return ShardLease(shard_id, range_id, owner)

    async def confirm_lease(self, lease: ShardLease) -> None:
        rules.check_lease(lease, self._shard_count)
        if (successor := await self._successors.read(lease.shard_id, lease.range_id)) is not None:
            raise rules.shard_lost(lease.shard_id, successor.decode())

    async def commit(self, commit: Commit) -> None:
        size_bytes = check_commit(commit, self._shard_count)
        # A shard keeps to one lane: batches that overlapped on it could starve a take-over.
        lane = commit.lease.shard_id & 1
        db = self._db
        if refusal := await db.write(db.dialect.commit, commit, size_bytes, commit.key, lane):
            if refusal.reason is Reason.LEASE:
                raise await self._lost(commit.lease)
            raise error_for(commit, refusal)
        self._on_commit()

    async def current_run(self, shard_id: int, key: WorkflowKey) -> CurrentRun | None:
        rules.check_key_to_find(key)
        rules.check_shard(shard_id, self._shard_count)
        rows = await self._db.query(_CURRENT_RUN, shard_id, *_key_to_find(key))
        return CurrentRun(uuid_text(rows[0][0]), bool(rows[0][1])) if rows else None

    async def load_run(self, shard_id: int, key: WorkflowKey, run_id: str) -> StoredRun | None:
        rules.check_key_to_find(key)
        rules.check_shard(shard_id, self._shard_count)
        rows = await self._db.query(_LOAD_RUN, shard_id, *_key_to_find(key), uuid_to_find(run_id))
        head = next((row for row in rows if row[0] is None), None)
        if head is None:
            return None
        _, state, state_checksum, version, is_open, next_event_id = head
        verified(state, state_checksum, f"the state of run {run_id}")
        what = f"an entry of run {run_id}"
        entries = sorted((r[0], verified(r[1], r[2], what)) for r in rows if r is not head)
        return StoredRun(key, run_id, version, bool(is_open), next_event_id, state, dict(entries))

    async def list_runs(
        self, shard_id: int, after_run_id: str | None, limit: int
    ) -> list[tuple[WorkflowKey, str]]:
        rules.check_shard(shard_id, self._shard_count)
        check_limit(limit)
        if after_run_id is not None:
            check_uuid(after_run_id)
        after = uuid_to_find(after_run_id or "")
        rows = await self._db.query(_LIST_RUNS, shard_id, after, limit)
        return [(_key(*key), uuid_text(run_id)) for run_id, *key in rows]

    async def list_pointers(
        self, shard_id: int, after: WorkflowKey | None, limit: int
    ) -> list[tuple[WorkflowKey, str]]:
        rules.check_shard(shard_id, self._shard_count)
        check_limit(limit)
        rules.check_key_bound(after)
        bound = (b"", 0, b"") if after is None else _key_to_find(after)
        rows = await self._db.query(_LIST_POINTERS, shard_id, *bound, limit)
        return [(_key(*key), uuid_text(run_id)) for run_id, *key in rows]

    async def read_history(
        self,
        shard_id: int,
        run_id: str,
        first_event_id: int,
        next_event_id: int,
        max_bytes: int | None = None,
        from_the_end: bool = False,
    ) -> list[EventBatch]:
        rules.check_history_read(run_id, first_event_id, next_event_id, max_bytes, from_the_end)
        rules.check_shard(shard_id, self._shard_count)
        start, stop = max(clamp(first_event_id), 1), clamp(next_event_id)
        if start >= stop:
            return []
        query = _READ_HISTORY_FROM_THE_END if from_the_end else _READ_HISTORY
        byte_limit = _byte_limit(max_bytes)
        rows = await self._db.query(query, shard_id, uuid_to_find(run_id), start, stop, byte_limit)
        what = f"the history of run {run_id}"
        batches = sorted(
            EventBatch(first, end, verified(data, stored_checksum, what))
            for first, end, data, stored_checksum in rows
            if data is not None
        )
        if sum(len(batch.data) for batch in batches) >= byte_limit:
            # The rest of the range was not asked for, so it is not missing.
            if from_the_end:
                start = batches[0].first_event_id
            else:
                stop = batches[-1].next_event_id
        reached = min(start, batches[0].first_event_id) if batches else start
        for batch in batches:
            if batch.first_event_id != reached:
                raise CorruptData(f"{what} has a gap at event {reached}")
            reached = batch.next_event_id
        if any(row[2] is None and reached < min(stop, row[1]) for row in rows):
            raise CorruptData(f"{what} has a gap at event {reached}")
        return batches

    async def read_stream(
        self, shard_id: int, stream_uid: str, from_offset: int, to_offset: int, max_bytes: int
    ) -> list[RecordBatch]:
        rules.check_stream_read(stream_uid, from_offset, to_offset, max_bytes)
        rules.check_shard(shard_id, self._shard_count)
        start, stop = max(clamp(from_offset), 0), clamp(to_offset)
        if start >= stop:
            return []
        bounds = (start, stop, stop - start, clamp(max_bytes))
        rows = await self._db.query(_READ_STREAM, shard_id, uuid_to_find(stream_uid), *bounds)
        what = f"stream {stream_uid}"
        batches = [RecordBatch(row[0], row[1], verified(row[2], row[3], what)) for row in rows]
        return rules.without_gaps(batches, what)

    async def read_tasks(
        self,
        shard_id: int,
        queue: Queue,
        after_task_id: int,
        limit: int,
        max_bytes: int | None = None,
    ) -> list[QueueTask]:
        rules.check_tasks_read(queue, after_task_id, max_bytes)
        rules.check_shard(shard_id, self._shard_count)
        check_limit(limit)
        bounds = (clamp(after_task_id), limit, _byte_limit(max_bytes))
        rows = await self._task_pages.read(shard_id, int(queue), *bounds)
        return sorted(
            QueueTask(queue, task_id, _key(*key), uuid_text(run_id), data)
            for task_id, run_id, data, *key in rows
        )

    async def acknowledge_tasks(
        self, lease: ShardLease, queue: Queue, through_task_id: int
    ) -> None:
        rules.check_lease(lease, self._shard_count)
        rules.check_acknowledgement(queue, through_task_id)
        item = (lease.shard_id, lease.range_id, int(queue), through_task_id)
        if await self._db.write(self._db.dialect.acknowledge_tasks, item):
            raise await self._lost(lease)

    async def read_timers(
        self, shard_id: int, after: TimerKey | None, limit: int
    ) -> list[TimerTask]:
        rules.check_timer_bound(after)
        rules.check_shard(shard_id, self._shard_count)
        check_limit(limit)
        bound = (clamp(after.fire_at_ns), clamp(after.task_id)) if after else (-MAX_INT64, 0)
        rows = await self._timer_pages.read(shard_id, *bound, limit)
        return sorted(
            TimerTask(fire_at_ns, task_id, _key(*key), uuid_text(run_id))
            for fire_at_ns, task_id, run_id, *key in rows
        )

    async def _lost(self, lease: ShardLease) -> Exception:
        successor = await self._successors.read(lease.shard_id, lease.range_id)
        return rules.shard_lost(lease.shard_id, (successor or b"").decode())


def _key_to_find(key: WorkflowKey) -> tuple[bytes, int, bytes]:
    return uuid_to_find(key.namespace_id), key.kind, id_to_find(key.workflow_id)


def _key(namespace_id: bytes, kind: int, workflow_id: bytes) -> WorkflowKey:
    return WorkflowKey(uuid_text(namespace_id), workflow_id.decode(), kind_of(kind))


def _byte_limit(max_bytes: int | None) -> int:
    """Return a read's limit in bytes. It is at least 1, since the first row is always returned."""
    return MAX_INT64 if max_bytes is None else max(clamp(max_bytes), 1)
