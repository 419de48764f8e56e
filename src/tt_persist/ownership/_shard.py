"""A shard as an engine of the user's sees it: transactions, and iterators over its queues."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from tt_persist._runtime.clock import Clock
from tt_persist._runtime.gate import Gate
from tt_persist.errors import InvalidRequest
from tt_persist.execution import (
    ExecutionStore,
    Queue,
    QueueTask,
    TimerTask,
    WorkflowKey,
    shard_of,
)
from tt_persist.ownership._arguments import check_key
from tt_persist.ownership._controller import ShardController
from tt_persist.ownership._delivery import Delivery, Mailbox
from tt_persist.ownership._holdings import Holdings
from tt_persist.ownership._key_locks import KeyLocks
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._retries import RetryPolicy
from tt_persist.ownership._shard_queues.host import Processors
from tt_persist.ownership._shard_queues.immediate_queue import TaskProcessor
from tt_persist.ownership._shard_queues.ready_tasks import MAX_RUNNING_PER_FLOW
from tt_persist.ownership._shard_queues.shard_tasks import Item
from tt_persist.ownership._shard_queues.timer_queue import TimerProcessor, TimerQueue
from tt_persist.ownership._transaction import Transaction


class OwnedShard:
    """A shard under one lease. When the lease ends, its iterators end and its writes are refused.

    A shard that is taken again is a new `OwnedShard`, so a cache that lives as long as this object
    is never out of date for a write.
    """

    def __init__(self, lease: Lease, store: ExecutionStore, timers: TimerQueue) -> None:
        self._lease, self._store = lease, store
        self._is_unspent = partial(timers.is_unspent, lease)
        self._tasks = {queue: Mailbox[QueueTask]() for queue in Queue}
        self._timers = Mailbox[TimerTask](self._is_unspent)
        self._finished_timers: set[TimerTask] = set()
        """The timers whose blocks have ended, and which are still to be spent."""
        self._locks = KeyLocks()

    @property
    def shard_id(self) -> int:
        """The shard's ID, which the execution store's reads take."""
        return self._lease.held.shard_id

    @property
    def is_owned(self) -> bool:
        """Whether the lease still holds, as far as this host knows."""
        return self._lease.is_held

    @contextlib.asynccontextmanager
    async def transaction(self, key: WorkflowKey) -> AsyncIterator[Transaction]:
        """Lock a key for an `async with` block, and commit when that ends without an exception.

        Raises `WrongOwner` if the lease has ended, and otherwise what the store's commit raises.
        After `OutcomeUnknown` the shard is taken again, and a new transaction sees what happened.
        """
        check_key(key)
        if shard_of(key.namespace_id, key.workflow_id, self._store.shard_count) != self.shard_id:
            raise InvalidRequest(
                f"{key.workflow_id!r} is not in shard {self.shard_id}; use owner.transaction(key)"
            )
        async with self._locks.hold(key):
            self._lease.require_held()
            transaction = Transaction(self._lease, self._store, key, self._is_unspent)
            try:
                yield transaction
                await transaction._commit()
            finally:
                transaction._end()

    def tasks(self, queue: Queue) -> AsyncIterator[Delivery[QueueTask]]:
        """Deliver each committed task of a queue at least once, those of earlier owners too."""
        return self._tasks[Queue(queue)]

    def timers(self) -> AsyncIterator[Delivery[TimerTask]]:
        """Deliver each timer when it is due, until a transaction spends it or it is finished."""
        return self._timers

    async def confirm(self) -> None:
        """Raise `WrongOwner` unless the database agrees that this host still has the lease."""
        await self._lease.confirm()

    async def _fire(self, timer: TimerTask) -> None:
        try:
            if timer not in self._finished_timers:
                await self._timers.deliver(timer)
                self._finished_timers.add(timer)
            if self._is_unspent(timer):
                async with self.transaction(timer.key) as transaction:
                    transaction.spend_timer(timer)
        finally:
            if not self._is_unspent(timer):
                self._finished_timers.discard(timer)

    def _close(self) -> None:
        self._timers.close(self._lease.next_owner)
        for mailbox in self._tasks.values():
            mailbox.close(self._lease.next_owner)


class OwnedShards(ShardController[OwnedShard]):
    """The shards of an engine's host, whose processors pass each task to the shard's iterator."""

    def __init__(
        self, address: str, store: ExecutionStore, clock: Clock, on_lost: Callable[[], None]
    ) -> None:
        # Every shard can fill its own slots, so that one slow loop does not hold up the others.
        concurrency = MAX_RUNNING_PER_FLOW * store.shard_count
        tasks = TaskProcessor(self._deliver, batch_size=1, concurrency=concurrency, by_shard=True)
        timers = TimerProcessor(self._fire, by_shard=True)
        work = Processors(dict.fromkeys(Queue, tasks), timers, RetryPolicy())
        super().__init__(address, work, store, clock, Gate())
        self.holdings, self._on_lost = Holdings[OwnedShard](), on_lost

    def shard_id_of(self, key: WorkflowKey) -> int:
        return shard_of(key.namespace_id, key.workflow_id, self._shard_count)

    def _load(self, lease: Lease) -> OwnedShard:
        shard = OwnedShard(lease, self._store, self._queues.timers)
        self.holdings.add(shard)
        return shard

    def _unload(self, shard: OwnedShard) -> None:
        self.holdings.remove(shard)
        shard._close()
        if self._owner_of(shard.shard_id) == self._address != shard._lease.next_owner:
            self._on_lost()

    async def _deliver(self, items: Sequence[Item]) -> None:
        (item,) = items
        shard = self._shards[item.shard.lease.held.shard_id]
        await shard._tasks[item.task.queue].deliver(item.task)

    async def _fire(self, timer: TimerTask) -> None:
        await self._shards[self.shard_id_of(timer.key)]._fire(timer)
