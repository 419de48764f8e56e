"""After a copy no work can be left behind in the source, and a backup stays as it was."""

import asyncio

import asyncpg
import pytest
from sqlalchemy.exc import DBAPIError

from tests.operations.support import reports, rows_by_table
from tests.operations.test_commands import db
from tests.operations.test_copy import WAITING_FOR_LOCKS
from tests.outbox.support import Application
from tests.rpc.waiting import eventually
from tt_persist import open_stores, snapshot
from tt_persist.backends.maintenance import copying
from tt_persist.backends.maintenance.copying import back_up, copy
from tt_persist.backends.sqlite.transaction import SqliteTransaction
from tt_persist.errors import CannotOpen, StoreError, StoreUnavailable

MOVED = "has moved this database"


@pytest.fixture
def target(tmp_path):
    return f"sqlite:///{tmp_path}/target.db"


async def test_a_moved_database_refuses_writers_until_it_is_reopened(specimen_url, target):
    before = await snapshot(specimen_url)
    assert "now refuses writes" in (await db("copy", specimen_url, target)).stdout
    for serving in (True, False):
        with pytest.raises(CannotOpen, match=MOVED):
            async with open_stores(specimen_url, serving=serving):
                pass
    with pytest.raises(DBAPIError, match=MOVED):
        await Application(specimen_url).start("late")
    async with open_stores(specimen_url, create=False) as stores:
        with pytest.raises(StoreError):
            await stores.executions.take_shard(1, "a")
    assert await snapshot(specimen_url) == before == await snapshot(target)
    assert await reports(specimen_url) == []
    await copy(specimen_url, f"{target}2")

    assert "again" in (await db("reopen", "--db", specimen_url)).stdout
    assert "already" in (await db("reopen", "--db", specimen_url)).stdout
    for url in (specimen_url, target):
        await Application(url).start("late")
        async with open_stores(url, serving=True) as stores:
            await stores.executions.take_shard(1, "a")


@pytest.mark.parametrize("sql_url", ["postgres"], indirect=True)
async def test_a_request_that_waited_for_the_copy_is_refused(specimen_url, target, monkeypatch):
    app, first_to_differ, requests = Application(specimen_url), copying._first_to_differ, []

    async def request_meanwhile(transaction, *arguments):
        if transaction.label.startswith("postgres"):
            request = app.outbox.start_workflow(connection, "Any", id="late", task_queue="q")
            requests.append(asyncio.create_task(request))
            await eventually(lambda: observer.fetchval(WAITING_FOR_LOCKS))
        return await first_to_differ(transaction, *arguments)

    monkeypatch.setattr(copying, "_first_to_differ", request_meanwhile)
    async with app.asyncpg() as connection, app.asyncpg() as observer:
        await copy(specimen_url, target)
        with pytest.raises(asyncpg.RaiseError, match=MOVED):
            await requests[0]


async def test_a_copy_that_cannot_commit_leaves_the_source_usable(
    specimen_url, target, monkeypatch
):
    query = SqliteTransaction.query

    async def fail_to_commit(self, sql, *arguments):
        if sql == "COMMIT" and self.label.endswith("target.db"):
            raise StoreUnavailable("the disk is full")
        return await query(self, sql, *arguments)

    monkeypatch.setattr(SqliteTransaction, "query", fail_to_commit)
    with pytest.raises(StoreUnavailable, match="the disk is full"):
        await copy(specimen_url, target)
    await Application(specimen_url).start("late")


async def test_a_restore_leaves_the_backup_as_it_was(specimen_file_url, tmp_path, target):
    await back_up(specimen_file_url, path := tmp_path / "backup.db")
    before = path.read_bytes()
    for url in (target, f"{target}2"):
        assert "refuses writes" not in (await db("copy", f"sqlite:///{path}", url)).stdout
        assert rows_by_table(url) == rows_by_table(specimen_file_url)
    assert path.read_bytes() == before
    await Application(specimen_file_url).start("late")
