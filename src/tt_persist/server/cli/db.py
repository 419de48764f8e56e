"""`tt-persist db`: work on a database, with no server."""

import click

from tt_persist.backends import opening
from tt_persist.server.cli.common import db_option, run


@click.group()
def db() -> None:
    """Look after a database."""


@db.command()
@db_option
def upgrade(db: str) -> None:
    """Create the schema, or bring an older one up to date.

    Run it after installing a newer tt-persist. On a schema that is current it does nothing.
    """
    before, now = run(opening.upgrade(db))
    if before is None:
        click.echo(f"Created the schema at revision {now}.")
    elif before != now:
        click.echo(f"Upgraded the schema from revision {before} to {now}.")
    else:
        click.echo(f"The schema is up to date, at revision {now}.")
