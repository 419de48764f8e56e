"""Small workflows, one at a time, from a process that a load's own client cannot slow down."""

import asyncio
import contextlib
import sys
import time

from temporalio.client import Client

from benchmarks.children import running_module
from benchmarks.driver import Driver

_PAUSE_SECONDS = 0.05
_GIVE_UP_SECONDS = 20


class Bystander:
    def __init__(self, process):
        self._process = process

    async def seconds(self):
        """Return the time of each workflow since the last call, including the one under way."""
        self._process.stdin.write(b"\n")
        line = await self._process.stdout.readline()
        assert line, "the bystander has failed"
        return [float(word) for word in line.split()]


@contextlib.asynccontextmanager
async def bystander(address):
    async with running_module(__name__, address) as process:
        yield Bystander(process)


async def _run_workflows(address):
    driver, durations = Driver(await Client.connect(address)), []
    async with driver.working():
        asked = asyncio.create_task(asyncio.to_thread(sys.stdin.readline))
        while True:
            began = time.perf_counter()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(driver.one_activity_workflow(), _GIVE_UP_SECONDS)
            durations.append(time.perf_counter() - began)
            if asked.done():
                if not asked.result():
                    return
                print(*durations, flush=True)
                durations.clear()
                asked = asyncio.create_task(asyncio.to_thread(sys.stdin.readline))
            await asyncio.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    asyncio.run(_run_workflows(sys.argv[1]))
