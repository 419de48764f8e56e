import asyncio
import signal

from temporalio.client import Client

from tests.rpc.waiting import eventually
from tests.server.processes import free_port, serve
from tests.server.workflows import start_quadruple, worker

WORKFLOWS = 200


async def test_every_acknowledged_workflow_survives_kill_9(sql_url):
    flags = ("--db", sql_url, "--port", free_port())
    async with serve(*flags) as first:
        client = await Client.connect(first.banner("Frontend"))
        handles = [await start_quadruple(client, number) for number in range(WORKFLOWS // 2)]
        async with worker(client):
            # These starts race with the kill. The SDK repeats those that were not acknowledged.
            late_starts = asyncio.gather(
                *(start_quadruple(client, number) for number in range(WORKFLOWS // 2, WORKFLOWS))
            )
            results = [asyncio.create_task(handle.result()) for handle in handles[:10]]
            await eventually(lambda: any(result.done() for result in results))
            assert await first.end(signal.SIGKILL) == -signal.SIGKILL
            for result in results:
                result.cancel()

            async with serve(*flags) as second:
                handles += await late_starts
                answers = await asyncio.gather(*(handle.result() for handle in handles))
                assert answers == [4 * number for number in range(WORKFLOWS)]
                assert "Traceback" not in second.output
