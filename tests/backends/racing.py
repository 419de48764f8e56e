"""Owners that write in every way until their lease is stolen.

The check is the fence's promise: what a thief reads just after its take-over never changes, and
holds exactly the writes that the old owner saw acknowledged. Run as a program, this is an owner
in a process of its own, which reads orders from its input and answers on its output.
"""

import asyncio
import itertools
import json
import sys

from tt_persist.backends.opening import open_stores
from tt_persist.errors import OwnershipLost
from tt_persist.execution import Commit, Queue, QueueTask, RunDelete, TimerKey, TimerTask
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskType
from tt_persist.testing.contract.samples import (
    EVERYTHING,
    KEY,
    NAMESPACE_ID,
    RUN_A,
    key_in,
    run_write,
    start,
    task_id,
    uuid_of,
)

QUEUE = TaskQueueKey(NAMESPACE_ID, "contested", TaskType.ACTIVITY)
WRITERS_PER_KIND = 3


class Term:
    """One owner's hold on shard 1 and the task queue. `held` is what it believes is stored."""

    def __init__(self, stores, name):
        self.executions, self.tasks, self.name = stores.executions, stores.tasks, name

    async def take(self):
        """Take both leases, and return what is stored at once after each take-over."""

        async def take_shard():
            self.lease = await self.executions.take_shard(1, self.name)
            return await self._read_shard()

        async def take_queue():
            self.queue_lease, settings, _ = await self.tasks.take_queue(QUEUE, self.name)
            return await self._read_backlog() | {"settings": settings.decode()}

        shard, queue = await asyncio.gather(take_shard(), take_queue())
        self.held = shard | queue
        return dict(self.held)

    async def write_until_lost(self, under_way):
        """Calls `under_way` once every writer has had all of its kinds of write acknowledged."""
        self._numbers = itertools.count()
        cycles = [self._shard_queue(), self._settings()]
        for n in range(WRITERS_PER_KIND):
            cycles += [self._runs(), self._timers(), self._backlog(n)]
        starting = set(cycles)

        async def repeat(cycle):
            try:
                async for _ in cycle:
                    if cycle in starting:
                        starting.remove(cycle)
                        if not starting:
                            under_way()
            except OwnershipLost:
                pass

        await asyncio.gather(*map(repeat, cycles))
        return self.held

    async def _runs(self):
        commit = self.executions.commit
        while True:
            run_id = uuid_of(task_id(self.lease, next(self._numbers)))
            key = key_in(1, run_id)
            await commit(start(self.lease, run_id, key))
            self.held[f"run {run_id}"] = 1
            await commit(Commit(self.lease, key, [run_write(run_id, 2)]))
            self.held[f"run {run_id}"] = 2
            await commit(Commit(self.lease, key, delete=RunDelete(run_id, 2)))
            del self.held[f"run {run_id}"]
            yield

    async def _timers(self):
        while True:
            number = task_id(self.lease, next(self._numbers))
            empty = Commit(self.lease, key_in(1, number))
            await self.executions.commit(empty._replace(timers=[TimerTask(0, number, KEY, RUN_A)]))
            self.held[f"timer {number}"] = True
            await self.executions.commit(empty._replace(spent_timers=[TimerKey(0, number)]))
            del self.held[f"timer {number}"]
            yield

    async def _shard_queue(self):
        while True:
            ids = [task_id(self.lease, next(self._numbers)) for _ in range(8)]
            tasks = [QueueTask(Queue.TRANSFER, number, KEY, RUN_A, b"") for number in ids]
            await self.executions.commit(Commit(self.lease, KEY, tasks=tasks))
            self.held["tasks"] = self.held["tasks"] + ids
            for number in ids:
                await self.executions.acknowledge_tasks(self.lease, Queue.TRANSFER, number)
                self.held["tasks"] = [kept for kept in self.held["tasks"] if kept > number]
                yield

    async def _backlog(self, priority):
        name = f"backlog {priority}"
        while True:
            number = task_id(self.queue_lease, next(self._numbers))
            await self.tasks.append(self.queue_lease, [BacklogTask(priority, number, b"")])
            self.held[name] = [*self.held[name], number]
            await self.tasks.acknowledge(self.queue_lease, priority, number)
            self.held[name] = []
            yield

    async def _settings(self):
        while True:
            text = f"{self.name} {next(self._numbers)}"
            await self.tasks.save_settings(self.queue_lease, text.encode())
            self.held["settings"] = text
            yield

    async def _read_shard(self):
        store = self.executions
        tasks, timers, runs = await asyncio.gather(
            store.read_tasks(1, Queue.TRANSFER, 0, EVERYTHING),
            store.read_timers(1, None, EVERYTHING),
            store.list_runs(1, None, EVERYTHING),
        )
        seen = {"tasks": [task.task_id for task in tasks]}
        seen |= {f"timer {timer.task_id}": True for timer in timers}
        for key, run_id in runs:
            run = await store.load_run(1, key, run_id)
            seen[f"run {run_id}"] = run and run.version
        return seen

    async def _read_backlog(self):
        reads = (self.tasks.read(QUEUE, n, 0, EVERYTHING) for n in range(WRITERS_PER_KIND))
        return {
            f"backlog {n}": [task.task_id for task in tasks]
            for n, tasks in enumerate(await asyncio.gather(*reads))
        }


async def serve_orders(url, name, next_order, answer):
    """For each order: take over, say what was found, write until lost, and say what is held."""
    async with open_stores(url) as stores:
        while await next_order():
            term = Term(stores, name)
            answer(await term.take())
            answer(await term.write_until_lost(lambda: answer("under way")))


if __name__ == "__main__":
    asyncio.run(
        serve_orders(
            *sys.argv[1:],
            lambda: asyncio.to_thread(sys.stdin.readline),
            lambda message: print(json.dumps(message), flush=True),
        )
    )
