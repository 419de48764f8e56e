"""Postgres servers for tests that reconfigure them."""

import contextlib
import os
from urllib.parse import urlsplit

import asyncpg
import pytest

from tt_persist.testing.postgres import NoPostgres, run_sql


@contextlib.contextmanager
def installed(make_server):
    """Skips the test if the server's programs are missing, except in CI."""
    try:
        server = make_server()
    except NoPostgres as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    with server:
        yield server


def create_role(cluster, name, options="SUPERUSER"):
    """It has the cluster's password."""
    run_sql(cluster.url, f"CREATE ROLE {name} {options} LOGIN PASSWORD '{cluster.password}'")


def as_role(url, name):
    return url.replace("//postgres:", f"//{name}:")


def with_login(url, login):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()


async def ask(cluster, sql):
    """The first value of a statement's result, over a connection of its own."""
    connection = await asyncpg.connect(cluster.url)
    try:
        return await connection.fetchval(sql)
    finally:
        await connection.close()


def count_backends(cluster, condition="true"):
    """Of the stores, which name themselves through a pooler too."""
    ours = "application_name = 'tt-persist'"
    return ask(cluster, f"SELECT count(*) FROM pg_stat_activity WHERE {ours} AND {condition}")
