"""The conditions of SQLite's WAL-reset bug do not arise, and the log stays short."""

import asyncio
import contextlib
import sqlite3
from pathlib import Path

import pytest

from tests.backends.test_sqlite import MEGABYTE, big_run, on_writer, until
from tt_persist.backends.opening import open_stores
from tt_persist.backends.sqlite import checkpoints, connections, database
from tt_persist.testing.contract.samples import RUN_A, uuid_of


@pytest.fixture(autouse=True)
def tidying_often(monkeypatch):
    monkeypatch.setattr(database, "_TIDY_DELAY_SECONDS", 0.01)


@pytest.fixture
def path(sqlite_url):
    return Path(sqlite_url.removeprefix("sqlite:///"))


@pytest.fixture
def application(path):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("CREATE TABLE orders (item BLOB)")
        yield connection


def restarts(path):
    """The checkpoint sequence number and the salts in the log's header."""
    with Path(f"{path}-wal").open("rb") as log:
        return log.read(24)[12:]


async def test_an_applications_checkpoints_never_let_the_log_restart(sqlite_url, path, application):
    async with open_stores(sqlite_url, serving=True) as stores:
        await stores.executions.take_shard(1, "a")
        before = restarts(path)
        for _ in range(3):
            application.execute("INSERT INTO orders VALUES (zeroblob(5000000))")
            application.execute("PRAGMA wal_checkpoint(PASSIVE)")
            await stores.executions.take_shard(1, "a")
        assert restarts(path) == before


@pytest.mark.parametrize("serving", [True, False])
async def test_no_checkpoint_is_made_while_another_connection_writes(
    sqlite_url, path, application, monkeypatch, serving
):
    monkeypatch.setattr(connections, "MAX_WAL_BYTES", MEGABYTE)
    monkeypatch.setattr(database, "_TIDY_DELAY_SECONDS", 0.3)
    async with open_stores(sqlite_url, serving=serving) as stores:
        lease = await stores.executions.take_shard(1, "a")
        await stores.executions.commit(big_run(lease, RUN_A, 3 * MEGABYTE))
        application.execute("BEGIN IMMEDIATE")
        before = path.stat().st_size
        await asyncio.sleep(0.4)
        await on_writer(stores, lambda _: None)
        assert path.stat().st_size == before
        application.execute("COMMIT")
        await stores.executions.take_shard(1, "a")
        await until(lambda: Path(f"{path}-wal").stat().st_size < MEGABYTE)
        assert path.stat().st_size > 3 * MEGABYTE


async def test_a_server_keeps_the_log_short_whoever_writes(
    sqlite_url, path, application, monkeypatch
):
    log = Path(f"{path}-wal")
    async with open_stores(sqlite_url, serving=True) as stores:
        lease = await stores.executions.take_shard(1, "a")
        for number in range(20):
            await stores.executions.commit(big_run(lease, uuid_of(number), 2 * MEGABYTE))
            assert log.stat().st_size < 20 * MEGABYTE
        monkeypatch.setattr(connections, "MAX_WAL_BYTES", 24 * MEGABYTE)
        await asyncio.sleep(0.1)
        application.execute("INSERT INTO orders VALUES (zeroblob(30000000))")
        await until(lambda: log.stat().st_size < MEGABYTE)
    assert application.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_a_server_outwaits_the_checkpoint_that_follows_an_applications_commit(
    sqlite_url, path, application, monkeypatch
):
    """A busy application is in one whenever the write lock is free."""
    copy_log, under_way = checkpoints._copy_log, [(1, -1, -1)] * 5
    monkeypatch.setattr(checkpoints, "_PATIENCE_SECONDS", 5.0)
    monkeypatch.setattr(
        checkpoints, "_copy_log", lambda copier: under_way.pop() if under_way else copy_log(copier)
    )
    async with open_stores(sqlite_url, serving=True) as stores:
        application.execute("INSERT INTO orders VALUES (zeroblob(20000000))")
        await stores.executions.take_shard(1, "a")
        assert path.stat().st_size > 19 * MEGABYTE
