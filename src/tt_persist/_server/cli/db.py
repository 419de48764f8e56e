"""`tt-persist db`, the commands that work on a database without a server."""

import contextlib
import json
import sys
import textwrap
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import click

from tt_persist._server.authorship import noun_of
from tt_persist._server.cli.common import db_option, keep_output_private, run
from tt_persist._server.operations import check as checking
from tt_persist._server.operations import resharding
from tt_persist._server.operations.snapshot import snapshot_sections
from tt_persist.backends import opening
from tt_persist.backends.maintenance import copying
from tt_persist.backends.maintenance.progress import Progress
from tt_persist.backends.opening import MAX_SHARD_COUNT

_SECONDS_BETWEEN_LINES = 5.0


@click.group()
def db() -> None:
    """Look after a database."""


@db.command()
@db_option
def upgrade(db: str) -> None:
    """Create the schema, or bring an older one up to date.

    Run it after installing a newer tt-persist, with the servers stopped. On a schema that is
    current it does nothing.
    """
    before, now = run(opening.upgrade(db))
    if before is None:
        click.echo(f"Created the schema at revision {now}.")
    elif before != now:
        click.echo(f"Upgraded the schema from revision {before} to {now}.")
    else:
        click.echo(f"The schema is up to date, at revision {now}.")


@db.command()
@db_option
@click.option("--repair", is_flag=True, help="Rebuild what can be derived. Stop the servers first.")
@click.option(
    "--discard",
    metavar="UUID",
    type=click.UUID,
    multiple=True,
    help="With --repair: delete a run or a stream that is beyond repair. May be repeated.",
)
def check(db: str, repair: bool, discard: tuple[uuid.UUID, ...]) -> None:
    """Verify everything that is stored, and name each broken run.

    It reads the database as of one moment, so servers may go on. The exit status is 1 if any
    damage remains.
    """
    if discard and not repair:
        raise click.UsageError("--discard needs --repair")
    ids = [str(run_id) for run_id in discard]
    with _showing_progress() as progress:
        summary = run(checking.check(db, _show, repair=repair, discard=ids, progress=progress))
    click.echo(_verdict(summary, repair))
    if summary.foreign:
        things = ", ".join(_counted(count, noun) for noun, count in sorted(summary.foreign.items()))
        click.echo(
            f"Not a server's: {things}. Their keys, checksums and continuity were checked. What "
            "their bytes mean, and whether a task, a timer or a listing is missing, was not."
        )
    if summary.failed_requests:
        click.echo(
            f"The outbox holds {_counted(summary.failed_requests, 'failed request')}; "
            "see `tt-persist outbox list`."
        )
    if summary.found > (summary.repairable if repair else 0):
        sys.exit(1)


@db.command()
@db_option
@click.option("--namespace", "-n", help="Only this namespace.")
@click.option("--workflow-id", "-w", help="Only this ID's runs, and their tasks.")
def snapshot(db: str, namespace: str | None, workflow_id: str | None) -> None:
    """Print what is stored, as of one moment, as JSON.

    It is for reading. To keep a database, use `db backup`.
    """
    keep_output_private()
    run(_print_snapshot(db, _text(namespace), _text(workflow_id)))


@db.command()
@db_option
@click.argument("file", type=click.Path(path_type=Path))
def backup(db: str, file: Path) -> None:
    """Write a consistent copy to a new SQLite FILE, while servers go on."""
    with _showing_progress() as progress:
        counts = run(copying.back_up(db, file.absolute(), progress))
    click.echo(f"Wrote {_extent(counts)} to {click.format_filename(file)}, and verified them.")


@db.command()
@click.argument("source_url")
@click.argument("target_url")
def copy(source_url: str, target_url: str) -> None:
    """Copy a database that nobody has open into an empty one, and verify it.

    Either may be SQLite or Postgres. The target gets all or nothing. Unless the source is a backup,
    it then refuses writes until `db reopen`, so that no work is left behind in it.

    Put Postgres passwords in PGPASSWORD or ~/.pgpass: other users can read a command line.
    """
    with _showing_progress() as progress:
        copied = run(copying.copy(source_url, target_url, progress))
    click.echo(f"Copied {_extent(copied.counts)}, and verified them.")
    if copied.closed_source:
        click.echo("The source now refuses writes. `tt-persist db reopen` undoes that.")


@db.command()
@db_option
def reopen(db: str) -> None:
    """Let the source of a `db copy` take writes again.

    It lacks whatever the copy has done since, and the two share nothing from then on.
    """
    click.echo("It takes writes again." if run(copying.reopen(db)) else "It takes writes already.")


@db.command()
@db_option
@click.option(
    "--shards", type=click.IntRange(1, MAX_SHARD_COUNT), required=True, help="The new shard count."
)
def reshard(db: str, shards: int) -> None:
    """Change the shard count of a stopped cluster, all or nothing."""
    with _showing_progress() as progress:
        before = run(resharding.reshard(db, shards, progress))
    click.echo(f"Resharded from {before} to {_counted(shards, 'shard')}.")


def _show(report: checking.Report) -> None:
    damage, where = report.damage, []
    if damage.key is not None:
        # IDs are printed as Python literals, so that none can forge a line or steer a terminal.
        kind = noun_of(damage.key.kind)
        where += [f"namespace {report.namespace!r}", f"{kind} {damage.key.workflow_id!r}"]
    if damage.run_id is not None:
        noun = "stream" if damage.key is None and damage.problem.endswith("stream") else "run"
        where.append(f"{noun} {damage.run_id}")
    if damage.shard_id is not None:
        where.append(f"shard {damage.shard_id}")
    parts = (damage.problem, ", ".join(where), f"{damage.detail} ({report.outcome})")
    print(": ".join(filter(None, parts)), flush=True)


def _verdict(summary: checking.Summary, repair: bool) -> str:
    checked = f"Checked {_counted(summary.runs, 'run')}"
    if not summary.found:
        return f"{checked}: no damage."
    found = f"{checked}: {_counted(summary.found, 'problem')}"
    if repair:
        return f"{found}, {summary.repairable:,} put right."
    return f"{found}, of which --repair can put {summary.repairable:,} right."


async def _print_snapshot(db: str, namespace: str | None, workflow_id: str | None) -> None:
    write = sys.stdout.write
    async with snapshot_sections(db, namespace, workflow_id) as sections:
        for place, (name, items) in enumerate(sections.items()):
            write(f'{"," if place else "{"}\n  "{name}": [')
            comma = ""
            async for item in items:
                write(f"{comma}\n{textwrap.indent(json.dumps(item, indent=2), '    ')}")
                comma = ","
            write("\n  ]" if comma else "]")
        write("\n}\n")


def _text(argument: str | None) -> str | None:
    if argument is not None and click.format_filename(argument) != argument:
        raise click.UsageError(f"{argument!a} is not valid Unicode")
    return argument


def _extent(counts: dict[str, int]) -> str:
    return f"{_counted(counts['tt_runs'], 'run')} in {_counted(sum(counts.values()), 'row')}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextlib.contextmanager
def _showing_progress() -> Iterator[Progress]:
    """Show progress on standard error: as a bar on a terminal, else as a line now and then."""
    if not sys.stderr.isatty():
        yield _ProgressLines()
        return
    import rich.console
    import rich.progress

    console = rich.console.Console(stderr=True, soft_wrap=True)
    # Output for the same terminal is redirected, so that it goes above the bar and not through it.
    with rich.progress.Progress(
        console=console, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("Opening", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


class _ProgressLines:
    def __init__(self) -> None:
        self._finished_stage = ""
        self._shown_at = time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        finishes = done == total and stage != self._finished_stage
        if finishes:
            self._finished_stage = stage
        if finishes or time.monotonic() - self._shown_at >= _SECONDS_BETWEEN_LINES:
            self._shown_at = time.monotonic()
            click.echo(f"{stage}: {done:,} of {total:,} rows", err=True)
