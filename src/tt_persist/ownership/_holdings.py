"""What a host holds, as an iterator that any number of loops can follow."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Holdings(Generic[T]):
    """The shards or backlogs that a host holds, in the order in which it took them."""

    def __init__(self) -> None:
        self._numbers: dict[T, int] = {}
        self._last_number = 0
        self._changed = asyncio.Event()
        self._is_closed = False

    def add(self, held: T) -> None:
        self._last_number += 1
        self._numbers[held] = self._last_number
        self._announce()

    def remove(self, held: T) -> None:
        del self._numbers[held]

    def close(self) -> None:
        self._is_closed = True
        self._announce()

    async def follow(self) -> AsyncIterator[T]:
        """Yield what is held now, and then each that is added, until `close`."""
        seen = 0
        while not self._is_closed:
            changed = self._changed
            unseen, seen = self._added_after(seen), self._last_number
            for held in unseen:
                if held in self._numbers:
                    yield held
            await changed.wait()

    def _added_after(self, number: int) -> list[T]:
        newest_first = reversed(self._numbers)
        return [*itertools.takewhile(lambda held: self._numbers[held] > number, newest_first)][::-1]

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
