"""Closes the source of a copy to writes, and opens it again."""

import os

from tt_persist.backends.maintenance.opening import SqlUrl, begin, declared_tables, parse_sql_url
from tt_persist.backends.moved import REFUSAL, TRIGGER, closing_triggers
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.backends.urls import SqliteUrl


async def is_backup(source: Transaction, url: SqlUrl) -> bool:
    """Say whether it is a read-only file, or one that nothing has written since `db backup`.

    A backup is made without a write-ahead log, and gets one when it is first opened for writing.
    """
    if not isinstance(url, SqliteUrl):
        return False
    ((journal_mode,),) = await source.query("PRAGMA journal_mode")
    return journal_mode != b"wal" or not os.access(url.path, os.W_OK)


async def close_to_writes(source: Transaction, url: SqlUrl) -> None:
    if await closing_triggers(source, url):
        return
    if isinstance(url, SqliteUrl):
        for table in declared_tables():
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
    for table in declared_tables():
        await source.query(
            f"CREATE TRIGGER {TRIGGER} BEFORE INSERT OR UPDATE OR DELETE ON {table.name} "
            "EXECUTE FUNCTION tt_refuse_write()"
        )


async def reopen(url: str) -> bool:
    """Let a moved database take writes again. Return False if it takes them already."""
    at = parse_sql_url(url)
    async with begin(at, writing=True, any_revision=True) as transaction:
        triggers = await closing_triggers(transaction, at)
        if isinstance(at, SqliteUrl):
            for name in triggers:
                await transaction.query(f'DROP TRIGGER "{name}"')
        elif triggers:
            await transaction.query("DROP FUNCTION tt_refuse_write() CASCADE")
    return bool(triggers)
