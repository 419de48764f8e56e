"""The lanes of a backlog: how far each has been read, and how far its rows may be removed."""

from collections import deque
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar


class Entry(Protocol):
    """A task as its owner keeps it in memory."""

    task_id: int
    """The ID of its row, once it is stored."""


EntryT = TypeVar("EntryT", bound=Entry)


@dataclass(slots=True)
class Tally:
    """The tasks of several lanes, counted as they change so that nobody has to add them up."""

    stored: int = 0
    """How many are stored and unfinished. It is an estimate after the lease was taken again."""
    unwritten: int = 0


class Lane(Generic[EntryT]):
    """The tasks that are stored under one value of the store's `priority`, in order of their IDs.

    From its head, a lane holds rows that have been read, finished or not, and rows that have not.
    """

    def __init__(self, number: int, tally: Tally) -> None:
        self.number = number
        self.tally = tally
        self.buffer: deque[EntryT] = deque()
        """The tasks that have been read and not yet handed out."""
        self.unwritten_count = 0
        self.has_unread = False
        self.unread_count = 0
        self.read_level = 0
        self.unfinished: dict[int, None] = {}
        """The IDs that have been read and must stay in the store, in order."""
        self.finished_count = 0
        """How many tasks have been finished since rows were last removed."""
        self.acknowledged_level = 0

    def has_rows(self) -> bool:
        """Say whether the store holds rows of this lane, or is about to."""
        is_read = self.unfinished or self.finished_count
        return bool(is_read or self.has_unread or self.unwritten_count)

    def finished_level(self) -> int:
        """Return the ID at and below which no task is needed any more."""
        return next(iter(self.unfinished)) - 1 if self.unfinished else self.read_level

    def note_unwritten(self, change: int) -> None:
        self.unwritten_count += change
        self.tally.unwritten += change

    def note_unread(self, has_unread: bool, count: int) -> None:
        count = max(0, count) if has_unread else 0
        self.tally.stored += count - self.unread_count
        self.has_unread, self.unread_count = has_unread, count

    def note_read(self, task_id: int) -> None:
        self.read_level = task_id
        self.unfinished[task_id] = None
        self.tally.stored += 1

    def note_finished(self, task_id: int) -> None:
        del self.unfinished[task_id]
        self.finished_count += 1
        self.tally.stored -= 1
