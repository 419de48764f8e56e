"""URLs, and what is said about a database that cannot be used."""

import socket
import subprocess
import sys
import threading
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from tests.backends.raw import run_raw
from tt_persist.backends.opening import open_stores, upgrade
from tt_persist.backends.urls import MemoryUrl, SqliteUrl, parse_url
from tt_persist.errors import CannotOpen, StoreUnavailable
from tt_persist.testing.contract.samples import KEY, RUN_A, start
from tt_persist.testing.postgres import free_port, run_sql


async def refusal(url, **options):
    with pytest.raises(CannotOpen) as raised:
        async with open_stores(url, **options):
            pass
    message = str(raised.value)
    assert "\n" not in message and "hunter" not in message
    return message


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("sqlite:///app.db", "app.db"),
        (" SQLite+aiosqlite:///./app.db\r\n", "app.db"),
        ('"sqlite:////srv/my app.db"', "/srv/my app.db"),
        ("sqlite:////srv/my%20app%3F.db", "/srv/my app?.db"),
        ("sqlite:///~/app.db", Path.home() / "app.db"),
    ],
)
def test_sqlite_urls(url, path):
    assert parse_url(url) == SqliteUrl(Path(path).resolve())


def test_postgres_urls():
    assert parse_url("Memory://") == MemoryUrl()
    plain = parse_url("postgresql://me:p%40ss%23@db/app?sslmode=require")
    assert parse_url("postgres://me:p@ss#@db/app?sslmode=require") == plain
    assert parse_url("postgresql+asyncpg://me:p%40ss%23@db/app?ssl=true") == plain
    assert str(plain) == "postgresql://me@db/app" and "p%40ss" not in repr(plain)
    several = parse_url("postgresql://me@one:1,[::1]:2/app?schema=My%20Flows&connect_timeout=2")
    assert [urlsplit(dsn).netloc for dsn in several.dsns] == ["me@one:1", "me@[::1]:2"]
    assert (several.schema, several.connect_timeout_seconds) == ("My Flows", 2)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "does not start with a scheme"),
        ("app.db", "sqlite:///path.db"),
        ("host=db password=hunter2", "does not start with a scheme"),
        ("mysql://me:hunter2@db/app", "mysql:// databases are not supported"),
        ("memory://name", "nothing may follow"),
        ("sqlite://app.db", "three slashes"),
        ("sqlite:///:memory:", "use memory://"),
        ("sqlite:///app.db?mode=ro", "takes no options"),
        ("sqlite:///app%00.db", "path cannot be used"),
        ("postgresql://me:hunter/2@db/app", "percent-encode"),
        ("postgresql://me:12/hunter@db/app", "percent-encode"),
        ("postgresql://me:hunter?2@db/app", "percent-encode"),
        ("postgresql://me:hunter2@db\uff0fapp", "host:port"),
        ("postgresql://me:hunter2@db:99999/app", "host:port"),
        ("postgresql://me:hunter2@db/app?schema=", "schema's name"),
        ("postgresql://me:hunter2@db/app?command_timeout=soon", "command_timeout must be"),
    ],
)
async def test_a_bad_url_names_its_fault(url, cause):
    assert cause in await refusal(url)


async def test_a_file_that_cannot_be_a_database_is_left_alone(tmp_path):
    assert "is a directory" in await refusal(f"sqlite:///{tmp_path}")
    assert "does not exist" in await refusal(f"sqlite:///{tmp_path}/missing/app.db")
    for content in (b"\n", b"dear diary\n" * 500):
        (tmp_path / "notes").write_bytes(content)
        assert "not a database" in await refusal(f"sqlite:///{tmp_path}/notes")
        assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]
    assert not [thread for thread in threading.enumerate() if "_connection_worker" in thread.name]


async def test_a_second_server_is_refused_even_through_a_link(sqlite_url, tmp_path):
    (tmp_path / "link.db").symlink_to(sqlite_url.removeprefix("sqlite:///"))
    async with open_stores(sqlite_url, serving=True), open_stores(sqlite_url):
        for url in (sqlite_url, f"sqlite:///{tmp_path}/link.db"):
            assert "another tt-persist server" in await refusal(url, serving=True)
    async with open_stores(sqlite_url, serving=True):
        pass


async def test_an_unreachable_server_is_named_without_its_password():
    message = await refusal(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/app")
    assert "postgresql://me@127.0.0.1" in message and "connection refused" in message
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/app"
        assert "no answer in 0.1 s" in await refusal(f"{url}?connect_timeout=0.1")
        assert "sslmode" in await refusal(f"{url}?sslmode=maybe")


async def test_a_missing_postgres_database_is_named(postgres_server_url):
    url = urlsplit(postgres_server_url)._replace(path="/missing").geturl()
    assert 'database "missing" does not exist' in await refusal(url)


async def test_a_schema_may_have_any_name(postgres_url, postgres_server_url):
    prefix, _, name = postgres_url.rpartition("=")
    name += ' tt_X"; %s :a \\1 é'
    try:
        async with open_stores(f"{prefix}={quote(name)}") as stores:
            await stores.executions.commit(start(await stores.executions.take_shard(1, "a")))
    finally:
        escaped = name.replace('"', '""')
        run_sql(postgres_server_url, f'DROP SCHEMA "{escaped}" CASCADE')


async def test_the_shard_count_and_the_data_stay(sql_url):
    assert "from 1 to" in await refusal(sql_url, shard_count=0)
    async with open_stores(sql_url, shard_count=3) as stores:
        await stores.executions.commit(start(await stores.executions.take_shard(1, "a")))
        identity = await stores.hosts.cluster_id(), await stores.hosts.peer_secret()
    assert "`tt-persist db reshard --shards 5`" in await refusal(sql_url, shard_count=5)
    async with open_stores(sql_url, create=False) as stores:
        assert stores.executions.shard_count == 3
        assert await stores.executions.list_runs(1, None, 9) == [(KEY, RUN_A)]
        assert (await stores.hosts.cluster_id(), await stores.hosts.peer_secret()) == identity
    for call in (stores.executions.take_shard(1, "a"), stores.executions.current_run(1, KEY)):
        with pytest.raises(StoreUnavailable, match="closed"):
            await call


async def test_without_create_nothing_is_made(empty_url, sqlite_url, tmp_path):
    for url in ("memory://", empty_url, empty_url, sqlite_url):
        await refusal(url, create=False)
    assert not (tmp_path / "new.db").exists()
    async with open_stores(sqlite_url, shard_count=7):
        pass


async def test_default_shard_counts(db_url, monkeypatch):
    monkeypatch.undo()  # The other tests have fewer.
    async with open_stores(db_url) as stores:
        assert stores.executions.shard_count == (1024 if db_url.startswith("postgres") else 4)


def test_opening_imports_only_what_it_needs(sqlite_url):
    script = f"""
import asyncio, sys
from tt_persist.backends.opening import open_stores
async def check(url, *unwanted):
    async with open_stores(url):
        assert not set(sys.modules).intersection(unwanted), url
heavy = ("grpc", "temporalio", "asyncpg", "alembic")
asyncio.run(check("memory://", "sqlalchemy", "sqlite3", *heavy))
asyncio.run(check({sqlite_url!r}, *heavy))"""
    subprocess.run([sys.executable, "-c", script], check=True)


TEMPORALS_TABLES = "".join(
    f"CREATE TABLE {name} (id int);"
    for name in ("namespaces", "executions", "current_executions", "history_node")
)


@pytest.mark.parametrize(
    "tables", [TEMPORALS_TABLES, "CREATE TABLE executions_visibility (id int)"]
)
async def test_a_database_of_temporals_own_server_is_named_and_left_alone(empty_url, tables):
    run_raw(empty_url, tables)
    assert "tables of Temporal's own server" in await refusal(empty_url, serving=True)
    with pytest.raises(CannotOpen, match="tables of Temporal's own server"):
        await upgrade(empty_url)
    run_raw(empty_url, "CREATE TABLE tt_cluster (id int)")


async def test_a_database_that_holds_both_kinds_of_table_opens_with_a_warning(sql_url, caplog):
    await upgrade(sql_url)
    run_raw(sql_url, TEMPORALS_TABLES)
    async with open_stores(sql_url, serving=True):
        assert "also holds tables of Temporal's own server" in caplog.text


async def test_an_application_may_have_tables_with_everyday_names(empty_url):
    run_raw(empty_url, "CREATE TABLE namespaces (id int); CREATE TABLE executions (id int)")
    async with open_stores(empty_url) as stores:
        assert await stores.namespaces.list_after(None, 9) == []
