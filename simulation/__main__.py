"""The simulator's command line."""

import functools
import gc
import multiprocessing
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import click

from simulation.engine.run import simulate_engine
from simulation.run import Outcome, Violation, simulate
from simulation.workloads import WORKLOADS

_SEEDS_PER_PROGRESS_LINE = 500


class _Report(NamedTuple):
    seed: int
    violations: list[Violation]
    faults: Counter[str]
    cpu_seconds: float
    lines: list[str]


def _seeds(_context: click.Context, _option: click.Parameter, text: str) -> range:
    first, is_range, end = text.partition(":")
    try:
        seeds = range(int(first), int(end) if is_range else int(first) + 1)
    except ValueError:
        raise click.BadParameter("give one seed, or a range such as 0:100") from None
    if not seeds:
        raise click.BadParameter("the range is empty; its end is not included")
    return seeds


@click.command()
@click.option(
    "--seeds",
    default="0:100",
    show_default=True,
    callback=_seeds,
    help="One seed, or FIRST:END, which stops before END.",
)
@click.option("--jobs", default=1, type=click.IntRange(1), help="How many processes to use.")
@click.option(
    "--workload",
    "workloads",
    multiple=True,
    default=tuple(WORKLOADS),
    type=click.Choice(tuple(WORKLOADS)),
    help="Play only this workload. May be repeated.",
)
@click.option("--engine", is_flag=True, help="Run an engine on tt_persist.ownership instead.")
@click.option("--trace", is_flag=True, help="Print every call, write and fault.")
@click.option("--digest", is_flag=True, help="Print a hash of each run's trace and histories.")
def main(
    seeds: range, jobs: int, workloads: Sequence[str], engine: bool, trace: bool, digest: bool
) -> None:
    """Run History and Matching under seeded faults. Exits with 1 if a guarantee is broken."""
    failed, faults, cpu_seconds = [], Counter[str](), 0.0
    play = simulate_engine if engine else functools.partial(simulate, workloads=workloads)
    run = functools.partial(_run, play=play, trace=trace, digest=digest)
    for count, report in enumerate(_reports(run, seeds, jobs), 1):
        for line in report.lines:
            click.echo(line)
        for checker, detail in report.violations:
            click.echo(f"seed {report.seed}: {checker}: {detail}")
        failed += [report.seed] * bool(report.violations)
        faults += report.faults
        cpu_seconds += report.cpu_seconds
        if count % _SEEDS_PER_PROGRESS_LINE == 0:
            click.echo(f"{count} seeds run, {len(failed)} failed", err=True)
    click.echo("Faults: " + ", ".join(f"{kind} {count}" for kind, count in sorted(faults.items())))
    click.echo(
        f"{len(seeds) - len(failed)} of {len(seeds)} seeds passed, "
        f"at {1000 * cpu_seconds / len(seeds):.0f} ms of CPU each."
    )
    if failed:
        raise click.ClickException(f"To see the first failure, use --seeds {failed[0]} --trace")


def _reports(run: functools.partial[_Report], seeds: range, jobs: int) -> Iterator[_Report]:
    # Otherwise a third of the time goes to scanning the imported modules for garbage.
    gc.freeze()
    gc.set_threshold(50_000)
    if jobs == 1:
        yield from map(run, seeds)
    else:
        with multiprocessing.get_context("fork").Pool(jobs) as pool:
            yield from pool.imap(run, seeds, chunksize=10)


def _run(seed: int, *, play: Callable[[int], Outcome], trace: bool, digest: bool) -> _Report:
    began = time.process_time()
    plan, world, violations = play(seed)
    lines = []
    if trace:
        lines.append(str(plan))
        for at, *words in world.trace:
            shown = (f"{len(word)} bytes" if isinstance(word, bytes) else word for word in words)
            lines.append(f"{at:9.4f} {' '.join(map(str, shown))}")
    if digest:
        lines.append(f"seed {seed}: {world.digest()}")
    return _Report(seed, violations, world.faults, time.process_time() - began, lines)


if __name__ == "__main__":
    main()
