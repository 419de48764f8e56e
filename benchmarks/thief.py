"""A process that steals leases: `python -m benchmarks.thief`.

The first line of its input is a database's URL. Each further line is JSON: a shard's ID, or a task
queue's key. After each theft it prints the Unix time when that began.
"""

import asyncio
import json
import sys
import time

from tt_persist import open_stores
from tt_persist.tasks import TaskQueueKey, TaskType


async def steal():
    async with open_stores(input()) as stores:
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            stolen_at = time.time()
            match json.loads(line):
                case [namespace_id, name, task_type]:
                    key = TaskQueueKey(namespace_id, name, TaskType(task_type))
                    await stores.tasks.take_queue(key, "thief")
                case shard_id:
                    await stores.executions.take_shard(shard_id, "thief")
            print(stolen_at, flush=True)


if __name__ == "__main__":
    asyncio.run(steal())
