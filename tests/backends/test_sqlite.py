"""The care of a SQLite file."""

import asyncio
import contextlib
import re
import sqlite3
from pathlib import Path

import pytest

from tt_persist.backends.opening import open_stores
from tt_persist.backends.sqlite import connections, database
from tt_persist.errors import StoreUnavailable
from tt_persist.execution import Commit, Queue, RunDelete, RunWrite, TimerKey
from tt_persist.tasks import TaskQueueKey, TaskType
from tt_persist.testing.contract.samples import (
    KEY,
    NAMESPACE_ID,
    RUN_A,
    RUN_B,
    key_in,
    start,
    together,
    uuid_of,
    with_everything,
)

MEGABYTE = 1 << 20


@pytest.fixture
async def stores(sqlite_url, monkeypatch):
    monkeypatch.setattr(database, "_TIDY_DELAY_SECONDS", 0.01)
    async with open_stores(sqlite_url) as stores:
        yield stores


@pytest.fixture
def path(sqlite_url):
    return Path(sqlite_url.removeprefix("sqlite:///"))


def on_writer(stores, function):
    return stores.executions._db._writer.call(function)


def big_run(lease, run_id, size_bytes):
    return Commit(lease, KEY, [RunWrite(run_id, 1, False, 1, bytes(size_bytes))])


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def test_commits_are_synced(stores):
    def settings(connection):
        names = ("journal_mode", "synchronous")
        return [connection.execute(f"PRAGMA {name}").fetchone()[0] for name in names]

    assert await on_writer(stores, settings) == ["wal", 2]


async def test_space_comes_back_after_a_delete(stores, path):
    lease = await stores.executions.take_shard(1, "a")
    await stores.executions.commit(big_run(lease, RUN_A, 20 * MEGABYTE))
    assert path.stat().st_size > 20 * MEGABYTE
    await stores.executions.commit(Commit(lease, KEY, delete=RunDelete(RUN_A, 1)))
    await until(lambda: path.stat().st_size < 2 * MEGABYTE)


async def test_a_log_that_a_reader_let_grow_is_cut(stores, path, monkeypatch):
    monkeypatch.setattr(connections, "MAX_WAL_BYTES", MEGABYTE)
    lease, log = await stores.executions.take_shard(1, "a"), Path(f"{path}-wal")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM tt_shards")
        await stores.executions.commit(big_run(lease, RUN_A, 3 * MEGABYTE))
        assert log.stat().st_size > 3 * MEGABYTE
    await stores.executions.take_shard(1, "a")
    await until(lambda: log.stat().st_size < MEGABYTE)


@contextlib.asynccontextmanager
async def full_database(stores):
    await on_writer(stores, lambda connection: connection.executescript("PRAGMA max_page_count=1"))
    yield
    await on_writer(stores, lambda c: c.executescript("PRAGMA max_page_count = 1000000"))


@contextlib.asynccontextmanager
async def full_file_system(stores):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MEGABYTE // 2, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("shortage", [full_database, full_file_system])
async def test_a_full_disk_fails_writes_until_there_is_room(stores, shortage):
    store = stores.executions
    lease = await store.take_shard(1, "a")
    await store.commit(start(lease))
    async with shortage(stores):
        with pytest.raises(StoreUnavailable, match="disk"):
            await store.commit(big_run(lease, RUN_B, MEGABYTE))
        assert await store.list_runs(1, None, 9) == [(KEY, RUN_A)]
    await store.commit(big_run(lease, RUN_B, MEGABYTE))
    assert len(await store.list_runs(1, None, 9)) == 2


async def traced(stores, *writes):
    statements = []
    await on_writer(stores, lambda connection: connection.set_trace_callback(statements.append))
    assert await together(*writes) == [None] * len(writes)
    await on_writer(stores, lambda connection: connection.set_trace_callback(None))
    return [sql for sql in statements if not sql.startswith("PRAGMA")]


async def test_statements_do_not_grow_with_the_batch(stores):
    lease = await stores.executions.take_shard(1, "a")
    commits = [with_everything(start(lease, uuid_of(n), key_in(1, n)), n) for n in range(101)]
    lone = await traced(stores, stores.executions.commit(commits[0]))
    assert len(await traced(stores, *map(stores.executions.commit, commits[1:]))) == len(lone) < 10


async def test_no_write_scans_a_table(stores, path):
    store = stores.executions
    lease = await store.take_shard(1, "a")
    key = TaskQueueKey(NAMESPACE_ID, "orders", TaskType.ACTIVITY)
    queue_lease = (await stores.tasks.take_queue(key, "a")).lease
    removal = RunWrite(RUN_A, 2, False, 3, b"", entries=[(b"entry", None)])
    statements = await traced(
        stores,
        store.commit(with_everything(start(lease), 1)),
        store.commit(Commit(lease, KEY, [removal], spent_timers=[TimerKey(1, 1)])),
        store.commit(Commit(lease, KEY, delete=RunDelete(RUN_A, 2))),
        store.acknowledge_tasks(lease, Queue.TRANSFER, 1),
        stores.tasks.acknowledge(queue_lease, 0, 1),
        stores.tasks.delete_queue(queue_lease),
    )
    with contextlib.closing(sqlite3.connect(path)) as connection:
        steps = [
            s[3] for sql in statements for s in connection.execute(f"EXPLAIN QUERY PLAN {sql}")
        ]
    assert len(steps) > 30
    assert not [s for s in steps if re.match(r"SCAN (tt_(?!cluster)|[abcorst]\b)", s)]
    assert not [s for s in steps if s.endswith("(shard_id=?)") and not s.startswith("SEARCH s ")]


async def test_an_application_keeps_its_own_adapters(stores):
    """`sqlite3` has one table of adapters for the whole process, and one adapter for a type."""
    assert (bytes, sqlite3.PrepareProtocol) not in sqlite3.adapters
