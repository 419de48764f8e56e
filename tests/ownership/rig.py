"""Hosts of an engine on one database, each with its own faulty way to the stores."""

import asyncio
import contextlib
import dataclasses
import functools
import uuid
from unittest import mock

from tests.history.rig import AlarmClock
from tests.matching import virtual_time
from tests.matching.rig import WatchedStore
from tt_persist import open_stores
from tt_persist.execution import Queue, WorkflowKey, shard_of
from tt_persist.ownership import join
from tt_persist.tasks import TaskQueueKey, TaskType

NAMESPACE_ID = RUN_ID = str(uuid.UUID(int=1))
EVERYTHING = 1_000_000


class _PresentClock(AlarmClock):
    """Virtual time, moved out of 1970, where `add_timer` takes a time for a mistake."""

    def now_ns(self):
        return super().now_ns() + 1_800_000_000 * 10**9


def in_virtual_time(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        with mock.patch("tt_persist.ownership._owner.SystemClock", lambda _: _PresentClock()):
            virtual_time.in_virtual_time(test)(*args, **kwargs)

    return run


def now_ns():
    """Return the virtual time."""
    return _PresentClock().now_ns()


def key(name):
    return WorkflowKey(NAMESPACE_ID, str(name))


def key_in(shard_id, shard_count):
    return next(
        key(n) for n in range(999) if shard_of(NAMESPACE_ID, str(n), shard_count) == shard_id
    )


def queue_key(name="queue"):
    return TaskQueueKey(NAMESPACE_ID, str(name), TaskType.ACTIVITY)


async def until(condition, seconds=20):
    """Wait for an async condition."""
    async with asyncio.timeout(seconds):
        while not await condition():
            await asyncio.sleep(0.01)


async def add_tasks(shard, *data, to=key("a")):  # noqa: B008
    async with shard.transaction(to) as transaction:
        return [transaction.add_task(Queue.TRANSFER, RUN_ID, each) for each in data]


async def finish(deliveries):
    """Finish the next delivery, and return its item."""
    async with await anext(deliveries) as item:
        return item


class _Cuttable(WatchedStore):
    def __init__(self, store, host):
        super().__init__(store)
        self._host = host

    def __getattr__(self, name):
        call = super().__getattr__(name)

        async def call_when_thawed(*args, **options):
            await self._host.thawed.wait()
            return await (getattr(self.real, name) if options else call)(*args, **options)

        return call_when_thawed


class Host:
    """One host. While `thawed` is clear, its calls to the stores wait."""

    def __init__(self, stores):
        self.thawed, self._joined = asyncio.Event(), contextlib.AsyncExitStack()
        self.thawed.set()
        self.executions, self.tasks, self.roster = (
            _Cuttable(store, self) for store in (stores.executions, stores.tasks, stores.hosts)
        )
        self.executions.shard_count = stores.executions.shard_count
        self._stores = dataclasses.replace(
            stores, executions=self.executions, tasks=self.tasks, hosts=self.roster
        )

    async def join(self, address):
        joining = join(self._stores, engine="test", address=address)
        self.owner = await self._joined.enter_async_context(joining)

    async def leave(self):
        self.thawed.set()
        await self._joined.aclose()

    def shard(self, name="a"):
        return self.owner.shard(key(name))


class Engine:
    def __init__(self, stores):
        self.stores, self.hosts = stores, []

    async def start(self, address="first"):
        self.hosts.append(host := Host(self.stores))
        await host.join(address)
        return host

    async def stored_tasks(self, shard_id=1):
        tasks = await self.stores.executions.read_tasks(shard_id, Queue.TRANSFER, 0, EVERYTHING)
        return [task.data for task in tasks]

    async def stored_timers(self, shard_id=1):
        return await self.stores.executions.read_timers(shard_id, None, EVERYTHING)

    async def shard_owners(self):
        return [lease.owner for lease in (await self.stores.hosts.heartbeat((), 0)).leases]


@contextlib.asynccontextmanager
async def running(url="memory://", shards=1):
    async with open_stores(url, shard_count=shards) as stores:
        engine = Engine(stores)
        try:
            yield engine
        finally:
            for host in engine.hosts:
                await host.leave()
