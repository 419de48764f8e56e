"""An owner that writes until it is deposed or killed, and prints each write that is acknowledged.

Its input is a database's URL.
"""

import asyncio
import contextlib
import itertools

from tt_persist import open_stores
from tt_persist.errors import OwnershipLost
from tt_persist.execution import Queue
from tt_persist.tasks import BacklogTask
from tt_persist.testing.contract import samples
from tt_persist.testing.contract.tasks import QUEUE

WRITERS = 8


async def write_until_deposed(url):
    async with open_stores(url) as stores:
        lease = await stores.executions.take_shard(1, "doomed")
        queue_lease = (await stores.tasks.take_queue(QUEUE, "doomed")).lease
        numbers = itertools.count()

        async def commit(n):
            start = samples.start(lease, samples.uuid_of(n), samples.key_in(1, n))
            await stores.executions.commit(samples.with_everything(start, n))
            print("run", n, flush=True)
            await stores.executions.acknowledge_tasks(lease, Queue.TRANSFER, 0)

        async def append(n):
            task = BacklogTask(0, samples.task_id(queue_lease, n), b"%d" % n)
            await stores.tasks.append(queue_lease, [task])
            print("task", n, flush=True)
            await stores.tasks.acknowledge(queue_lease, 0, 0)
            await stores.tasks.save_settings(queue_lease, task.data)

        async def repeat(write):
            with contextlib.suppress(OwnershipLost):
                for n in numbers:
                    await write(n)

        await asyncio.gather(*map(repeat, [commit, append] * WRITERS))


if __name__ == "__main__":
    asyncio.run(write_until_deposed(input()))
