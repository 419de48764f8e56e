"""Alembic's entry point in an installed package, where the caller brings the connection."""

from alembic import context
from tt_persist.backends.migrations.running import run_migrations

run_migrations(context.config.attributes["connection"])
