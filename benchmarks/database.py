"""A Postgres server for one contender, so that all the work that it does is that contender's."""

import contextlib
import dataclasses

import asyncpg
import psutil
import pytest

from tt_persist.testing.postgres import LocalPostgres, NoPostgres


@dataclasses.dataclass
class Database:
    postgres: LocalPostgres
    process: psutil.Process
    connection: asyncpg.Connection

    @property
    def url(self):
        return self.postgres.url

    async def statements(self):
        """Return how many statements it has run, including BEGIN and COMMIT."""
        return await self.connection.fetchval("SELECT sum(calls)::int8 FROM pg_stat_statements")


@contextlib.asynccontextmanager
async def own_postgres():
    try:
        postgres = LocalPostgres(shared_preload_libraries="pg_stat_statements")
    except NoPostgres:
        pytest.skip("install Postgres's server programs, such as initdb")
    with postgres:
        pid = int((postgres.directory / "postmaster.pid").read_text().split()[0])
        connection = await asyncpg.connect(postgres.url)
        try:
            await connection.execute("CREATE EXTENSION pg_stat_statements")
            yield Database(postgres, psutil.Process(pid), connection)
        finally:
            await connection.close()
