"""A client and a worker that are played by bare gRPC calls, over any number of connections."""

import contextlib
import itertools
import uuid

from temporalio.client import Client

from benchmarks.driver import POLLERS, Driver


@contextlib.asynccontextmanager
async def started(address, connections):
    queue = f"bench-{uuid.uuid4().hex[:8]}"
    drivers = [Driver(await Client.connect(address), queue) for _ in range(int(connections))]
    async with contextlib.AsyncExitStack() as stack:
        for driver in drivers:
            await stack.enter_async_context(driver.working(POLLERS // len(drivers)))
        in_turn = itertools.cycle(drivers)
        yield lambda: next(in_turn).one_activity_workflow()
