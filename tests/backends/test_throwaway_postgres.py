"""The Postgres and PgBouncer that tests start are closed to other users of the machine."""

import asyncpg
import pytest

from chaos.pgbouncer import LocalPgBouncer
from tests.backends.own_postgres import installed
from tt_persist.testing.postgres import LocalPostgres, run_sql


@pytest.fixture(scope="module")
def cluster():
    with installed(LocalPostgres) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def pooler(cluster):
    with installed(lambda: LocalPgBouncer(cluster)) as pooler:
        yield pooler


@pytest.mark.parametrize("pooled", [False, True])
def test_only_the_url_leads_in(cluster, pooler, pooled):
    server = pooler if pooled else cluster
    run_sql(server.url, "SELECT 1")
    with pytest.raises(asyncpg.PostgresError, match="authentication failed"):
        run_sql(f"postgresql://postgres:wrong@127.0.0.1:{server.port}/postgres", "SELECT 1")


def test_the_files_that_hold_the_password_are_private(cluster, pooler):
    for folder in (cluster.directory, pooler._settings.parent):
        assert folder.stat().st_mode & 0o077 == 0
