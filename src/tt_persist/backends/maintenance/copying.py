"""Copies every table to another database, compares the two, and closes the source to writes."""

import asyncio
import contextlib
import hashlib
import marshal
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, MetaData, Table

from tt_persist.backends import schema
from tt_persist.backends.maintenance import opening
from tt_persist.backends.maintenance.progress import Meter, Progress
from tt_persist.backends.migrations.running import create_schema, upgrade_schema
from tt_persist.backends.moved import REFUSAL, TRIGGER, closing_triggers
from tt_persist.backends.opening import with_schema_lock
from tt_persist.backends.revisions import VERSION_TABLE, as_cannot_open
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.backends.sqlite.migrating import change_sqlite_schema
from tt_persist.backends.sqlite.transaction import fold_in_log
from tt_persist.backends.urls import SqliteUrl
from tt_persist.errors import CannotOpen, CorruptData, VersionConflict

Counts = dict[str, int]
"""The number of rows in each table, by the table's name."""

# Heartbeats would make the copy look served.
_LEFT_BEHIND = (schema.hosts.name, VERSION_TABLE)


class Copied(NamedTuple):
    """What a copy moved, and whether it closed its source to writes."""

    counts: Counts
    closed_source: bool


async def copy(source_url: str, target_url: str, progress: Progress | None = None) -> Copied:
    """Give the target its tables, then all of the rows or none.

    The source is then closed to writes, which would be left behind, unless it is a backup.
    """
    source_at, target_at = opening.parse_sql_url(source_url), opening.parse_sql_url(target_url)
    if source_at == target_at:
        raise CannotOpen("the source and the target are the same database")
    tables = _carried(opening.declared_tables())
    async with contextlib.AsyncExitStack() as until_committed:
        until_committed.enter_context(opening.keeping_servers_out(source_at))
        async with opening.holding_alone(source_at, writing=False) as source:
            await opening.read_cluster(source)
            is_move = not await _is_backup(source, source_at)
        await asyncio.to_thread(with_schema_lock, target_url, create_schema)
        async with opening.rewriting(target_at) as target:
            await _require_empty(target, tables)
            async with opening.reading(source_at) as source:
                counts, digests = await _transfer(source, target, tables, progress)
            # Whoever wrote meanwhile has left a difference, or is still there.
            later = await until_committed.enter_async_context(
                opening.holding_alone(source_at, writing=is_move)
            )
            meter = Meter(progress, "Reading the source again", sum(counts.values()))
            if table := await _first_to_differ(later, digests, meter):
                raise VersionConflict(
                    f"{table} changed in {source_at} during the copy, so nothing was copied; "
                    "stop whatever writes to it, and copy again"
                )
            if is_move:
                # This commits after the target does, so a failure leaves the source usable.
                await _close_to_writes(later, source_at)
    return Copied(counts, is_move)


async def back_up(url: str, path: Path, progress: Progress | None = None) -> Counts:
    """Write a SQLite file that appears once it is whole, at the source's revision, even if old."""
    source_at = opening.parse_sql_url(url)
    _require_free(path)
    async with opening.reading(source_at, any_revision=True) as source:
        await opening.read_cluster(source)
        with as_cannot_open(path):
            scratch = tempfile.TemporaryDirectory(prefix=f"{path.name}.partial-", dir=path.parent)
        with scratch as directory:
            draft = SqliteUrl(Path(directory, "backup.db"))
            tables = await asyncio.to_thread(_make_tables, draft, source.revision)
            async with opening.rewriting(draft, any_revision=True) as target:
                counts, _ = await _transfer(source, target, tables, progress)
            fold_in_log(draft)
            _require_free(path)
            with as_cannot_open(path):
                draft.path.rename(path)
                _sync_directory(path.parent)
    return counts


async def reopen(url: str) -> bool:
    """Let a moved database take writes again. Return False if it takes them already."""
    at = opening.parse_sql_url(url)
    async with opening.begin(at, writing=True, any_revision=True) as transaction:
        triggers = await closing_triggers(transaction, at)
        if isinstance(at, SqliteUrl):
            for name in triggers:
                await transaction.query(f'DROP TRIGGER "{name}"')
        elif triggers:
            await transaction.query("DROP FUNCTION tt_refuse_write() CASCADE")
    return bool(triggers)


def _carried(tables: Sequence[Table]) -> list[Table]:
    return [table for table in tables if table.name not in _LEFT_BEHIND]


def _make_tables(url: SqliteUrl, revision: str) -> list[Table]:
    made = MetaData()

    def make(connection: Connection) -> None:
        upgrade_schema(connection, revision)
        made.reflect(connection)

    change_sqlite_schema(url, make)
    return _carried(made.sorted_tables)


async def _require_empty(target: Transaction, tables: Sequence[Table]) -> None:
    for table in tables:
        if await target.query(f"SELECT 1 FROM {table.name} LIMIT 1"):
            raise CannotOpen(
                f"cannot copy into {target.label}: it holds data, in {table.name}; "
                "name a new file, database or schema"
            )


def _require_free(path: Path) -> None:
    if not path.parent.is_dir():
        raise CannotOpen(f"cannot write {path}: the directory {path.parent} does not exist")
    # SQLite would apply a log that another database had left behind.
    for taken in (path, Path(f"{path}-wal"), Path(f"{path}-journal")):
        if os.path.lexists(taken):
            raise CannotOpen(f"{taken} exists already, and a backup replaces nothing")


def _sync_directory(directory: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


async def _transfer(
    source: Transaction, target: Transaction, tables: Sequence[Table], progress: Progress | None
) -> tuple[Counts, dict[Table, bytes]]:
    counts = {table.name: await source.count(table) for table in tables}
    total = sum(counts.values())
    meter, digests = Meter(progress, "Copying", total), {}
    for table in tables:
        digests[table] = await _digest(source, table, meter, copy_to=target)
        await target.continue_serial(table)
        if (copied := await target.count(table)) != counts[table.name]:
            raise CorruptData(
                f"{table.name} counts {counts[table.name]} rows and gave {copied}, so nothing was "
                "copied; run `tt-persist db check` on the source"
            )
    if name := await _first_to_differ(target, digests, Meter(progress, "Verifying", total)):
        raise CorruptData(f"{name} read back differently from {target.label}; nothing was copied")
    return counts, digests


async def _first_to_differ(
    transaction: Transaction, digests: dict[Table, bytes], meter: Meter
) -> str | None:
    for table, digest in digests.items():
        if await _digest(transaction, table, meter) != digest:
            return table.name
    return None


async def _digest(
    transaction: Transaction, table: Table, meter: Meter, copy_to: Transaction | None = None
) -> bytes:
    columns, digest = table.columns.keys(), hashlib.sha256()
    async for page in transaction.scan(table, columns):
        for row in page:
            # Later versions of the format also record which values are the same object.
            digest.update(marshal.dumps(tuple(row), 2))
        if copy_to is not None:
            await copy_to.insert(table, columns, page)
        meter.advance(len(page))
    return digest.digest()


async def _is_backup(source: Transaction, url: opening.SqlUrl) -> bool:
    """Say whether the source is a file that is read-only, or unwritten since `db backup`.

    A backup is made without a write-ahead log, and gets one when it is first opened for writing.
    """
    if not isinstance(url, SqliteUrl):
        return False
    ((journal_mode,),) = await source.query("PRAGMA journal_mode")
    return journal_mode != b"wal" or not os.access(url.path, os.W_OK)


async def _close_to_writes(source: Transaction, url: opening.SqlUrl) -> None:
    if await closing_triggers(source, url):
        return
    if isinstance(url, SqliteUrl):
        for table in opening.declared_tables():
            for change in ("insert", "update", "delete"):
                await source.query(
                    f"CREATE TRIGGER {TRIGGER}_{change}_{table.name} BEFORE {change} "
                    f"ON {table.name} BEGIN SELECT RAISE(ABORT, '{REFUSAL}'); END"
                )
        return
    await source.query(
        "CREATE OR REPLACE FUNCTION tt_refuse_write() RETURNS trigger LANGUAGE plpgsql "
        f"AS $$ BEGIN RAISE '{REFUSAL}'; END $$"
    )
    for table in opening.declared_tables():
        await source.query(
            f"CREATE TRIGGER {TRIGGER} BEFORE INSERT OR UPDATE OR DELETE ON {table.name} "
            "EXECUTE FUNCTION tt_refuse_write()"
        )
