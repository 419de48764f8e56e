"""Group commit: whatever arrives while one batch is in flight forms the next."""

import asyncio
import copy
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, Generic, TypeVar

from prometheus_client import Histogram

from tt_persist._runtime.background import Background
from tt_persist.errors import OutcomeUnknown, StoreError, StoreUnavailable
from tt_persist.metrics import LATENCY_BUCKETS_SECONDS, REGISTRY

MAX_BATCH_WRITES = 512
MAX_BATCH_BYTES = 2 << 20
"""The maximum size of a batch. A write that is larger than this goes alone."""
_SMALL_WRITE_BYTES = 64 << 10
_SMALL_WRITES_SHARE = 0.25
"""How long small writes have priority after a large batch, as a share of the time that it took."""
_MAX_PRIORITY_SECONDS = 0.1
_FOLLOW_UP_SECONDS = 0.005
"""How long large writes wait, while small ones have priority, for one to lead to the next."""
_FULL_LANE_WRITES = 24
"""How many writes a lane must have ready to run a batch while the other's is in flight."""
_BUSY_WRITES = 4
"""How many writes a batch and those that arrived during it must come to for the next to gather."""
_GATHER_TURNS = 4
"""For how many turns of the event loop a batch gathers. A request takes a few to be written."""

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
"""An item, the future of its outcome, its size in bytes, and its key."""
_ITEM, _SIZE = itemgetter(0), itemgetter(2)


class BatchRejected(Exception):
    """The batch was rolled back for one of its items. `error` is that item's, once it is alone."""

    def __init__(self, error: StoreError) -> None:
        super().__init__(error)
        self.error = error


class _Lane(Generic[Item]):
    """A queue of writes that shares no rows with the other lane's, so their batches may overlap."""

    def __init__(self) -> None:
        self.ready: deque[_Write[Item]] = deque()
        self.in_flight = False


class GroupCommit(Generic[Item]):
    """A queue of writes that runs them in batches. There is no timer: a lone write never waits.

    A `StoreError` from `run_batch` is the outcome of all of its items. Writes with equal keys go in
    separate batches, in the order given. A cancelled caller's write still goes.

    Much of a batch's cost does not depend on its size. So while writes overlap, a batch that would
    be small first lets the event loop do the work that it has ready, which brings more writes.

    After a batch with a large write in it, the small writes have priority for a quarter of the time
    that it took. So a small write waits for one such batch, however many large writes are queued,
    and a workflow's next steps need not each wait for another.

    One batch is in flight, unless the caller sorts its writes into two lanes that share no rows.
    Then each lane that fills up runs a batch of its own, so that the database works on one while
    the other is being prepared. Under a lighter load the lanes share their batches.
    """

    def __init__(self, run_batch: Callable[[list[Item]], Awaitable[Outcomes]]) -> None:
        self._run_batch = run_batch
        self._lanes = (_Lane[Item](), _Lane[Item]())
        self._lane_order = list(self._lanes)
        # This maps each key that has a ready write to the writes that wait behind that one.
        self._behind: dict[Hashable, deque[_Write[Item]] | None] = {}
        self._drainers = Background()
        # A drainer waits on one of these for more work, which costs less than a new task.
        self._idle_drainers: list[asyncio.Future[None]] = []
        self._batches_in_flight = 0
        self._drainer_is_starting = self._small_writes_are_next = False
        self._priority_ends_at = 0.0
        self._loop = asyncio.get_running_loop()
        self._closed = False

    def submit(
        self, item: Item, size_bytes: int = 0, key: Hashable = None, lane: int = 0
    ) -> Awaitable[Any]:
        if self._closed:
            raise StoreUnavailable("the store is closed")
        future = self._loop.create_future()
        write = (item, future, size_bytes, key)
        own = self._lanes[lane]
        if key is None:
            own.ready.append(write)
        elif key not in self._behind:
            self._behind[key] = None
            own.ready.append(write)
        elif waiting := self._behind[key]:
            waiting.append(write)
        else:
            self._behind[key] = deque([write])
        if not (self._drainer_is_starting or own.in_flight) and self._can_go(own):
            self._start_drainer()
        return future

    async def close(self) -> None:
        """Refuse new writes, and finish those already submitted."""
        self._closed = True
        while self._wake_idle_drainer():
            pass
        await self._drainers.join()

    def _can_go(self, lane: _Lane[Item]) -> bool:
        enough = _FULL_LANE_WRITES if self._batches_in_flight else 1
        return not lane.in_flight and len(lane.ready) >= enough

    def _start_drainer(self) -> None:
        self._drainer_is_starting = True
        if not self._wake_idle_drainer():
            self._drainers.start(self._drain_until_closed()).add_done_callback(self._replace_if_due)

    def _replace_if_due(self, _ended_drainer: object) -> None:
        # `asyncio.run` ends by cancelling every task, and one may just have been told to start.
        if self._drainer_is_starting:
            self._start_drainer()

    def _wake_idle_drainer(self) -> bool:
        while self._idle_drainers:
            if not (woken := self._idle_drainers.pop()).cancelled():
                woken.set_result(None)
                return True
        return False

    async def _drain_until_closed(self) -> None:
        while True:
            await self._drain()
            if self._closed:
                return
            self._idle_drainers.append(woken := self._loop.create_future())
            await woken

    async def _drain(self) -> None:
        self._drainer_is_starting = False
        while lanes := list(filter(self._can_go, self._lane_order)):
            self._lane_order.reverse()
            if len(lanes) == 2 and all(len(lane.ready) >= _FULL_LANE_WRITES for lane in lanes):
                lanes.pop()
                self._start_drainer()
            batch = self._take_small_writes(lanes) if self._small_writes_are_next else []
            batch = batch or self._take_writes(lanes, only_small=False)
            self._batches_in_flight += 1
            for lane in lanes:
                lane.in_flight = True
            try:
                began_at = self._loop.time()
                await self._commit(batch)
                if max(map(_SIZE, batch)) > _SMALL_WRITE_BYTES:
                    self._give_small_writes_priority(began_at)
                elif self._small_writes_are_next:
                    await self._keep_or_end_priority()
                elif self._ready_count() and len(batch) + self._ready_count() >= _BUSY_WRITES:
                    await self._gather(began_at)
            except asyncio.CancelledError:
                _fail(batch, OutcomeUnknown("the store was stopped during the write"))
                while batch := self._take_writes(self._lane_order, only_small=False):
                    _fail(batch, StoreUnavailable("the store was stopped"))
                raise
            finally:
                self._batches_in_flight -= 1
                for lane in lanes:
                    lane.in_flight = False

    def _ready_count(self) -> int:
        return len(self._lanes[0].ready) + len(self._lanes[1].ready)

    async def _gather(self, last_batch_began_at: float) -> None:
        """Yield to the event loop, but not again once that has taken as long as the last batch.

        An idle loop turns at once. A timer would leave both it and the database idle.
        """
        now = self._loop.time()
        ends_at = now + (now - last_batch_began_at)
        for _ in range(_GATHER_TURNS):
            if self._ready_count() >= _FULL_LANE_WRITES or self._loop.time() >= ends_at:
                return
            await asyncio.sleep(0)

    def _give_small_writes_priority(self, large_batch_began_at: float) -> None:
        now = self._loop.time()
        share_seconds = (now - large_batch_began_at) * _SMALL_WRITES_SHARE
        self._small_writes_are_next = True
        self._priority_ends_at = now + min(share_seconds, _MAX_PRIORITY_SECONDS)

    async def _keep_or_end_priority(self) -> None:
        """End the small writes' priority if its time is up, or wait a moment for the next one."""
        if self._loop.time() >= self._priority_ends_at:
            self._small_writes_are_next = False
        elif {_is_large(write) for lane in self._lanes for write in lane.ready} == {True}:
            await asyncio.sleep(_FOLLOW_UP_SECONDS)

    def _take_small_writes(self, lanes: list[_Lane[Item]]) -> list[_Write[Item]]:
        for lane in lanes:
            lane.ready = deque(sorted(lane.ready, key=_is_large))
        return self._take_writes(lanes, only_small=True)

    def _take_writes(self, lanes: list[_Lane[Item]], *, only_small: bool) -> list[_Write[Item]]:
        batch: list[_Write[Item]] = []
        free_bytes = MAX_BATCH_BYTES
        for lane in lanes:
            ready = lane.ready
            for _ in range(min(len(ready), MAX_BATCH_WRITES - len(batch))):
                if only_small and _is_large(ready[0]):
                    break
                free_bytes -= ready[0][2]
                if free_bytes < 0 and batch:
                    return batch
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
            outcomes = await self._run_batch(list(map(_ITEM, batch)))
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


def _is_large(write: _Write[Item]) -> bool:
    return write[2] > _SMALL_WRITE_BYTES


def _fail(batch: list[_Write[Item]], error: StoreError, cause: BaseException | None = None) -> None:
    for _, future, _, _ in batch:
        if not future.done():
            future.set_exception(copy_for_caller(error, cause))


def copy_for_caller(error: Exception, cause: BaseException | None) -> Exception:
    """Copy a batch's error. It gathers a traceback as it is raised, so callers cannot share it."""
    own = copy.copy(error)
    own.__cause__ = cause
    return own
