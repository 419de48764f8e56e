"""The task queues of an engine's host, each taken when it is first wanted and kept while it may."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import partial

from tt_persist._runtime.background import Background
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.ownership._backlog import ReadAhead
from tt_persist.ownership._backlog_owned import OwnedBacklog, take_backlog
from tt_persist.ownership._errors import WrongOwner
from tt_persist.ownership._holdings import Changes
from tt_persist.ownership._retries import retry_seconds
from tt_persist.tasks import TaskQueueKey, TaskStore

_MAX_TASK_QUEUES = 10_000
"""The bound for one host. Each has its lease confirmed every few seconds."""


class OwnedTaskQueues:
    """The backlogs that one host holds."""

    def __init__(self, address: str, store: TaskStore, on_lost: Callable[[], None]) -> None:
        self._address, self._store, self._on_lost = address, store, on_lost
        self._owner_of: Callable[[tuple[str, str]], str | None] = lambda name: None
        self._held: dict[TaskQueueKey, OwnedBacklog] = {}
        self._taking: dict[TaskQueueKey, asyncio.Future[Exception | None]] = {}
        self._read_ahead = ReadAhead()
        self._changes, self._takes, self._closings = Changes(), Background(), Background()

    async def backlog(self, key: TaskQueueKey) -> OwnedBacklog:
        while (backlog := self._held.get(key)) is None:
            if (owner := self._owner(key)) != self._address:
                raise WrongOwner(owner)
            if key not in self._taking:
                if len(self._held) + len(self._taking) >= _MAX_TASK_QUEUES:
                    raise RuntimeError(f"a host owns at most {_MAX_TASK_QUEUES:,} task queues")
                self._taking[key] = asyncio.get_running_loop().create_future()
                self._takes.start(self._take(key))
            if (failure := await asyncio.shield(self._taking[key])) is not None:
                raise failure
        return backlog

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
        self._changes.announce()

    def release_all(self) -> None:
        """Give up every lease, since other hosts may have taken them meanwhile."""
        for key in list(self._held):
            self._release(key)

    async def stop(self) -> None:
        self.assign(lambda name: None)
        self._changes.end()
        await self._takes.stop()
        for taking in self._taking.values():
            taking.set_result(None)
        await self._closings.join()

    def _owner(self, key: TaskQueueKey) -> str:
        return self._owner_of((key.namespace_id, key.name)) or ""

    async def _take(self, key: TaskQueueKey) -> None:
        failure = None
        try:
            on_lost = partial(self._lose, key)
            self._held[key] = await take_backlog(
                self._store, key, self._address, on_lost, self._read_ahead
            )
            if self._owner(key) != self._address:
                self._release(key)
        except Exception as error:
            failure = error
        self._taking.pop(key).set_result(failure)

    def _lose(self, key: TaskQueueKey) -> None:
        self._release(key)
        self._on_lost()

    def _release(self, key: TaskQueueKey) -> None:
        backlog = self._held.pop(key)
        backlog._close(self._owner(key))
        self._closings.start(backlog._closed())
        self._changes.announce()
