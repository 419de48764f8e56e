"""History's machinery in virtual time, on a kind of run that only counts."""

import asyncio
import contextlib
import itertools
import uuid

from google.protobuf.wrappers_pb2 import Int64Value

from tests.matching.rig import WatchedStore
from tests.matching.virtual_time import LoopClock
from tt_persist import open_stores
from tt_persist._api.limits import Limits
from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._roles.history.engine import HistoryEngine
from tt_persist.execution import Kind, Queue, WorkflowKey
from tt_persist.metrics import REGISTRY
from tt_persist.namespaces import Namespace, NamespaceRegistry
from tt_persist.visibility import VisibilityRecord

NAMESPACE_ID = str(uuid.UUID(int=0))
SHARD = 1
EVERYTHING = 1_000_000


class AlarmClock(LoopClock):
    def call_at(self, when_ns, callback, *, background=False):
        wait_seconds = max((when_ns - self.now_ns()) / 1e9, 0.001)
        return asyncio.get_running_loop().call_later(wait_seconds, callback)

    def set_busy(self, work, busy):
        pass


class Tally(Run):
    kind, noun = Kind.WORKFLOW, "workflow"
    state_type = Int64Value
    is_open = True


def add(run):
    run.state.value += 1
    return run.state.value


def send(run, *numbers):
    run.intents += [Int64Value(value=number) for number in numbers]


def sleep(run, seconds):
    run.wake_at_ns = run.step.now_ns + int(seconds * 1e9)


def relist(run, value=0):
    """The value is listed as the run's status."""
    run.state.value, run.visibility_changed = value, True


def failing(error):
    """A stand-in for a store's call, which is not made."""

    async def fail(call):
        raise error

    return fail


def delayed(before_seconds=0, after_seconds=0):
    async def delay(call):
        await asyncio.sleep(before_seconds)
        result = await call()
        await asyncio.sleep(after_seconds)
        return result

    return delay


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"tt_persist_{name}", labels) or 0


def key(name):
    return WorkflowKey(NAMESPACE_ID, str(name), Kind.WORKFLOW)


def _record(run):
    return VisibilityRecord(
        namespace_id=NAMESPACE_ID,
        run_id=run.run_id,
        version=run.version,
        workflow_id=run.key.workflow_id,
        start_time_ns=1,
        execution_time_ns=1,
        status=run.state.value,
    )


class Rig:
    """`host` serves every shard. `delivered` and `woken` list what any host has done."""

    def __init__(self, stores, limits):
        self.stores, self._limits = stores, limits
        self.store = WatchedStore(stores.executions)
        self.store.shard_count = stores.executions.shard_count
        self.delivered, self.woken, self.hosts = [], [], []
        self.before_delivery = self.before_wake = None
        self._numbers = itertools.count(1)
        self.kind = KindSpec(
            run_type=Tally,
            wake=self._wake,
            intent_type=Int64Value,
            deliver=self._deliver,
            visibility_record=_record,
        )

    async def move_to(self, address):
        """Start another host, and tell every host that it has the shards."""
        deps = HistoryDependencies(
            address=address,
            executions=self.store,
            visibility=self.stores.visibility,
            hosts=self.stores.hosts,
            namespaces=NamespaceRegistry(self.stores.namespaces),
            history=None,
            matching=None,
            clock=AlarmClock(),
            limits=self._limits,
            new_id=lambda: str(uuid.UUID(int=next(self._numbers))),
        )
        for host in self.hosts:
            await host.stop()
        self.host = HistoryEngine(deps, {Kind.WORKFLOW: self.kind})
        self.hosts.append(self.host)
        self.host.assign(lambda _: address)
        await self.host.ready()
        await asyncio.sleep(0.001)

    def open(self, name, **options):
        return self.host.open(Tally, key(name), **options)

    async def apply(self, name, transition, *args):
        async with self.open(name) as session:
            run = await session.current() or session.new_run()
            return await session.apply(run, transition, *args)

    async def value(self, name):
        async with self.open(name) as session:
            return (await session.load("")).state.value

    async def steal(self):
        return await self.stores.executions.take_shard(SHARD, "thief")

    async def stored_tasks(self, queue=Queue.TRANSFER):
        read, shard_ids = self.stores.executions.read_tasks, range(1, self.store.shard_count + 1)
        return [task for n in shard_ids for task in await read(n, queue, 0, EVERYTHING)]

    async def stored_timers(self):
        return await self.stores.executions.read_timers(SHARD, None, EVERYTHING)

    async def _deliver(self, engine, key, run_id, intent):
        if self.before_delivery:
            await self.before_delivery(intent.value)
        self.delivered.append(intent.value)

    def _wake(self, run):
        if self.before_wake:
            self.before_wake(run.key.workflow_id)
        run.on_commit.append(lambda: self.woken.append((run.key.workflow_id, run.step.now_ns)))


@contextlib.asynccontextmanager
async def running(shards=1, **limits):
    async with open_stores("memory://", shard_count=shards) as stores:
        await stores.namespaces.create(Namespace(NAMESPACE_ID, "default", 10**15))
        rig = Rig(stores, Limits(**limits))
        await rig.move_to("first")
        try:
            yield rig
        finally:
            await rig.host.stop()
