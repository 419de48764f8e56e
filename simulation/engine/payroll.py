"""The engine, whose payments each pass through a timer, a shard's queue and a backlog.

An account is a run. Its entries say how far each payment is, and its events are the effects.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable

from simulation.world import World
from tt_persist.execution import Queue, TimerKey, WorkflowKey
from tt_persist.ownership import OwnedShard, Owner
from tt_persist.tasks import TaskQueueKey, TaskType

_BANKS = ("north", "south")
_LOOPS = 2


class Payroll:
    """One host. `ask` calls one of the requests below on whichever host owns its subject."""

    def __init__(self, world: World, owner: Owner, ask: Callable[..., Awaitable[None]]) -> None:
        self._world, self._owner, self._ask = world, owner, ask

    async def order(self, account: str, payment: bytes, due_ns: int) -> None:
        async with await self._transaction(account) as transaction:
            run = await transaction.load()
            if run is None or payment not in run.entries:
                run_id = run.run_id if run else self._world.new_id()
                entries = {payment: json.dumps(transaction.add_timer(due_ns, run_id)).encode()}
                events = [b"ordered " + payment]
                if run is None:
                    transaction.create(run_id, b"", events=events, entries=entries)
                else:
                    transaction.update(run, events=events, entries=entries)

    async def cancel(self, account: str, payment: bytes) -> None:
        async with await self._transaction(account) as transaction:
            run = await transaction.load()
            if (settled := b"settled " + payment) not in run.entries:
                transaction.spend_timer(TimerKey(*json.loads(run.entries[payment])))
                transaction.update(run, events=[b"cancelled " + payment], entries={settled: b""})

    async def enqueue(self, bank: str, account: str, payment: bytes) -> None:
        backlog = await self._owner.backlog(self._queue(bank))
        await backlog.append(b"%b %b" % (account.encode(), payment), priority=payment[-1] % 2)

    async def pay(self, account: str, payment: bytes) -> None:
        async with await self._transaction(account) as transaction:
            run = await transaction.load()
            if (paid := b"paid " + payment) not in run.entries:
                transaction.update(run, events=[paid], entries={paid: b""})

    async def serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            for bank in _BANKS * _LOOPS:
                group.create_task(self._pay_backlog(bank))
            async for shard in self._owner.shards():
                for loop in (self._release_due, self._enqueue_released) * _LOOPS:
                    group.create_task(loop(shard))

    async def _release_due(self, shard: OwnedShard) -> None:
        async for delivery in shard.timers():
            async with delivery as timer:
                await self._dawdle()
                # Only the spending of the timer keeps a settled payment from being released.
                async with shard.transaction(timer.key) as transaction:
                    run, mark = await transaction.load(), json.dumps(timer[:2]).encode()
                    (payment,) = (name for name, data in run.entries.items() if data == mark)
                    settled = {b"settled " + payment: b""}
                    transaction.update(run, events=[b"released " + payment], entries=settled)
                    transaction.add_task(Queue.TRANSFER, run.run_id, payment)
                    transaction.spend_timer(timer)

    async def _enqueue_released(self, shard: OwnedShard) -> None:
        async for delivery in shard.tasks(Queue.TRANSFER):
            async with delivery as task:
                await self._dawdle()
                bank = self._world.random.choice(_BANKS)
                await self._ask("enqueue", bank, task.key.workflow_id, task.data)

    async def _pay_backlog(self, bank: str) -> None:
        async for backlog in self._owner.backlogs(self._queue(bank)):
            async for delivery in backlog.tasks():
                async with delivery as task:
                    await self._dawdle()
                    account, payment = task.data.split()
                    await self._ask("pay", account.decode(), payment)

    async def _dawdle(self) -> None:
        """Be slow at times and fail at times, so that deliveries are finished out of order."""
        world = self._world
        await asyncio.sleep(1.5 * world.random.random() ** 6)
        if world.random.random() < 0.1:
            world.fault("failed delivery")
            raise ConnectionError

    async def _transaction(self, account: str):
        key = WorkflowKey(self._owner.namespace.id, account)
        return (await self._owner.shard(key)).transaction(key)

    def _queue(self, bank: str) -> TaskQueueKey:
        return TaskQueueKey(self._owner.namespace.id, bank, TaskType.ACTIVITY)
