"""Fresh databases for every test that asks for one."""

import asyncio
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tt_persist.backends.opening import upgrade


@pytest.fixture(scope="session")
def postgres_server_url():
    """One server for the session. Tests keep apart in schemas, so workers can share a server."""
    from tt_persist.testing.postgres import NoPostgres, find_postgres

    try:
        with find_postgres() as url:
            yield url
    except NoPostgres as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def few_postgres_shards(monkeypatch):
    """Spare snapshots and scans a walk over the default count, which child processes still use."""
    monkeypatch.setattr("tt_persist.backends.postgres.opening.DEFAULT_SHARD_COUNT", 16)


@pytest.fixture
def postgres_url(postgres_server_url):
    from tt_persist.testing.postgres import fresh_schema

    with fresh_schema(postgres_server_url) as url:
        yield url


@pytest.fixture(scope="session")
def migrated_sqlite_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("migrated") / "empty.db"
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, upgrade(f"sqlite:///{path}")).result()
    return path


@pytest.fixture
def sqlite_url(migrated_sqlite_file, tmp_path):
    """A file with its tables and nothing else: its shard count is not chosen yet."""
    return f"sqlite:///{shutil.copy(migrated_sqlite_file, tmp_path / 'stores.db')}"


@pytest.fixture(params=["sqlite", "postgres"])
def sql_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def db_url(request):
    if request.param == "memory":
        return "memory://"
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture(params=["sqlite", "postgres"])
def empty_url(request, tmp_path):
    """A database with no tables at all."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'new.db'}"
    return request.getfixturevalue("postgres_url")
