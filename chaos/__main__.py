"""The chaos command's command line."""

import asyncio
import logging
import math
import random
import signal
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig

from chaos.cluster import PostgresCluster
from chaos.cluster_faults import CLUSTER_FAULTS
from chaos.hosts import DidNotStart
from chaos.load import Problem
from chaos.run import Settings, run
from chaos.sqlite import SQLITE_FAULTS, SqliteServer
from chaos.workflows import WORKFLOWS_PER_ORDER
from tt_persist.testing.postgres import NoPostgres

_FAULTS = (*CLUSTER_FAULTS, *SQLITE_FAULTS)
_PROBLEMS_SHOWN = 20


@click.command()
@click.option(
    "--workflows",
    default=5000,
    show_default=True,
    type=click.IntRange(1),
    help="The fewest to run on Postgres, two for each order. SQLite's come on top.",
)
@click.option("--seed", type=int, help="Fixes the faults' order and moments. Random by default.")
@click.option(
    "--fault",
    "names",
    multiple=True,
    default=_FAULTS,
    type=click.Choice(_FAULTS),
    metavar="NAME",
    help=f"Only this fault. May be repeated. One of: {', '.join(_FAULTS)}.",
)
@click.option(
    "--concurrency",
    default=50,
    show_default=True,
    type=click.IntRange(1, 1000),
    help="Orders at a time.",
)
@click.option(
    "--patience",
    default=60,
    show_default=True,
    type=click.IntRange(1),
    metavar="SECONDS",
    help="Orders are stuck if none finishes for this long.",
)
@click.option(
    "--logs",
    default="build/chaos",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Each run keeps its logs in a new directory under this one.",
)
def main(
    workflows: int,
    seed: int | None,
    names: Sequence[str],
    concurrency: int,
    patience: int,
    logs: Path,
) -> None:
    """Run real servers under SDK load through faults. Exits with 1 if a guarantee is broken."""
    seed = random.randrange(1_000_000) if seed is None else seed
    try:
        logs.mkdir(parents=True, exist_ok=True)
        logs = Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=logs))
    except OSError as error:
        raise click.ClickException(f"cannot keep logs in {logs}: {error.strerror}") from None
    click.echo(f"Seed {seed}. Logs are in {logs}")
    logging.basicConfig(filename=logs / "sdk.log", format="%(asctime)s %(name)s %(message)s")
    forwarding = LogForwardingConfig(logging.getLogger("sdk"))
    sdk_logs = LoggingConfig(LoggingConfig.default.filter, forwarding)
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=sdk_logs)))
    rounds = sum(name in CLUSTER_FAULTS for name in names) or len(names)
    settings = Settings(
        orders_per_fault=math.ceil(workflows / WORKFLOWS_PER_ORDER / rounds),
        concurrency=concurrency,
        patience_seconds=patience,
        say=click.echo,
    )
    try:
        problems = asyncio.run(_run_all(names, random.Random(seed), logs, settings))
    except NoPostgres as error:
        raise click.ClickException(f"Postgres and PgBouncer are needed: {error}") from None
    except DidNotStart as error:
        raise click.ClickException(str(error)) from None
    except asyncio.CancelledError:
        raise click.Abort from None
    for problem in problems[:_PROBLEMS_SHOWN]:
        click.echo(f"{problem.kind}: {problem.subject}: {problem.detail}")
    if problems:
        raise click.ClickException(f"{len(problems)} problems with --seed {seed}")
    click.echo("\nEvery guarantee held.")


async def _run_all(
    names: Sequence[str], chance: random.Random, logs: Path, settings: Settings
) -> list[Problem]:
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A second signal must not cut the cleaning up short.
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: task.cancelling() or task.cancel()
        )
    problems = []
    for kind, known in ((PostgresCluster, CLUSTER_FAULTS), (SqliteServer, SQLITE_FAULTS)):
        if faults := [(name, known[name]) for name in names if name in known]:
            chance.shuffle(faults)
            problems += await run(kind(logs, chance), faults, settings)
    return problems


if __name__ == "__main__":
    main()
