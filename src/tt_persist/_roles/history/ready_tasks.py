"""The tasks that wait to be started, in lines that take turns."""

from collections import deque
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

_ItemT = TypeVar("_ItemT")

RUNNING_PER_LINE = 160
"""Fewer than a queue runs at once, so that one line's slow tasks leave room for the others."""
_STARTS_PER_ITERATION = 8
"""For one line, in one iteration of the event loop. Every other call waits for that iteration."""
_SHORT_LINE_TASKS = 8


class Line(Generic[_ItemT]):
    """The waiting tasks that share a key, first in, first out."""

    __slots__ = ("awaits_turn", "key", "running", "starting", "waiting")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.waiting: deque[_ItemT] = deque()
        self.running = self.starting = 0
        self.awaits_turn = False

    def take(self, count: int) -> list[_ItemT]:
        return [self.waiting.popleft() for _ in range(min(len(self.waiting), count))]


class ReadyTasks(Generic[_ItemT]):
    """Hands out batches round-robin. The taker calls `note_begun`, then `note_ended`, for each."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, Line[_ItemT]] = {}
        self._turns: deque[Line[_ItemT]] = deque()

    def add(self, key: Hashable, item: _ItemT) -> None:
        line = self._lines.get(key)
        if line is None:
            line = self._lines[key] = Line(key)
        line.waiting.append(item)
        self._give_turn(line)

    def is_short(self, key: Hashable, maximum_lines: int) -> bool:
        """Whether the key has few tasks under way, and is one of few keys that have any."""
        line = self._lines.get(key)
        if line is None:
            return len(self._lines) < maximum_lines
        few_tasks = len(line.waiting) + line.running < _SHORT_LINE_TASKS
        return few_tasks and len(self._lines) <= maximum_lines

    def take(self, batch_size: int) -> tuple[Line[_ItemT], list[_ItemT]] | None:
        while self._turns:
            line = self._turns.popleft()
            line.awaits_turn = False
            # A batch that was filled up after its turn may have emptied the line.
            if batch := line.take(batch_size):
                line.running += 1
                line.starting += 1
                self._give_turn(line)
                return line, batch
        return None

    def note_begun(self, line: Line[_ItemT]) -> None:
        line.starting -= 1
        self._give_turn(line)

    def note_ended(self, line: Line[_ItemT]) -> None:
        line.running -= 1
        if line.waiting:
            self._give_turn(line)
        elif not line.running:
            del self._lines[line.key]

    def drain(self, batch_size: int) -> Iterator[list[_ItemT]]:
        """All the waiting tasks, for a queue that takes no turns."""
        lines, self._lines = self._lines, {}
        self._turns.clear()
        for line in lines.values():
            while line.waiting:
                yield line.take(batch_size)

    def _give_turn(self, line: Line[_ItemT]) -> None:
        if (
            line.waiting
            and not line.awaits_turn
            and line.running < RUNNING_PER_LINE
            and line.starting < _STARTS_PER_ITERATION
        ):
            line.awaits_turn = True
            self._turns.append(line)
