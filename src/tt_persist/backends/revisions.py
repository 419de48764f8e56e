"""Tells whether a database's schema is ours and current, without importing Alembic."""

import contextlib
import logging
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from tt_persist.errors import CannotOpen, StoreError

VERSION_TABLE = "tt_alembic_version"
READ_REVISIONS = f"SELECT version_num FROM {VERSION_TABLE}"
MIGRATIONS = Path(__file__).parent / "migrations"

_FIRST_TABLES = {"tt_cluster", "tt_shards", "tt_runs", "tt_events"}
_REVISION = re.compile(r"\d{4}")
# These tables mark the main database of Temporal's own server, and its database for visibility.
_TEMPORAL_SCHEMAS = (
    {"current_executions", "history_node", "namespaces"},
    {"executions_visibility"},
)
TEMPORAL_TABLES = sorted(set().union(*_TEMPORAL_SCHEMAS))

logger = logging.getLogger(__name__)


def known_revisions() -> list[str]:
    """Return the revisions in order. Each is the four digits that its file's name starts with."""
    return sorted(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def stored_revision(table_names: Collection[str], revisions: Collection[str]) -> str | None:
    """Return the revision, or None if there are no tables yet. Refuse a foreign or newer schema."""
    names = {name for name in table_names if name.startswith("tt_")} - {VERSION_TABLE}
    temporal = [name for marks in _TEMPORAL_SCHEMAS if marks <= {*table_names} for name in marks]
    found = f"tables of Temporal's own server ({', '.join(sorted(temporal))})"
    if not names and not revisions:
        if temporal:
            raise CannotOpen(
                f"it holds {found}, whose namespaces and workflows tt-persist cannot read; "
                "nothing was changed, so name a new file, database or schema"
            )
        return None
    if temporal:
        logger.warning(f"The database also holds {found}, whose workflows are not served")
    revision = next(iter(revisions)) if len(revisions) == 1 else ""
    newest = known_revisions()[-1]
    if _REVISION.fullmatch(revision) and revision > newest:
        raise CannotOpen(
            f"its schema (revision {revision}) is newer than this tt-persist (revision {newest}); "
            "install a newer tt-persist"
        )
    if revision not in known_revisions() or not names >= _FIRST_TABLES:
        raise CannotOpen(
            "it has tables named like tt-persist's that tt-persist did not make: "
            + ", ".join(sorted(names or table_names)[:5])
        )
    return revision


def is_outdated(revision: str | None) -> bool:
    return revision is not None and revision != known_revisions()[-1]


def check_current(revision: str | None) -> None:
    if revision is None:
        raise CannotOpen("it has no tt-persist tables")
    newest = known_revisions()[-1]
    if revision != newest:
        raise CannotOpen(
            f"its schema (revision {revision}) is older than this tt-persist (revision {newest}); "
            "run `tt-persist db upgrade`"
        )


@contextlib.contextmanager
def as_cannot_open(database: object, *driver_errors: type[Exception]) -> Iterator[None]:
    """Turn every failure to open into a `CannotOpen` that names the database and the cause."""
    prefix = f"cannot open {database}: "
    failures: tuple[type[Exception], ...] = (StoreError, OSError, *driver_errors)
    try:
        yield
    except failures as error:
        # SQLAlchemy wraps the driver's error in the statement and a link to its own manual.
        cause = str(getattr(error, "orig", error)).removeprefix(prefix)
        raise CannotOpen(prefix + (cause or type(error).__name__)) from error
