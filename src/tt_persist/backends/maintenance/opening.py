"""Begins a maintenance transaction by URL, either beside servers or in their absence."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager

from sqlalchemy import Table

from tt_persist.backends import schema
from tt_persist.backends.opening import MAX_SHARD_COUNT
from tt_persist.backends.revisions import as_cannot_open, check_current
from tt_persist.backends.sql.assembly import assemble, load_cluster
from tt_persist.backends.sql.hosts import ClusterRow
from tt_persist.backends.sql.outbox import SqlOutboxStore
from tt_persist.backends.sql.presence import LIVE_HOSTS, PROGRAM
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.backends.sqlite.opening import serving_lock
from tt_persist.backends.sqlite.transaction import sqlite_transaction
from tt_persist.backends.urls import MemoryUrl, PostgresUrl, SqliteUrl, parse_url
from tt_persist.errors import CannotOpen, CorruptData
from tt_persist.outbox import OutboxStore
from tt_persist.stores import Stores

SqlUrl = SqliteUrl | PostgresUrl

UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, OverflowError)
"""What decoding a damaged row can raise. SQLite lets any column hold a value of any type."""


def parse_sql_url(url: str) -> SqlUrl:
    parsed = parse_url(url)
    if isinstance(parsed, MemoryUrl):
        raise CannotOpen("memory:// holds nothing: its data lives only inside one process")
    return parsed


def declared_tables() -> list[Table]:
    return schema.metadata.sorted_tables


def reading(url: SqlUrl, *, any_revision: bool = False) -> AbstractAsyncContextManager[Transaction]:
    """Read the database as of one moment, while servers go on writing."""
    return begin(url, writing=False, any_revision=any_revision)


@contextlib.asynccontextmanager
async def holding_alone(url: SqlUrl, *, writing: bool) -> AsyncIterator[Transaction]:
    """Begin a transaction that blocks all writers. Refuse a database that others have open."""
    # Only a writing transaction on Postgres sees the commits that its lock waited for.
    writing = writing or isinstance(url, PostgresUrl)
    async with begin(url, writing=writing, alone=True) as transaction:
        await _block_writers(transaction, url, refuse_programs=True)
        yield transaction


@contextlib.asynccontextmanager
async def rewriting(url: SqlUrl, *, any_revision: bool = False) -> AsyncIterator[Transaction]:
    """Begin a transaction that refuses a served database, and blocks other writers until it ends.

    A program that uses the stores may stay open, so the caller must end the leases that it affects.
    """
    with keeping_servers_out(url):
        async with begin(url, writing=True, any_revision=any_revision) as transaction:
            await _block_writers(transaction, url, refuse_programs=False)
            yield transaction


@contextlib.asynccontextmanager
async def open_outbox(url: str, *, writing: bool) -> AsyncIterator[OutboxStore]:
    """Open the outbox alone, for one transaction. It needs no server to have run."""
    async with begin(parse_sql_url(url), writing=writing) as transaction:
        yield SqlOutboxStore(transaction)


async def read_cluster(transaction: Transaction) -> ClusterRow:
    with as_cannot_open(transaction.label):
        cluster = await load_cluster(transaction)
        if cluster.shard_count not in range(1, MAX_SHARD_COUNT + 1):
            raise CannotOpen(f"its shard count, {cluster.shard_count!r}, is damaged")
    return cluster


async def stores_in(transaction: Transaction) -> Stores:
    """Return stores that read by key in this transaction. They can neither commit nor search."""
    return assemble(transaction, await read_cluster(transaction))


@contextlib.asynccontextmanager
async def begin(
    url: SqlUrl, *, writing: bool, alone: bool = False, any_revision: bool = False
) -> AsyncIterator[Transaction]:
    """Begin a transaction beside any servers, on the current schema unless `any_revision`."""
    if isinstance(url, SqliteUrl):
        begun = sqlite_transaction(url, writing=writing, alone=alone)
    else:
        from tt_persist.backends.postgres.transaction import postgres_transaction

        begun = postgres_transaction(url, writing=writing)
    async with begun as transaction:
        if not any_revision:
            with as_cannot_open(transaction.label):
                check_current(transaction.revision)
        try:
            yield transaction
        except UNREADABLE as error:
            raise CorruptData(
                f"{url} holds a value that tt-persist never writes ({type(error).__name__}: "
                f"{error}), so nothing was changed"
            ) from error


@contextlib.contextmanager
def keeping_servers_out(url: SqlUrl) -> Iterator[None]:
    """Hold a SQLite file's lock for servers. On Postgres, heartbeats show them instead."""
    with contextlib.ExitStack() as stack:
        if isinstance(url, SqliteUrl) and url.path.is_file():
            with as_cannot_open(url):
                try:
                    stack.enter_context(serving_lock(url))
                except CannotOpen:
                    raise CannotOpen(
                        "it is being served, or another `tt-persist db` is at work on it; "
                        "stop that first"
                    ) from None
        yield


async def _block_writers(transaction: Transaction, url: SqlUrl, *, refuse_programs: bool) -> None:
    if isinstance(url, PostgresUrl):
        # This is also checked before locking, so that a refusal does not hold up a live cluster.
        await _require_no_heartbeats(transaction, refuse_programs)
        names = ", ".join(table.name for table in declared_tables())
        await transaction.query(f"LOCK TABLE {names} IN EXCLUSIVE MODE")
    await _require_no_heartbeats(transaction, refuse_programs)


async def _require_no_heartbeats(transaction: Transaction, refuse_programs: bool) -> None:
    live_hosts = LIVE_HOSTS.format(now_ns=transaction.dialect.now_ns)
    for role, address in await transaction.query(live_hosts):
        who = f"{role.decode()} at {address.decode()}"
        if role.decode() != PROGRAM.role:
            raise CannotOpen(
                f"cannot open {transaction.label}: it is being served, by {who}; "
                "stop every server first"
            )
        if refuse_programs:
            raise CannotOpen(
                f"cannot open {transaction.label}: it is in use, by {who}; stop that first "
                f"(one that was killed is forgotten within {PROGRAM.ttl_seconds:.0f} s)"
            )
