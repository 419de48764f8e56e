"""Matching hosts on a real task store, with a History that only keeps track of starts."""

import asyncio
import itertools
import zlib
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

from temporalio.api.enums.v1 import TaskQueueKind
from temporalio.api.workflowservice import v1 as api

from tests.matching.virtual_time import LoopClock
from tt_persist._api.errors import NotFound
from tt_persist._api.limits import Limits
from tt_persist._cluster import history, matching
from tt_persist._cluster.calls import Target, WrongOwner
from tt_persist._cluster.lanes import lanes_of
from tt_persist._cluster.matching_pb2 import AddTaskRequest, QueuedTask
from tt_persist._cluster.partitions import PartitionedCaller, partition_of
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.service import MatchingService
from tt_persist._runtime.deadlines import deadline
from tt_persist.backends.opening import open_stores
from tt_persist.tasks import TaskQueueKey, TaskType

NAMESPACE = "00000000-0000-7000-8000-000000000001"
QUEUE = Target(NAMESPACE, "orders")
STICKY = Target(NAMESPACE, "worker-1")
KEY = TaskQueueKey(*QUEUE, TaskType.ACTIVITY)


def child(number):
    return partition_of(QUEUE, number)


class Starts:
    """Like History, it starts a task once, and repeats its answer for the same request ID."""

    def __init__(self, dispatch):
        self._dispatch = dispatch
        self.requests = []
        self.returned = []
        self.started = {}
        self.stale = set()
        self.before = self.after = None

    async def call(self, method, target, request):
        name = request.task.workflow_id
        assert target == Target(NAMESPACE, name)
        if method in (history.RETURN_ACTIVITY_TASK, history.RETURN_WORKFLOW_TASK):
            if self.started.get(name) == request.request_id:
                del self.started[name]
                self.returned.append(name)
                self._dispatch(name, method)
            return method.response_type()
        self.requests.append(request)
        if self.before:
            await self.before(name)
        if name in self.stale:
            raise NotFound("no such task")
        if self.started.setdefault(name, request.request_id) != request.request_id:
            raise NotFound("already started")
        if self.after:
            await self.after(name)
        return method.response_type(task_token=name.encode())


class WatchedStore:
    """Counts calls. `faults[method]` lists stand-ins for its next calls, given the real one."""

    def __init__(self, store):
        self.real = store
        self.calls = Counter()
        self.faults = defaultdict(list)

    def __getattr__(self, name):
        async def call(*args):
            self.calls[name] += 1
            if self.faults[name]:
                return await self.faults[name].pop(0)(lambda: getattr(self.real, name)(*args))
            return await getattr(self.real, name)(*args)

        return call


class Rig:
    def __init__(self, store):
        self.store = WatchedStore(store)
        self.history = Starts(self._dispatch)
        self.hosts = {}
        self._ids = map(str, itertools.count())

    async def start(self, hosts=1, partitions=1, limits=None):
        await self.stop()
        self.client = PartitionedCaller(self, partitions)
        self.hosts = {
            address: MatchingService(
                MatchingDependencies(
                    address=address,
                    tasks=self.store,
                    history=self.history,
                    matching=self.client,
                    clock=LoopClock(),
                    limits=limits or Limits(),
                    new_id=self._ids.__next__,
                    partitions=partitions,
                )
            )
            for address in "abc"[:hosts]
        }
        self.assign(lambda target: "abc"[zlib.crc32(target.name.encode()) % hosts])

    async def stop(self):
        await asyncio.gather(*(host.stop() for host in self.hosts.values()))

    def assign(self, owner_of):
        self.owner_of = owner_of
        for host in self.hosts.values():
            host.assign(owner_of, list(self.hosts))

    async def call(self, method, target, request):
        while True:
            try:
                return await self.hosts[self.owner_of(target)].handlers[method](target, request)
            except WrongOwner:
                await asyncio.sleep(0.001)

    async def call_host(self, address, method, target, request):
        return await self.hosts[address].handlers[method](target, request)

    def _dispatch(self, name, returned_by):
        """Add a returned task until Matching has it, as a transfer task would."""
        is_activity = returned_by is history.RETURN_ACTIVITY_TASK
        task_type = TaskType.ACTIVITY if is_activity else TaskType.WORKFLOW

        def again_if_failed(add):
            if not add.cancelled() and add.exception():
                asyncio.get_running_loop().call_later(0.1, self._dispatch, name, returned_by)

        self.add(name, task_type=task_type).add_done_callback(again_if_failed)

    def send(self, method, target, request, seconds=70, spread=False):
        async def within_deadline():
            deadline.set(asyncio.get_running_loop().time() + seconds)
            return await (self.client if spread else self).call(method, target, request)

        return asyncio.create_task(within_deadline())

    def add(self, name, to=QUEUE, priority=0, task_type=TaskType.ACTIVITY, spread=False, **fields):
        task = QueuedTask(workflow_id=name, priority=priority, scheduled_at_ns=LoopClock().now_ns())
        task.fairness_key, task.fairness_weight = fields.pop("key", ""), fields.pop("weight", 0)
        request = AddTaskRequest(task_type=task_type, task=task, sticky=to == STICKY, **fields)
        return self.send(matching.ADD_TASK, to, request, spread=spread)

    async def add_all(self, names, **options):
        await asyncio.gather(*(self.add(name, **options) for name in names))

    def poll(self, at=QUEUE, seconds=70, rate=None, spread=False, **fields):
        request = api.PollActivityTaskQueueRequest(**fields)
        if rate is not None:
            request.task_queue_metadata.max_tasks_per_second.value = rate
        return self.send(matching.POLL_ACTIVITY_TASK, at, request, seconds, spread)

    def poll_workflow(self, at=QUEUE, seconds=70, **fields):
        request = api.PollWorkflowTaskQueueRequest(**fields)
        if at == STICKY:
            request.task_queue.kind = TaskQueueKind.TASK_QUEUE_KIND_STICKY
        return self.send(matching.POLL_WORKFLOW_TASK, at, request, seconds)

    async def take(self, count, **options):
        return [await name_of(self.poll(**options)) for _ in range(count)]

    def describe(self, task_queue_type=TaskType.ACTIVITY, **fields):
        request = api.DescribeTaskQueueRequest(task_queue_type=task_queue_type, **fields)
        return self.send(matching.DESCRIBE_TASK_QUEUE, QUEUE, request)

    def set_rate(self, per_second):
        request = api.UpdateTaskQueueConfigRequest(
            task_queue_type=TaskType.ACTIVITY, identity="operator"
        )
        request.update_queue_rate_limit.reason = "testing"
        if per_second is not None:
            request.update_queue_rate_limit.rate_limit.requests_per_second = per_second
        return self.send(matching.UPDATE_TASK_QUEUE_CONFIG, QUEUE, request)

    async def stored(self, target=QUEUE):
        key = TaskQueueKey(*target, TaskType.ACTIVITY)
        lanes = await lanes_of(self.store.real, key)
        pages = [await self.store.real.read(key, lane, 0, 10_000) for lane in lanes]
        return [QueuedTask.FromString(row.data).workflow_id for page in pages for row in page]


@asynccontextmanager
async def running(url="memory://", **options):
    async with open_stores(url) as stores:
        rig = Rig(stores.tasks)
        await rig.start(**options)
        try:
            yield rig
        finally:
            await rig.stop()


async def name_of(poll):
    return (await poll).task_token.decode()


def names(count):
    return [f"task-{number}" for number in range(count)]


def now():
    return asyncio.get_running_loop().time()


async def settle():
    """In virtual time, everything that is ready runs before a sleep ends."""
    await asyncio.sleep(0.001)
