"""An activity that streams tokens, and a workflow that reads them. Run it to be their worker."""

import asyncio
import sys
import zlib
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker
from tt_persist.streams import WorkflowStream, activity_producer

TASK_QUEUE = "generation"
TOKENS = WorkflowStream("tokens", str)
BATCH_TOKENS = 500


def token(number: int) -> str:
    return f"token-{number}"


@activity.defn
async def generate(count: int) -> None:
    async with activity_producer(TOKENS.name, str, resume=True) as producer:
        # A new attempt goes on from the last record that the server has.
        while (done := producer.appended) < count:
            await asyncio.sleep(0.02)  # A model would be thinking.
            await producer.append(*map(token, range(done, min(done + BATCH_TOKENS, count))))
            activity.heartbeat()
        await producer.finish()


@workflow.defn
class Generation:
    @workflow.run
    async def run(self, count: int) -> tuple[int, int]:
        """Returns how many tokens it read, and a checksum that depends on their order."""
        tokens = await TOKENS.subscribe(create=True)
        generating = workflow.start_activity(
            generate,
            count,
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=5),
        )
        read = checksum = 0
        async for record in tokens:
            read, checksum = read + 1, zlib.crc32(record.value.encode(), checksum)
        await generating
        return read, checksum


async def work(address: str) -> None:
    client = await Client.connect(address)
    await Worker(client, task_queue=TASK_QUEUE, workflows=[Generation], activities=[generate]).run()


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1]))
