"""What a host holds, as an iterator that any number of loops can follow."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Changes:
    """A series of events. A loop takes `next` before it looks, and so misses no change."""

    def __init__(self) -> None:
        self.next = asyncio.Event()
        self.have_ended = False

    def announce(self) -> None:
        self.next.set()
        self.next = asyncio.Event()

    def end(self) -> None:
        self.have_ended = True
        self.announce()


class Holdings(Generic[T]):
    """The shards that a host holds, in the order in which it took them."""

    def __init__(self) -> None:
        self._numbers: dict[T, int] = {}
        self._last_number = 0
        self._changes = Changes()

    def add(self, held: T) -> None:
        self._last_number += 1
        self._numbers[held] = self._last_number
        self._changes.announce()

    def remove(self, held: T) -> None:
        del self._numbers[held]

    def close(self) -> None:
        self._changes.end()

    async def follow(self) -> AsyncIterator[T]:
        """Yield what is held now, and then each that is added, until `close`."""
        seen = 0
        while not self._changes.have_ended:
            changed = self._changes.next
            unseen, seen = self._added_after(seen), self._last_number
            for held in unseen:
                if held in self._numbers:
                    yield held
            await changed.wait()

    def _added_after(self, number: int) -> list[T]:
        newest_first = reversed(self._numbers)
        return [*itertools.takewhile(lambda held: self._numbers[held] > number, newest_first)][::-1]
