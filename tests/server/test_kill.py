import asyncio
import contextlib
import signal

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from tests.server.processes import free_port, serve
from tests.server.workflows import start_quadruple, worker

WORKFLOWS = 200


async def start_until_acknowledged(client, number):
    """A start that was acknowledged is never repeated, so a lost one would stay lost."""
    while True:
        try:
            return await start_quadruple(client, number)
        except WorkflowAlreadyStartedError:
            return client.get_workflow_handle(f"quadruple-{number}")
        except RPCError:
            await asyncio.sleep(0.1)


async def test_every_acknowledged_workflow_survives_kill_9(sql_url):
    flags = ("--db", sql_url, "--port", free_port())
    async with contextlib.AsyncExitStack() as servers:
        first = await servers.enter_async_context(serve(*flags))
        client = await Client.connect(first.banner("Frontend"))
        handles = await asyncio.gather(*(start_quadruple(client, n) for n in range(WORKFLOWS - 50)))
        async with worker(client):
            # Now some are done, most are part of the way, and starts are in flight.
            await handles[0].result()
            late = [
                asyncio.create_task(start_until_acknowledged(client, number))
                for number in range(len(handles), WORKFLOWS)
            ]
            await late[0]
            assert await first.end(signal.SIGKILL) == -signal.SIGKILL

            second = await servers.enter_async_context(serve(*flags))
            handles += await asyncio.gather(*late)
            results = await asyncio.gather(*(handle.result() for handle in handles))
        assert results == [4 * number for number in range(WORKFLOWS)]
        assert "Traceback" not in second.output
