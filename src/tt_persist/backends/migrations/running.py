"""Runs the migrations on a connection that holds the schema lock."""

import threading
from typing import Any

from alembic.config import Config
from sqlalchemy import Connection, inspect

from alembic import command, context
from tt_persist.backends import schema
from tt_persist.backends.revisions import MIGRATIONS, READ_REVISIONS, VERSION_TABLE, stored_revision

# Alembic keeps the migration in progress in module globals.
_ALEMBIC_LOCK = threading.Lock()


def revision_of(connection: Connection) -> str | None:
    names = inspect(connection).get_table_names()
    stamped = VERSION_TABLE in names
    revisions = connection.exec_driver_sql(READ_REVISIONS).scalars().all() if stamped else []
    return stored_revision(names, revisions)


def upgrade_schema(connection: Connection, revision: str = "head") -> str | None:
    """Migrate to this revision, and return the one that the database had."""
    before = revision_of(connection)
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    with _ALEMBIC_LOCK:
        command.upgrade(config, revision)
    return before


def create_schema(connection: Connection) -> None:
    """Make the tables, unless another process did while this one waited for the lock."""
    if revision_of(connection) is None:
        upgrade_schema(connection)


def run_migrations(connection: Connection) -> None:
    """Run the migrations that Alembic has chosen. This is the body of an `env.py`."""
    revision_of(connection)
    context.configure(connection=connection, target_metadata=schema.metadata, **OPTIONS)
    with context.begin_transaction():
        context.run_migrations()


def _is_ours(name: str | None, type_: str, _: object) -> bool:
    return type_ != "table" or str(name).startswith("tt_")


OPTIONS: dict[str, Any] = {
    "version_table": VERSION_TABLE,
    "include_name": _is_ours,
    "transactional_ddl": True,
}
