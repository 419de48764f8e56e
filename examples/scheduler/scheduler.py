"""One host of a durable job scheduler, on the stores alone: `scheduler.py DATABASE_URL PORT`."""

import asyncio
import contextlib
import json
import sys
import uuid

from tt_persist import open_stores
from tt_persist.execution import Queue, WorkflowKey
from tt_persist.ownership import WrongOwner, join
from tt_persist.tasks import TaskQueueKey, TaskType
from tt_persist.visibility import VisibilityRecord, parse_query

RUNNING, COMPLETED = 1, 2


class Scheduler:
    """A job is a run. Its timer puts it in a backlog, from which a worker takes it."""

    def __init__(self, stores, owner):
        self.stores, self.owner, self.namespace_id = stores, owner, owner.namespace.id
        self.ready = TaskQueueKey(self.namespace_id, "ready", TaskType.ACTIVITY)

    async def schedule(self, name, seconds):
        key, due_ns = WorkflowKey(self.namespace_id, name), self.owner.now_ns() + int(seconds * 1e9)
        async with self.owner.transaction(key) as transaction:
            if await transaction.load() is None:  # The request may be a repeat.
                run_id = str(uuid.uuid4())
                transaction.create(run_id, state=b"%d" % due_ns)
                transaction.add_timer(due_ns, run_id)
                transaction.add_task(Queue.VISIBILITY, run_id)

    async def enqueue(self, name):
        await (await self.owner.backlog(self.ready)).append(name.encode())

    async def complete(self, name, result):
        key = WorkflowKey(self.namespace_id, name)
        async with self.owner.transaction(key) as transaction:
            job = await transaction.load()
            if job.is_open:  # A job may be delivered twice, but its effect commits once.
                transaction.update(job, is_open=False, events=[result.encode()])
                transaction.add_task(Queue.VISIBILITY, job.run_id)

    async def search(self, text):
        found = await self.stores.visibility.select(parse_query(text, self.owner.namespace), 1000)
        return [record.workflow_id for record in found]

    async def fire(self, shard):
        async for delivery in shard.timers():
            async with delivery as timer:
                await ask(self.owner.address, "enqueue", timer.key.workflow_id)

    async def work(self):
        async for backlog in self.owner.backlogs(self.ready):
            async for delivery in backlog.tasks():
                async with delivery as task:
                    result = f"done by {self.owner.address}"  # The job's work would go here.
                    await ask(self.owner.address, "complete", task.data.decode(), result)

    async def index(self, shard):
        async for delivery in shard.tasks(Queue.VISIBILITY):
            async with delivery as task:
                job = await self.stores.executions.load_run(shard.shard_id, task.key, task.run_id)
                ids = (self.namespace_id, job.run_id, job.version, job.key.workflow_id)
                due_ns, status = int(job.state), RUNNING if job.is_open else COMPLETED
                record = VisibilityRecord(*ids, due_ns, due_ns, status=status)
                await self.stores.visibility.write([record])

    async def answer(self, reader, writer):
        verbs = {f.__name__: f for f in (self.schedule, self.enqueue, self.complete, self.search)}
        with contextlib.closing(writer):
            verb, *arguments = json.loads(await reader.readline())
            try:
                reply = {"result": await verbs[verb](*arguments)}
            except WrongOwner as wrong:
                reply = {"ask": wrong.owner}
            writer.write(json.dumps(reply).encode() + b"\n")


async def ask(address, *request):
    """Send a request to any host, and follow it to the one that owns what it is for."""
    async with asyncio.timeout(2):
        while True:
            reader, writer = await asyncio.open_connection(*address.split(":"))
            with contextlib.closing(writer):
                writer.write(json.dumps(request).encode() + b"\n")
                reply = json.loads(await reader.readuntil())
            if "result" in reply:
                return reply["result"]
            address = reply["ask"] or address


async def main(url, port):
    async with (
        open_stores(url, shard_count=8) as stores,
        join(stores, engine="scheduler", address=f"127.0.0.1:{port}", ttl_seconds=1.5) as owner,
        await asyncio.start_server((host := Scheduler(stores, owner)).answer, "127.0.0.1", port),
        asyncio.TaskGroup() as group,
    ):
        group.create_task(host.work())
        async for shard in owner.shards():
            group.create_task(host.fire(shard))
            group.create_task(host.index(shard))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
