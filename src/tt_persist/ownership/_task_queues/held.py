"""The task queues of an engine's host, each taken when it is wanted and kept while it is used."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial
from weakref import WeakValueDictionary

from tt_persist._runtime.background import Background
from tt_persist._runtime.gate import Gate
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.ownership._errors import WrongOwner
from tt_persist.ownership._holdings import Changes
from tt_persist.ownership._retries import retry_seconds
from tt_persist.ownership._task_queues.backlog import OwnedBacklog
from tt_persist.ownership._task_queues.deliverer import BacklogDeliverer
from tt_persist.ownership._task_queues.keeper import ReadAhead
from tt_persist.ownership._task_queues.upkeep import IDLE_SECONDS, LOADED_QUEUES, Sweeper, Takes
from tt_persist.tasks import TaskQueueKey, TaskStore


class OwnedTaskQueues:
    """The backlogs that one host holds."""

    def __init__(self, address: str, store: TaskStore, on_lost: Callable[[], None]) -> None:
        self._address, self._store, self._on_lost = address, store, on_lost
        self._owner_of: Callable[[tuple[str, str]], str | None] = lambda name: None
        self._held: dict[TaskQueueKey, BacklogDeliverer] = {}
        self._given_out = WeakValueDictionary[TaskQueueKey, OwnedBacklog]()
        """The backlogs that the program still refers to, which are therefore not idle."""
        self._jobs, self._closings = Background(), Background()
        self._takes, self._sweeper = Takes[TaskQueueKey](self._jobs), Sweeper(self._sweep, Gate())
        self._read_ahead, self._changes = ReadAhead(), Changes()

    async def backlog(self, key: TaskQueueKey) -> OwnedBacklog:
        while (deliverer := self._held.get(key)) is None:
            if (owner := self._owner(key)) != self._address:
                raise WrongOwner(owner)
            taking = self._takes.under_way
            if key not in taking and len(self._held) + len(taking) >= LOADED_QUEUES:
                raise StoreUnavailable(f"this host has {LOADED_QUEUES:,} task queues in use")
            failure = await self._takes.share(key, partial(self._take, key))
            if failure is not None and self._owner(key) == self._address:
                raise failure
        deliverer.used_at = asyncio.get_running_loop().time()
        return self._given_out.setdefault(key, OwnedBacklog(deliverer))

    async def follow(self, key: TaskQueueKey) -> AsyncIterator[OwnedBacklog]:
        """Yield the backlog each time that this host takes it, until `stop`."""
        last, attempt = None, 0
        while not self._changes.have_ended:
            changed = self._changes.next
            try:
                backlog = await self.backlog(key)
            except (StoreUnavailable, OutcomeUnknown) as error:
                attempt += 1
                await asyncio.sleep(min(retry_seconds("taking a task queue", error, attempt), 1.0))
                continue
            except WrongOwner:
                pass
            else:
                if backlog is not last:
                    last, attempt = backlog, 0
                    yield backlog
            await changed.wait()

    def assign(self, owner_of: Callable[[tuple[str, str]], str | None]) -> None:
        """Hand over the task queues that are now another host's."""
        self._owner_of = owner_of
        for key in [key for key in self._held if self._owner(key) != self._address]:
            self._release(key)
        self._sweeper.unsettle()
        self._changes.announce()

    def release_all(self) -> None:
        """Give up every lease, since other hosts may have taken them meanwhile."""
        for key in list(self._held):
            self._release(key)

    async def stop(self) -> None:
        self.assign(lambda name: None)
        self._sweeper.stop()
        self._changes.end()
        await self._jobs.stop()
        await self._closings.join()

    def _owner(self, key: TaskQueueKey) -> str:
        return self._owner_of((key.namespace_id, key.name)) or ""

    async def _take(self, key: TaskQueueKey) -> None:
        taken = await self._store.take_queue(key, self._address)
        if self._owner(key) == self._address:
            on_lost = partial(self._lose, key)
            self._held[key] = BacklogDeliverer(self._store, taken, on_lost, self._read_ahead)
            self._sweeper.start()

    def _sweep(self) -> bool:
        now = asyncio.get_running_loop().time()
        for key, deliverer in list(self._held.items()):
            deliverer.confirm_if_awaited()
            if key in self._given_out or deliverer.has_open_delivery:
                deliverer.used_at = now
            elif now - deliverer.used_at >= IDLE_SECONDS:
                self._release(key)
        return bool(self._held)

    def _lose(self, key: TaskQueueKey) -> None:
        self._release(key)
        self._on_lost()

    def _release(self, key: TaskQueueKey) -> None:
        deliverer = self._held.pop(key)
        deliverer.hand_over(self._owner(key))
        self._closings.start(deliverer.wait_closed())
        # A loop that follows a queue refers to its backlog, so no other release concerns one.
        if self._given_out.pop(key, None) is not None:
            self._changes.announce()
