"""The progress of long commands, shown on standard error."""

import contextlib
import sys
import time
from collections.abc import Iterator

import click

from tt_persist.backends.maintenance.progress import Progress

_SECONDS_BETWEEN_LINES = 5.0


@contextlib.contextmanager
def showing_progress() -> Iterator[Progress]:
    """Show progress as a bar on a terminal, and elsewhere as a line now and then."""
    if not sys.stderr.isatty():
        yield _Lines()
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


class _Lines:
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
