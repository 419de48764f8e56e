"""Connections to each backend for the contract suite's races, with the faults that it has."""

import contextlib
import secrets
import sqlite3
import threading
from urllib.parse import parse_qs, urlsplit

import asyncpg
import pytest

from tests.rpc.proxy import Proxy
from tt_persist import open_stores
from tt_persist.backends import schema
from tt_persist.testing.contract import Connection

_WRITES = ("INSERT", "UPDATE", "DELETE")
_ADD_REQUEST = "INSERT INTO tt_outbox (target, request) VALUES ($1, $1) RETURNING id"


class BuiltInBackends:
    """The hooks of `FencingContract` and `VersioningContract`, for the backend of `db_url`."""

    @pytest.fixture
    async def stores(self, db_url):
        self.url, self.peers = db_url, []
        async with open_stores(db_url) as stores:
            yield stores

    def connect(self, stores):
        if self.url.startswith("postgres"):
            return _to_postgres(self.url)
        if self.url.startswith("sqlite"):
            return _to_sqlite(self.url, self.peers)
        return super().connect(stores)

    async def add_request(self, stores):
        return stores.outbox and (await stores.outbox._db.change(_ADD_REQUEST, b"request"))[0][0]


class SqliteConnection(Connection):
    """Stores whose writer thread can be stopped as it begins to write. A file cannot be cut off."""

    def __init__(self, stores, peers):
        super().__init__(stores)
        self._may_write, self._statement, self._peers = threading.Event(), "", peers
        self._may_write.set()
        peers.append(self)

    async def pause(self):
        self._may_write.clear()

    async def resume(self):
        self._may_write.set()

    async def is_waiting(self):
        rivals = self._peers if self._statement == "BEGIN" else [self]
        return any(each._statement in _WRITES and not each._may_write.is_set() for each in rivals)

    def before_statement(self, sql):
        self._statement = sql.split(maxsplit=1)[0]
        if self._statement in _WRITES:
            self._may_write.wait()


@contextlib.asynccontextmanager
async def _to_sqlite(url, peers):
    async with open_stores(url) as stores:
        connection, writer = SqliteConnection(stores, peers), stores.executions._db._writer
        await writer.call(sqlite3.Connection.set_trace_callback, connection.before_statement)
        yield connection


# A deferred trigger runs as its transaction commits, with every row written and every lock held.
_HOLD_COMMITS = """
CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext(current_setting('application_name')));
    RETURN NULL;
END $$;""" + "".join(
    f"""CREATE CONSTRAINT TRIGGER hold AFTER INSERT OR UPDATE OR DELETE ON {table}
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold();"""
    for table in schema.metadata.tables
    if table != schema.hosts.name
)

_IS_WAITING = """
SELECT EXISTS (SELECT FROM pg_stat_get_activity(NULL)
    WHERE application_name = $1 AND cardinality(pg_blocking_pids(pid)) > 0)"""


class PostgresConnection(Connection):
    """Stores behind a proxy, whose commits wait for an advisory lock that is named after them."""

    def __init__(self, stores, name, proxy, control):
        super().__init__(stores)
        self._name, self._proxy, self._control = name, proxy, control

    async def pause(self):
        await self._control.execute("SELECT pg_advisory_lock(hashtext($1))", self._name)

    async def resume(self):
        await self._control.execute("SELECT pg_advisory_unlock(hashtext($1))", self._name)

    async def is_waiting(self):
        return await self._control.fetchval(_IS_WAITING, self._name)

    def cut(self):
        self._proxy.cut()
        return True


@contextlib.asynccontextmanager
async def _to_postgres(url):
    parts, name = urlsplit(url), f"racer-{secrets.token_hex(8)}"
    settings = {"search_path": parse_qs(parts.query)["schema"][0]}
    async with contextlib.AsyncExitStack() as stack:
        control = await asyncpg.connect(url.rpartition("schema=")[0][:-1], server_settings=settings)
        stack.push_async_callback(control.close)
        with contextlib.suppress(asyncpg.DuplicateFunctionError):
            await control.execute(_HOLD_COMMITS)
        proxy = await stack.enter_async_context(Proxy(to=(parts.hostname, parts.port or 5432)))
        proxied = f"{url}&host=127.0.0.1&port={proxy.port}&application_name={name}"
        stores = await stack.enter_async_context(open_stores(proxied))
        yield PostgresConnection(stores, name, proxy, control)
