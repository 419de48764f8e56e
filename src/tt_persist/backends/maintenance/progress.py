"""Reports of how far long work has come."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""A function that is given a stage's name, how many of its rows are done, and how many it has."""


class Meter:
    """A count of the rows that one stage has done."""

    def __init__(self, progress: Progress | None, stage: str, total: int) -> None:
        self._progress, self._stage, self._total = progress, stage, total
        self._done = 0
        self.advance(0)

    def advance(self, rows: int) -> None:
        self._done = min(self._done + rows, self._total)
        if self._progress is not None:
            self._progress(self._stage, self._done, self._total)
