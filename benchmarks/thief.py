"""A process that steals shards: `python -m benchmarks.thief INTERVAL_SECONDS`.

The first line of its input is a database's URL. Each further line lists shard IDs, which it takes
one at each interval. After each theft it prints the shard's ID and the Unix time when it began.
"""

import asyncio
import sys
import time

from tt_persist import open_stores


async def steal(interval_seconds):
    async with open_stores(input()) as stores:
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            began = time.monotonic()
            for number, shard_id in enumerate(map(int, line.split())):
                await asyncio.sleep(began + number * interval_seconds - time.monotonic())
                stolen_at = time.time()
                await stores.executions.take_shard(shard_id, "thief")
                print(shard_id, stolen_at, flush=True)


if __name__ == "__main__":
    asyncio.run(steal(float(sys.argv[1])))
