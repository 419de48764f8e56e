"""Group commit: whatever arrives while one batch is in flight forms the next."""

import asyncio
import contextvars
import copy
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from prometheus_client import Histogram

from tt_persist.errors import OutcomeUnknown, StoreError, StoreUnavailable
from tt_persist.metrics import LATENCY_BUCKETS_SECONDS, REGISTRY

MAX_BATCH_WRITES = 512
MAX_BATCH_BYTES = 4 << 20
"""A write larger than this goes alone."""

_COMMIT_SECONDS = Histogram(
    "tt_persist_commit_seconds",
    "Time the database takes to make one batch of writes durable.",
    buckets=LATENCY_BUCKETS_SECONDS,
    registry=REGISTRY,
)
_BATCH_WRITES = Histogram(
    "tt_persist_commit_batch_writes",
    "Writes in one batch.",
    buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256, MAX_BATCH_WRITES),
    registry=REGISTRY,
)

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Outcomes = Sequence[Any] | None
"""One result or exception for each item. None means that all succeeded, with no result."""
_Write = tuple[Item, "asyncio.Future[Any]", int, Hashable]


class BatchRejected(Exception):
    """The batch was rolled back for one of its items. `error` is that item's, once it is alone."""

    def __init__(self, error: StoreError) -> None:
        super().__init__(error)
        self.error = error


class GroupCommit(Generic[Item]):
    """A queue of writes with one batch in flight. There is no timer: a lone write never waits.

    A `StoreError` from `run_batch` is the outcome of all of its items. Writes with equal keys go
    in separate batches, in the order given. A cancelled caller's write still goes.
    """

    def __init__(self, run_batch: Callable[[list[Item]], Awaitable[Outcomes]]) -> None:
        self._run_batch = run_batch
        self._ready: deque[_Write[Item]] = deque()
        # Each key that has a ready write, with the writes that wait behind that one.
        self._behind: dict[Hashable, deque[_Write[Item]] | None] = {}
        self._drainer: asyncio.Task[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._closed = False

    def submit(self, item: Item, size_bytes: int = 0, key: Hashable = None) -> Awaitable[Any]:
        if self._closed:
            raise StoreUnavailable("the store is closed")
        future = self._loop.create_future()
        write = (item, future, size_bytes, key)
        if key is None:
            self._ready.append(write)
        elif key not in self._behind:
            self._behind[key] = None
            self._ready.append(write)
        elif waiting := self._behind[key]:
            waiting.append(write)
        else:
            self._behind[key] = deque([write])
        if self._drainer is None:
            self._drainer = self._loop.create_task(self._drain(), context=contextvars.Context())
        return future

    async def close(self) -> None:
        """Refuse new writes, and finish those already submitted."""
        self._closed = True
        if self._drainer is not None:
            await asyncio.wait([self._drainer])

    async def _drain(self) -> None:
        batch: list[_Write[Item]] = []
        try:
            while self._ready:
                batch = self._take_batch()
                await self._commit(batch)
        except asyncio.CancelledError:
            _fail(batch, OutcomeUnknown("the store was stopped during the write"))
            while self._ready:
                _fail(self._take_batch(), StoreUnavailable("the store was stopped"))
            raise
        finally:
            self._drainer = None

    def _take_batch(self) -> list[_Write[Item]]:
        ready, room_bytes = self._ready, MAX_BATCH_BYTES
        batch: list[_Write[Item]] = []
        for _ in range(min(len(ready), MAX_BATCH_WRITES)):
            room_bytes -= ready[0][2]
            if room_bytes < 0 and batch:
                break
            write = ready.popleft()
            batch.append(write)
            key = write[3]
            if key is not None and (waiting := self._behind.pop(key)):
                ready.append(waiting.popleft())
                self._behind[key] = waiting
        return batch

    async def _commit(self, batch: list[_Write[Item]]) -> None:
        started_at = self._loop.time()
        try:
            outcomes = await self._run_batch([write[0] for write in batch])
            if outcomes is None:
                outcomes = [None] * len(batch)
            for write, outcome in zip(batch, outcomes, strict=True):
                future = write[1]
                if future.done():
                    continue
                if outcome is not None and isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
        except BatchRejected as rejected:
            if len(batch) == 1:
                _fail(batch, rejected.error, rejected.__cause__)
            else:
                await self._commit(batch[: len(batch) // 2])
                await self._commit(batch[len(batch) // 2 :])
        except StoreError as error:
            _fail(batch, error, error.__cause__)
        except Exception as error:
            logger.exception("a batch of writes failed unexpectedly")
            _fail(batch, OutcomeUnknown(f"the write failed unexpectedly: {error!r}"), error)
        else:
            _COMMIT_SECONDS.observe(self._loop.time() - started_at)
            _BATCH_WRITES.observe(len(batch))


def _fail(batch: list[_Write[Item]], error: StoreError, cause: BaseException | None = None) -> None:
    for _, future, _, _ in batch:
        if not future.done():
            # An exception gathers a traceback as it is raised, so callers cannot share one.
            own = copy.copy(error)
            own.__cause__ = cause
            future.set_exception(own)
