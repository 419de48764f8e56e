"""The Postgres and PgBouncer that tests start are closed to other users of the machine."""

import platform
import subprocess
import sys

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


_COUNT_FORKS = """
import ctypes
from tt_persist.testing.postgres import LocalPostgres

before_fork = ctypes.CFUNCTYPE(None)(lambda: print("forked"))
getattr(ctypes.CDLL(None), "__register_atfork")(before_fork, None, None, None)
with LocalPostgres():
    print("running")
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it uses glibc's fork handlers")
def test_it_runs_no_fork_handler_since_those_of_grpc_can_crash_the_child(cluster):
    done = subprocess.run([sys.executable, "-c", _COUNT_FORKS], capture_output=True, text=True)
    assert done.stdout.split() == ["running"], done.stderr
