"""A bound on the bytes that concurrent pieces of work hold together."""

import asyncio
from collections import deque


class ByteBudget:
    """A budget of bytes that are taken and given back. Waiters are served in order.

    A piece of work that is larger than the whole budget is let in alone.
    """

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._taken_bytes = 0
        self._waiting: deque[tuple[asyncio.Future[None], int]] = deque()

    def try_take(self, size_bytes: int) -> bool:
        if self._waiting or not self._fits(size_bytes):
            return False
        self._taken_bytes += size_bytes
        return True

    async def take(self, size_bytes: int) -> None:
        if self.try_take(size_bytes):
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiting.append((granted, size_bytes))
        try:
            await granted
        except asyncio.CancelledError:
            self.give_back(0 if granted.cancelled() else size_bytes)
            raise

    def give_back(self, size_bytes: int) -> None:
        self._taken_bytes -= size_bytes
        while self._waiting:
            granted, wanted_bytes = self._waiting[0]
            if not granted.cancelled():
                if not self._fits(wanted_bytes):
                    return
                self._taken_bytes += wanted_bytes
                granted.set_result(None)
            self._waiting.popleft()

    def _fits(self, size_bytes: int) -> bool:
        return not self._taken_bytes or self._taken_bytes + size_bytes <= self._limit_bytes
