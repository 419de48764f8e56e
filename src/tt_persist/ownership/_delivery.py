"""Deliveries, and the mailbox that turns a queue's calls to its processor into an iterator."""

import asyncio
import logging
from collections.abc import Callable
from types import TracebackType
from typing import Generic, Self, TypeVar

from tt_persist.ownership._errors import Abandoned, WrongOwner
from tt_persist.ownership._key_locks import is_in_transaction
from tt_persist.ownership._retries import is_transient

T = TypeVar("T")

_log = logging.getLogger(__name__)


class _Attempt(Generic[T]):
    """One attempt at an item. It outlives its `Delivery`, which the user may drop."""

    def __init__(self, item: T) -> None:
        self.item = item
        self.failure: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self.block: asyncio.Timeout | None = None
        """The means to cancel the user's block, while that runs."""
        self.revoked: WrongOwner | None = None

    def settle(self, failure: Exception | None) -> None:
        if not self.failure.done():
            self.failure.set_result(failure)

    def revoke(self, why: WrongOwner) -> None:
        self.revoked = why
        if self.block is None:
            self.settle(why)
        else:
            self.block.reschedule(0)


class Delivery(Generic[T]):
    """A task or a timer to work on, in `async with delivery as item`.

    It is finished only if that block ends without an exception. Otherwise it is delivered again
    after a backoff, as it is if the delivery is dropped unopened. The block logs and swallows any
    `Exception`, so the loop around it goes on. If the lease ends, the block is cancelled.

    Open transactions inside the block. A delivery that is opened inside a transaction would be
    finished before that commits, so it raises `RuntimeError`.
    """

    def __init__(self, attempt: _Attempt[T]) -> None:
        self._attempt, self._is_opened = attempt, False

    async def __aenter__(self) -> T:
        if self._is_opened:
            raise RuntimeError("a delivery can be opened only once")
        if is_in_transaction():
            raise RuntimeError(
                "open the transaction inside the delivery's block, and not around it: "
                "the delivery would be finished before the transaction commits"
            )
        self._is_opened, attempt = True, self._attempt
        attempt.block = await asyncio.timeout_at(0 if attempt.revoked else None).__aenter__()
        return attempt.item

    async def __aexit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        attempt = self._attempt
        block, attempt.block = attempt.block, None
        assert block is not None
        try:
            await block.__aexit__(error_type, error, traceback)
        except TimeoutError:
            error = attempt.revoked
        if attempt.revoked and isinstance(error, Exception) and not is_transient(error):
            # Its queue has been handed over, and so would not log this.
            _log.error("a delivery failed as its lease ended", exc_info=error)
            error = attempt.revoked
        if error is None or isinstance(error, Exception):
            attempt.settle(error)
            return True
        attempt.settle(Abandoned("its block was cancelled"))
        return False

    def __del__(self) -> None:
        loop = self._attempt.failure.get_loop()
        if not self._is_opened and not loop.is_closed():
            # The garbage collector may run on any thread.
            loop.call_soon_threadsafe(self._attempt.settle, Abandoned("it was never opened"))


class Mailbox(Generic[T]):
    """An iterator of deliveries for one lease. Each goes to one of the loops that read it."""

    def __init__(self, is_wanted: Callable[[T], bool] = lambda item: True) -> None:
        self._is_wanted = is_wanted
        self._waiting: asyncio.Queue[_Attempt[T] | None] = asyncio.Queue()
        self._unsettled: dict[_Attempt[T], None] = {}
        self._next_owner: str | None = None

    @property
    def has_open_delivery(self) -> bool:
        return any(attempt.block is not None for attempt in self._unsettled)

    async def deliver(self, item: T) -> None:
        """Return once the user has finished the item, or raise what kept them from it."""
        if self._next_owner is not None:
            raise WrongOwner(self._next_owner)
        attempt = _Attempt(item)
        self._unsettled[attempt] = None
        self._waiting.put_nowait(attempt)
        try:
            if (failure := await attempt.failure) is not None:
                raise failure
        finally:
            del self._unsettled[attempt]

    def close(self, next_owner: str) -> None:
        """End the loops that read it, and cancel the blocks that are running."""
        if self._next_owner is None:
            self._next_owner = next_owner
            for attempt in self._unsettled:
                attempt.revoke(WrongOwner(next_owner))
            self._waiting.put_nowait(None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delivery[T]:
        while (attempt := await self._waiting.get()) is not None:
            if not attempt.failure.done() and self._is_wanted(attempt.item):
                return Delivery(attempt)
            attempt.settle(None)
        self._waiting.put_nowait(None)  # For the other loops.
        raise StopAsyncIteration
