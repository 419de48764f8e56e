"""Copies and backups are whole or absent."""

import asyncio
import contextlib
import itertools
import resource
import sqlite3
import stat
from pathlib import Path

import pytest

from tests.backends.raw import run_raw
from tests.backends.test_postgres import cluster, pooler_url  # noqa: F401
from tests.operations.support import kill_during, reports, rows_by_table
from tests.operations.workload import QUEUE, Flow, working
from tests.outbox.support import Application
from tests.rpc.waiting import eventually
from tt_persist import Server, open_stores, snapshot
from tt_persist._server.operations.resharding import reshard
from tt_persist.backends import schema
from tt_persist.backends.maintenance.copying import back_up, copy, reopen
from tt_persist.backends.maintenance.opening import parse_sql_url, reading
from tt_persist.backends.migrations.running import upgrade_schema
from tt_persist.backends.opening import upgrade, with_schema_lock
from tt_persist.backends.sql import transaction
from tt_persist.backends.sqlite.transaction import SqliteTransaction
from tt_persist.errors import CannotOpen, CorruptData, StoreUnavailable, VersionConflict
from tt_persist.hosts import Host
from tt_persist.testing.contract.samples import outcome_of
from tt_persist.testing.postgres import free_port

WAITING_FOR_LOCKS = "SELECT count(*) FROM pg_locks WHERE NOT granted"
NEW_REQUEST = (
    "INSERT INTO tt_outbox (target, request) SELECT target, request FROM tt_outbox LIMIT 1"
)


async def test_every_row_survives_a_round_trip(
    specimen_file_url, postgres_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(transaction, "PAGE_ROWS", 7)
    await copy(specimen_file_url, postgres_url)
    await copy(postgres_url, returned := f"sqlite:///{tmp_path}/returned.db")
    assert rows_by_table(returned) == rows_by_table(specimen_file_url)

    highest = max(row["id"] for row in (await snapshot(returned))["outbox"])
    await reopen(postgres_url)
    for url in (postgres_url, returned):
        run_raw(url, NEW_REQUEST)
        assert max(row["id"] for row in (await snapshot(url))["outbox"]) == highest + 1


async def test_a_page_of_large_rows_is_short(specimen_url, monkeypatch):
    monkeypatch.setattr(transaction, "PAGE_BYTES", 1000)
    async with reading(parse_sql_url(specimen_url)) as source:
        pages = [page async for page in source.scan(schema.events, ["data"])]
        assert sum(map(len, pages)) == await source.count(schema.events)
    assert max(sum(len(data) for (data,) in page[:-1]) for page in pages) < 1000


async def test_a_target_that_holds_data_is_refused(specimen_file_url, sql_url):
    async with open_stores(sql_url):
        pass
    with pytest.raises(CannotOpen, match="it holds data"):
        await copy(specimen_file_url, sql_url)
    with pytest.raises(CannotOpen, match="the same database"):
        await copy(sql_url, sql_url)


async def test_a_database_that_is_served_is_not_copied_resharded_or_repaired(sql_url, tmp_path):
    target = tmp_path / "target.db"
    async with Server(sql_url):
        for attempt in (
            copy(sql_url, f"sqlite:///{target}"),
            reshard(sql_url, 2),
            reports(sql_url, repair=True),
        ):
            with pytest.raises(CannotOpen, match="it is being served"):
                await attempt
    assert not target.exists()
    await reshard(sql_url, 2)


@pytest.mark.parametrize("role", ["frontend", "worker", "history"])
async def test_a_server_that_joins_no_roster_is_noticed_too(postgres_url, tmp_path, role):
    static = {}
    if role == "history":
        port = free_port()
        hosts = [Host(each, f"127.0.0.1:{port}") for each in ("history", "matching")]
        static = {"history_port": port, "static_hosts": hosts}
    server = Server(postgres_url, roles=[role], **static)
    target = f"sqlite:///{tmp_path}/target.db"
    async with server:
        for attempt in (
            lambda: copy(postgres_url, target),
            lambda: reshard(postgres_url, 2),
            lambda: reports(postgres_url, repair=True),
        ):
            with pytest.raises(CannotOpen, match="it is being served"):
                await attempt()
    await copy(postgres_url, target)


async def test_a_server_stays_noticed_and_a_killed_one_is_forgotten(postgres_url):
    async with open_stores(postgres_url, serving=True) as stores:
        run_raw(postgres_url, "UPDATE tt_hosts SET expires_at_ns = 1")

        async def is_refused():
            return isinstance(await outcome_of(reports(postgres_url, repair=True)), CannotOpen)

        await eventually(is_refused)
        assert not (await stores.hosts.heartbeat([], 1)).hosts
    run_raw(postgres_url, "INSERT INTO tt_hosts VALUES (1, 'a tt-persist server', 'killed')")
    assert not await is_refused()


async def test_a_database_that_a_program_has_open_is_not_copied(sql_url, tmp_path):
    target = f"sqlite:///{tmp_path}/target.db"
    async with open_stores(sql_url):
        with pytest.raises(CannotOpen, match="it is in use"):
            await copy(sql_url, target)
    await copy(sql_url, target)


async def test_an_application_that_connects_during_a_copy_undoes_it(specimen_file_url, tmp_path):
    with contextlib.ExitStack() as stack:

        def begin_meanwhile(stage, done, total):
            if (stage, done) == ("Verifying", 0):
                application = sqlite3.connect(specimen_file_url.removeprefix("sqlite:///"))
                stack.enter_context(contextlib.closing(application)).execute(NEW_REQUEST)

        with pytest.raises(CannotOpen, match="it is in use"):
            await copy(specimen_file_url, target := f"sqlite:///{tmp_path}/t.db", begin_meanwhile)
    assert not rows_by_table(target)["tt_runs"]


@pytest.mark.parametrize("sql_url", ["postgres"], indirect=True)
async def test_a_copy_waits_for_a_request_that_is_yet_to_commit(specimen_url, tmp_path):
    app, target = Application(specimen_url), f"sqlite:///{tmp_path}/target.db"
    async with app.asyncpg() as connection, app.asyncpg() as observer, connection.transaction():
        await app.outbox.start_workflow(connection, "Any", id="late", task_queue=QUEUE)
        copying = asyncio.create_task(copy(specimen_url, target))

        async def waits_or_is_done():
            return copying.done() or await observer.fetchval(WAITING_FOR_LOCKS)

        await eventually(waits_or_is_done)
    await copying
    assert (await snapshot(target))["outbox"] == (await snapshot(specimen_url))["outbox"]


async def test_a_write_to_the_source_undoes_the_copy(specimen_url, tmp_path):
    def write_meanwhile(stage, done, total):
        if (stage, done) == ("Verifying", 0):
            run_raw(specimen_url, NEW_REQUEST)

    target = f"sqlite:///{tmp_path}/target.db"
    with pytest.raises(VersionConflict, match="tt_outbox changed"):
        await copy(specimen_url, target, write_meanwhile)
    with pytest.raises(CannotOpen, match="holds nothing"):
        await reports(target)


async def test_a_target_that_alters_a_row_fails_verification(specimen_file_url, sqlite_url):
    alter = "UPDATE tt_timers SET kind = kind + 1 WHERE run_id = new.run_id"
    run_raw(sqlite_url, f"CREATE TRIGGER alters AFTER INSERT ON tt_timers BEGIN {alter}; END")
    with pytest.raises(CorruptData, match="tt_timers read back differently"):
        await copy(specimen_file_url, sqlite_url)
    assert not rows_by_table(sqlite_url)["tt_runs"]


async def test_a_killed_copy_to_sqlite_leaves_nothing_and_can_be_repeated(
    specimen_file_url, sqlite_url
):
    before = rows_by_table(specimen_file_url)
    await kill_during("copy", specimen_file_url, sqlite_url)
    with pytest.raises(CannotOpen, match="holds nothing"):
        await reports(sqlite_url)
    await copy(specimen_file_url, sqlite_url)
    assert rows_by_table(sqlite_url) == rows_by_table(specimen_file_url) == before


async def test_a_backup_of_a_busy_database_is_of_one_moment(sql_url, tmp_path, monkeypatch):
    numbers, scan = itertools.count(), transaction.Transaction.scan

    async def work():
        await client.execute_workflow(Flow.run, "done", id=f"w{next(numbers)}", task_queue=QUEUE)

    async def scan_after_a_write(self, table, *arguments):
        if "partial" not in self.label:
            await work()
        async for page in scan(self, table, *arguments):
            yield page

    async with Server(sql_url) as server, working(server) as client:
        await work()
        with monkeypatch.context() as patch:
            patch.setattr(transaction.Transaction, "scan", scan_after_a_write)
            await back_up(sql_url, path := tmp_path / "backup.db")
    assert next(numbers) > 10
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert await reports(f"sqlite:///{path}") == []
    async with Server(f"sqlite:///{path}") as server, working(server) as client:
        assert await client.get_workflow_handle("w0").result() == "done"
    assert len((await snapshot(f"sqlite:///{path}"))["runs"]) == 1


async def test_a_backup_replaces_nothing_and_an_interrupted_one_leaves_nothing(
    specimen_file_url, tmp_path
):
    (directory := tmp_path / "backups").mkdir()
    backup = asyncio.create_task(
        back_up(specimen_file_url, directory / "new.db", lambda *_: backup.cancel())
    )
    await asyncio.wait([backup])
    assert backup.cancelled() and not list(directory.iterdir())

    (directory / "old.db").write_text("precious")
    with pytest.raises(CannotOpen, match="exists already"):
        await back_up(specimen_file_url, directory / "old.db")
    assert (directory / "old.db").read_text() == "precious"


async def test_a_disk_that_fills_after_the_commit_leaves_no_backup(
    specimen_file_url, tmp_path, monkeypatch
):
    """The rows are then in the log, and there is no room for them in the file."""
    limits, query = resource.getrlimit(resource.RLIMIT_FSIZE), SqliteTransaction.query

    async def fill_at_commit(self, sql, *arguments):
        rows = await query(self, sql, *arguments)
        if sql == "COMMIT":
            resource.setrlimit(resource.RLIMIT_FSIZE, (Path(self.label).stat().st_size, limits[1]))
        return rows

    monkeypatch.setattr(SqliteTransaction, "query", fill_at_commit)
    (directory := tmp_path / "backups").mkdir()
    try:
        with pytest.raises(StoreUnavailable, match="could not finish"):
            await back_up(specimen_file_url, directory / "new.db")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(directory.iterdir())


async def test_a_database_is_backed_up_before_its_upgrade(postgres_url, tmp_path):
    await asyncio.to_thread(with_schema_lock, postgres_url, lambda c: upgrade_schema(c, "0001"))
    run_raw(postgres_url, "INSERT INTO tt_cluster VALUES (1, 1, 0, 'sixteen bytes id', 'secret')")
    run_raw(postgres_url, "INSERT INTO tt_shards VALUES (5, 1, 'owner')")
    await back_up(postgres_url, tmp_path / "old.db")
    assert (await upgrade(url := f"sqlite:///{tmp_path}/old.db"))[0] == "0001"
    assert (await snapshot(url))["shards"] == [{"shard_id": 1, "range_id": 5, "owner": "owner"}]


async def test_everything_works_behind_pgbouncer(specimen_file_url, cluster, pooler_url):  # noqa: F811
    await copy(specimen_file_url, url := f"{pooler_url}?schema=pooled")
    await reshard(url, 2)
    run_raw(f"{cluster.url}?schema=pooled", "DELETE FROM tt_timers")
    assert {report.outcome for report in await reports(url, repair=True)} == {"repaired"}
    assert await reports(url) == []
