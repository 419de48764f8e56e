"""Alembic's entry point in a checkout. The database is `TT_PERSIST_DB`."""

import logging
import os

from alembic.util import CommandError

from alembic import context
from tt_persist.backends.migrations.running import run_migrations
from tt_persist.backends.opening import with_schema_lock
from tt_persist.errors import CannotOpen

logging.basicConfig(format="%(message)s")
logging.getLogger("alembic.runtime.migration").setLevel(logging.INFO)

if context.is_offline_mode():
    raise CommandError("--sql is not supported: the migrations read the database")
try:
    with_schema_lock(os.environ.get("TT_PERSIST_DB") or "sqlite:///tt-persist.db", run_migrations)
except CannotOpen as error:
    raise CommandError(str(error)) from error
