"""The triggers with which a database refuses every write once `db copy` has moved its data.

They are in the database, so they also stop an application that never opens the stores.
"""

from tt_persist.backends.sql.database import Database
from tt_persist.backends.urls import PostgresUrl, SqliteUrl
from tt_persist.errors import CannotOpen

TRIGGER = "moved_by_tt_persist"
REFUSAL = (
    "`tt-persist db copy` has moved this database, so it takes no writes; "
    "use the copy, or run `tt-persist db reopen` on this one"
)

_SQLITE_TRIGGERS = f"""
SELECT CAST(name AS BLOB) FROM sqlite_master WHERE type = 'trigger' AND name GLOB '{TRIGGER}*'"""
_POSTGRES_TRIGGERS = f"""
SELECT convert_to(tgname, 'UTF8') FROM pg_trigger
WHERE tgname = '{TRIGGER}' AND tgrelid IN (SELECT tableoid FROM tt_cluster)"""


async def closing_triggers(db: Database, url: SqliteUrl | PostgresUrl) -> list[str]:
    """Return the names of the triggers, or none if the database has not been moved."""
    rows = await db.query(_SQLITE_TRIGGERS if isinstance(url, SqliteUrl) else _POSTGRES_TRIGGERS)
    return [name.decode() for (name,) in rows]


async def check_not_moved(db: Database, url: SqliteUrl | PostgresUrl) -> None:
    if await closing_triggers(db, url):
        raise CannotOpen(REFUSAL)
