"""Runs written straight to the stores, and a History that can only purge them."""

import uuid
from contextlib import AsyncExitStack, asynccontextmanager

from google.protobuf.empty_pb2 import Empty

from tt_persist._api.errors import NotFound, Unavailable
from tt_persist._api.limits import Limits
from tt_persist._cluster import history
from tt_persist._roles.housekeeping.checks import check_shard
from tt_persist._roles.housekeeping.dependencies import HousekeepingDependencies
from tt_persist._roles.housekeeping.paging import Pace
from tt_persist._roles.housekeeping.service import HousekeepingService
from tt_persist._runtime.clock import SystemClock
from tt_persist._runtime.gate import Gate
from tt_persist.backends.opening import open_stores
from tt_persist.errors import VersionConflict
from tt_persist.execution import (
    Commit,
    EventBatch,
    Kind,
    PointerMove,
    RunDelete,
    RunWrite,
    WorkflowKey,
    shard_of,
)
from tt_persist.namespaces import Namespace, NamespaceRegistry
from tt_persist.testing._gate import ClosedGate
from tt_persist.visibility import VisibilityRecord

SHARDS = 2
BATCH_EVENTS = 100


class Run:
    def __init__(self, world, key):
        self.world, self.key, self.id = world, key, str(uuid.uuid4())
        self.shard_id = shard_of(key.namespace_id, key.workflow_id, SHARDS)
        self.version = 0

    def next_write(self, is_open=True):
        first = self.version * BATCH_EVENTS + 1
        self.version += 1
        batch = EventBatch(first, first + BATCH_EVENTS, b"events")
        return RunWrite(self.id, self.version, is_open, batch.next_event_id, b"state", [batch])

    async def commit(self, *writes, **parts):
        lease = self.world.leases[self.shard_id]
        await self.world.stores.executions.commit(Commit(lease, self.key, writes, **parts))

    async def advance(self):
        await self.commit(self.next_write())

    async def continue_as_new(self):
        successor = Run(self.world, self.key)
        pointer = PointerMove(successor.id, self.id)
        await self.commit(self.next_write(False), successor.next_write(), pointer=pointer)
        return successor

    async def delete(self):
        await self.commit(delete=RunDelete(self.id, self.version))

    async def list(self):
        namespace_id, workflow_id, kind = self.key
        record = VisibilityRecord(namespace_id, self.id, 1, workflow_id, 1, 1, kind)
        await self.world.stores.visibility.write([record])

    async def is_listed(self):
        return await self.world.stores.visibility.get(self.key.namespace_id, self.id) is not None


class World:
    def __init__(self, stores, leases):
        self.stores, self.leases = stores, leases
        self.registry = NamespaceRegistry(stores.namespaces)
        self.history_is_down = False

    async def namespace(self, name):
        namespace = Namespace(str(uuid.uuid4()), name, retention_ns=1)
        await self.registry.create(namespace)
        return namespace

    async def run(self, namespace, workflow_id, kind=Kind.WORKFLOW, batches=1):
        run = Run(self, WorkflowKey(namespace.id, workflow_id, kind))
        await run.commit(run.next_write(), pointer=PointerMove(run.id, None))
        for _ in range(batches - 1):
            await run.advance()
        await run.list()
        return run

    async def run_ids(self):
        pages = [await self.stores.executions.list_runs(n, None, 1000) for n in self.leases]
        return {run_id for page in pages for _, run_id in page}

    async def findings(self, executions=None):
        executions = executions or self.stores.executions
        return [found for n in self.leases async for found in check_shard(executions, n, Pace())]

    @asynccontextmanager
    async def housekeeping(self, gate=None, hosts=1):
        deps = HousekeepingDependencies(
            executions=self.stores.executions,
            tasks=self.stores.tasks,
            hosts=self.stores.hosts,
            visibility=self.stores.visibility,
            namespaces=self.registry,
            kinds=list(Kind),
            history=self,
            matching=self,
            clock=SystemClock(),
            limits=Limits(),
            new_id=None,
            gate=gate or Gate(),
        )
        async with AsyncExitStack() as running:
            for _ in range(hosts):
                service = HousekeepingService(deps)
                service.start()
                running.push_async_callback(service.stop)
            yield

    async def do_every_chore(self, hosts=1):
        """Return how many things were removed."""
        gate = ClosedGate()
        async with self.housekeeping(gate, hosts):
            return await gate.step()

    async def call(self, method, target, request):
        assert method is history.PURGE_RUN
        if self.history_is_down:
            raise Unavailable("down")
        run = Run(self, WorkflowKey(*target, Kind(request.kind)))
        stored = await self.stores.executions.load_run(run.shard_id, run.key, request.run_id)
        run.id, run.version = request.run_id, stored.version if stored else 1
        try:
            await run.delete()
        except VersionConflict:
            raise NotFound("gone") from None
        return Empty()


@asynccontextmanager
async def world_on(url):
    async with open_stores(url, shard_count=SHARDS) as stores:
        take = stores.executions.take_shard
        yield World(stores, {n: await take(n, "test") for n in range(1, SHARDS + 1)})
