"""A client and a worker of standalone activities, which are played by bare gRPC calls."""

import contextlib

from temporalio.client import Client

from benchmarks.driver import Driver, repeating


@contextlib.asynccontextmanager
async def started(address):
    driver = Driver(await Client.connect(address))
    async with repeating(driver.echo_next_activity):
        yield driver.standalone_activity
