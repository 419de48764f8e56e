"""The migrations, and opening databases that are at other revisions."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import inspect

from tests.backends.raw import run_raw
from tt_persist.backends.migrations.running import OPTIONS, upgrade_schema
from tt_persist.backends.opening import open_stores, upgrade, with_schema_lock
from tt_persist.backends.revisions import MIGRATIONS, known_revisions
from tt_persist.backends.schema import metadata
from tt_persist.backends.sqlite.opening import serving_lock
from tt_persist.backends.urls import parse_url
from tt_persist.errors import CannotOpen

ROOT = Path(__file__).parents[2]
NEWEST = known_revisions()[-1]


def describe(connection):
    inspector = inspect(connection)
    return {
        name: (
            [(c["name"], str(c["type"]), c["nullable"]) for c in inspector.get_columns(name)],
            inspector.get_pk_constraint(name)["constrained_columns"],
            inspector.get_table_options(name).get("sqlite_with_rowid"),
            sorted((i["name"], i["column_names"]) for i in inspector.get_indexes(name)),
        )
        for name in inspector.get_table_names()
    }


def look(url, function=describe):
    seen = []
    with_schema_lock(url, lambda connection: seen.append(function(connection)))
    return seen[0]


def test_the_migrated_schema_is_the_declared_one(empty_url):
    def check(connection):
        declared = metadata
        declared.create_all(connection, checkfirst=False)
        expected = describe(connection)
        declared.drop_all(connection, checkfirst=False)
        upgrade_schema(connection)
        migrated = describe(connection)
        del migrated["tt_alembic_version"]
        assert migrated == expected and "tt_runs" in migrated
        assert not compare_metadata(MigrationContext.configure(connection, opts=OPTIONS), declared)

    with_schema_lock(empty_url, check)


def test_file_names_give_the_order_of_the_revisions():
    scripts = ScriptDirectory(str(MIGRATIONS)).walk_revisions()
    assert [script.revision for script in scripts][::-1] == known_revisions()


def test_alembic_upgrades_from_the_repository_root(empty_url):
    def alembic(url):
        return subprocess.run(
            [sys.executable, "-m", "alembic", "upgrade", "head"],
            cwd=ROOT,
            env={**os.environ, "TT_PERSIST_DB": url},
            capture_output=True,
            text=True,
        )

    done = alembic(empty_url)
    assert done.returncode == 0, done.stderr
    assert asyncio.run(upgrade(empty_url)) == (NEWEST, NEWEST)


async def test_an_older_schema_names_the_upgrade(empty_url):
    await asyncio.to_thread(with_schema_lock, empty_url, lambda c: upgrade_schema(c, "0001"))
    with pytest.raises(CannotOpen, match=r"older .* `tt-persist db upgrade`"):
        async with open_stores(empty_url):
            pass
    assert await upgrade(empty_url) == ("0001", NEWEST)
    async with open_stores(empty_url) as stores:
        await stores.executions.take_shard(1, "a")


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        (
            "CREATE TABLE tt_alembic_version (version_num text);"
            "INSERT INTO tt_alembic_version VALUES ('9999')",
            r"revision 9999\) is newer",
        ),
        ("CREATE TABLE tt_runs (distance int)", "did not make: tt_runs"),
        (
            "CREATE TABLE tt_alembic_version (version_num text);"
            "INSERT INTO tt_alembic_version VALUES ('0001')",
            "did not make",
        ),
    ],
    ids=["newer", "foreign", "only stamped"],
)
async def test_a_newer_or_foreign_schema_is_left_alone(empty_url, tmp_path, sql, cause):
    run_raw(empty_url, sql)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(CannotOpen, match=cause):
        async with open_stores(empty_url):
            pass
    with pytest.raises(CannotOpen, match=cause):
        await upgrade(empty_url)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files
    if not files:
        assert len(await asyncio.to_thread(look, empty_url)) == 1


async def test_a_database_that_an_earlier_release_serves_is_not_upgraded(empty_url):
    await asyncio.to_thread(with_schema_lock, empty_url, lambda c: upgrade_schema(c, "0004"))
    with contextlib.ExitStack() as serving:
        if empty_url.startswith("sqlite"):
            serving.enter_context(serving_lock(parse_url(empty_url)))
        else:
            run_raw(empty_url, f"INSERT INTO tt_hosts VALUES ({1 << 62}, 'history', 'host:1')")
            serving.callback(run_raw, empty_url, "DELETE FROM tt_hosts")
        with pytest.raises(CannotOpen, match=r"already using|in use, by history"):
            await upgrade(empty_url)
    assert (await upgrade(empty_url))[0] == "0004"


def test_a_failed_migration_changes_nothing(empty_url):
    def fail(connection):
        upgrade_schema(connection)
        connection.exec_driver_sql("SELECT * FROM missing")

    with pytest.raises(CannotOpen, match="missing"):
        with_schema_lock(empty_url, fail)
    assert look(empty_url) == {}


async def test_we_live_beside_an_application_and_its_alembic(empty_url):
    run_raw(
        empty_url,
        "CREATE TABLE runs (id int); CREATE TABLE alembic_version (version_num text);"
        "INSERT INTO alembic_version VALUES ('theirs')",
    )
    async with open_stores(empty_url) as stores:
        await stores.executions.take_shard(1, "a")
    names = await asyncio.to_thread(look, empty_url)
    assert {name for name in names if not name.startswith("tt_")} == {"runs", "alembic_version"}

    def their_version(connection):
        return connection.exec_driver_sql("SELECT * FROM alembic_version").all()

    assert await asyncio.to_thread(look, empty_url, their_version) == [("theirs",)]


def test_processes_that_start_together_make_one_database(empty_url):
    script = f"""
import asyncio, sys
import tt_persist.backends.migrations.running
from tt_persist.backends.opening import open_stores
async def join():
    async with open_stores({empty_url!r}) as stores:
        print(await stores.hosts.cluster_id(), (await stores.executions.take_shard(1, "")).range_id)
async def main():
    await asyncio.gather(join(), join())
print(flush=True)
sys.stdin.read()
asyncio.run(main())"""
    pipe = subprocess.PIPE
    processes = [
        subprocess.Popen([sys.executable, "-c", script], stdin=pipe, stdout=pipe, text=True)
        for _ in range(2)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    words = []
    for process in processes:
        with process:
            words += process.stdout.read().split()
    assert len(set(words[::2])) == 1 and sorted(words[1::2]) == ["1", "2", "3", "4"]
