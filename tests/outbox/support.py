"""An application that shares the database, and ways to see what became of its requests."""

import contextlib
import json

import asyncpg
from sqlalchemy import NullPool
from sqlalchemy.ext.asyncio import create_async_engine
from temporalio.client import Client

from tests.rpc.waiting import eventually
from tt_persist import AsyncOutbox

QUEUE = "tests"


class Application:
    def __init__(self, url):
        self.server_url, _, schema = url.partition("schema=")
        self.server_url, self.schema = self.server_url.rstrip("?&"), schema or None
        self.outbox = AsyncOutbox(schema=self.schema)
        address = self.server_url.partition("://")[2]
        driver = "postgresql+asyncpg" if schema else "sqlite+aiosqlite"
        self.engine = create_async_engine(f"{driver}://{address}", poolclass=NullPool)

    def asyncpg(self, **options):
        return closing(asyncpg.connect(self.server_url, **options))

    async def start(self, workflow_id, *args, **options):
        async with self.engine.begin() as connection:
            await self.outbox.start_workflow(
                connection, "Any", args=args, **{"id": workflow_id, "task_queue": QUEUE, **options}
            )

    async def signal(self, workflow_id, *values):
        async with self.engine.begin() as connection:
            for value in values:
                await self.outbox.signal_workflow(connection, "note", value, id=workflow_id)


@contextlib.asynccontextmanager
async def closing(connecting):
    connection = await connecting
    try:
        yield connection
    finally:
        await connection.close()


class View:
    """What a client and an operator see."""

    def __init__(self, client, stores):
        self.client, self.store, self._executions = client, stores.outbox, stores.executions

    @classmethod
    async def of(cls, cluster):
        return cls(await Client.connect(cluster.address), cluster.stores)

    async def drained(self):
        async def nothing_waits():
            return not (await self.store.count()).waiting

        await eventually(nothing_waits)

    async def failures(self):
        return [row.failure for row in await self.store.list_after(0, 100, failed=True)]

    async def runs(self):
        """The workflow ID of every run in the database."""
        shards = range(1, self._executions.shard_count + 1)
        pages = [await self._executions.list_runs(shard, None, 10_000) for shard in shards]
        return sorted(key.workflow_id for page in pages for key, _ in page)

    async def signals(self, workflow_id, run_id=None):
        history = await self.client.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
        return [
            json.loads(payload.data)
            for event in history.events
            for payload in event.workflow_execution_signaled_event_attributes.input.payloads
        ]
