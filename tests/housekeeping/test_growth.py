"""Under a steady load, with runs expiring all the while, the database stops growing."""

import asyncio
import dataclasses
import time
import types

import pytest
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import RateLimit, TaskQueue
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.common import Priority

from tests.cluster.wired import WiredCluster
from tests.rpc.waiting import eventually
from tt_persist import open_stores
from tt_persist._cluster.matching_pb2 import QueuedTask
from tt_persist._roles.housekeeping import backlogs, paging
from tt_persist._roles.matching import directory
from tt_persist.backends.maintenance.opening import declared_tables, parse_sql_url, reading
from tt_persist.backends.sql.visibility import rows, store
from tt_persist.tasks import TaskQueueKey, TaskType
from tt_persist.testing import Cluster

MINUTE_NS = 60 * 10**9


class SteppedClock:
    """Moves only when it is told to, and then rings every alarm."""

    def __init__(self):
        self.time_ns, self._alarms = time.time_ns(), set()

    def advance(self, length_ns):
        self.time_ns += length_ns
        alarms, self._alarms = self._alarms, set()
        for ring in alarms:
            ring()

    def now_ns(self):
        return self.time_ns

    def call_at(self, when_ns, callback, *, background=False):
        self._alarms.add(callback)
        return types.SimpleNamespace(cancel=lambda: self._alarms.discard(callback))

    def set_busy(self, work, busy):
        pass


@pytest.fixture
def queues_unload_at_once(monkeypatch):
    monkeypatch.setattr(directory, "IDLE_SECONDS", 0)


async def extent(url):
    """The rows of each table, and the bytes of all their values."""
    counts, size_bytes = {}, 0
    async with reading(parse_sql_url(url)) as transaction:
        for table in declared_tables():
            counts[table.name] = await transaction.count(table)
            async for page in transaction.scan(table, table.columns.keys()):
                size_bytes += sum(len(v) if isinstance(v, bytes) else 8 for r in page for v in r)
    return counts, size_bytes


async def stored_workflow_ids(cluster, queue):
    key = TaskQueueKey(cluster.namespace.id, queue, TaskType.WORKFLOW)
    tasks = await cluster.stores.tasks.read(key, 3, 0, 999)
    return [QueuedTask.FromString(task.data).workflow_id for task in tasks]


async def queue_names(cluster):
    return [key.name for key in await cluster.stores.tasks.list_queues(None, 99)]


async def poll(client, queue):
    request = api.PollWorkflowTaskQueueRequest(
        namespace="default", task_queue=TaskQueue(name=queue), identity="test"
    )
    task = await client.workflow_service.poll_workflow_task_queue(request)
    return task.workflow_execution.workflow_id


async def test_rows_and_bytes_level_off(sql_url, monkeypatch, queues_unload_at_once):
    clock = SteppedClock()
    for module in (rows, store):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(time_ns=clock.now_ns))
    async with Cluster(sql_url, shards=1) as cluster:
        short = dataclasses.replace(cluster.namespace, retention_ns=MINUTE_NS // 2, version=2)
        await cluster.stores.namespaces.update(short)
    async with WiredCluster(sql_url, worker=1, background=False, clock=clock) as cluster:
        client, extents = await Client.connect(cluster.address), []
        before = await extent(sql_url)
        for minute in range(10, 24):
            # Nobody polls: one queue stays in use, and each of the others is used once.
            for queue in ("shared", f"own-{minute}") if minute < 20 else ():
                handle = await client.start_workflow("Any", id=f"{minute}{queue}", task_queue=queue)
                await cluster.settle()
                await handle.terminate()
            await cluster.settle()
            extents.append(await extent(sql_url))
            clock.advance(MINUTE_NS)
    (fifth_rows, fifth_bytes), (tenth_rows, tenth_bytes) = extents[4], extents[9]
    assert tenth_rows == fifth_rows and fifth_rows["tt_runs"]
    assert tenth_bytes == pytest.approx(fifth_bytes, rel=0.01)
    assert extents[-1][0] == before[0]


@pytest.mark.parametrize("page_rows", [2, 200])
async def test_only_the_tasks_of_open_runs_stay_in_a_backlog(db_url, monkeypatch, page_rows):
    monkeypatch.setattr(paging, "PAGE_ROWS", page_rows)
    monkeypatch.setattr(backlogs, "PAGE_ROWS", page_rows)
    monkeypatch.setattr(backlogs, "_ROWS_PER_CALL", 2 * page_rows)
    async with Cluster(db_url, worker=1, shards=1, background=False) as cluster:
        client = await Client.connect(cluster.address)
        for name in "abcdefg":
            await client.start_workflow("Any", id=name, task_queue="orders")
            await cluster.settle()
        for name in "acdg":
            await client.get_workflow_handle(name).terminate()
        await client.start_workflow("Any", id="a", task_queue="orders")
        await cluster.settle()
        assert await stored_workflow_ids(cluster, "orders") == [*"befa"]
        assert [await poll(client, "orders") for _ in range(4)] == [*"befa"]


async def test_a_queue_that_workers_poll_keeps_its_lease():
    async with Cluster(worker=1, background=False) as cluster:
        client = await Client.connect(cluster.address)
        polling = asyncio.create_task(poll(client, "orders"))
        await eventually(lambda: queue_names(cluster))
        await client.start_workflow("Any", id="a", task_queue="orders")
        await cluster.settle()
        assert await polling == "a"
        handle = await client.start_workflow("Any", id="b", task_queue="orders")
        await cluster.settle()
        await handle.terminate()
        await cluster.settle()
        key = TaskQueueKey(cluster.namespace.id, "orders", TaskType.WORKFLOW)
        assert (await cluster.stores.tasks.take_queue(key, "test")).lease.range_id == 2


async def test_a_queue_that_was_given_a_rate_limit_is_kept(queues_unload_at_once):
    async with Cluster(worker=1, background=False) as cluster:
        client = await Client.connect(cluster.address)
        request = api.UpdateTaskQueueConfigRequest(
            namespace="default",
            task_queue="limited",
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        request.update_queue_rate_limit.rate_limit.CopyFrom(RateLimit(requests_per_second=0))
        await client.workflow_service.update_task_queue_config(request)
        await cluster.settle()
        assert await queue_names(cluster) == ["limited"]


@pytest.mark.parametrize("partitions", [1, 2])
async def test_tasks_with_fairness_keys_are_pruned_or_kept(queues_unload_at_once, partitions):
    async def stored():
        keys = await cluster.stores.tasks.list_queues(None, 99)
        rows = [row for key in keys async for row in paging.backlog_of(cluster.stores.tasks, key)]
        return sorted(QueuedTask.FromString(row.data).workflow_id for row in rows)

    async with Cluster(worker=1, partitions=partitions, background=False) as cluster:
        client, names = await Client.connect(cluster.address), list("abcdefghijkl")
        for name in names:
            priority = Priority(fairness_key=name)
            await client.start_workflow("Any", id=name, task_queue="orders", priority=priority)
        await cluster.settle()
        assert await stored() == names
        for name in names[:-1]:
            await client.get_workflow_handle(name).terminate()
        await cluster.settle()
        assert await stored() == ["l"] and "orders" in await queue_names(cluster)
        await client.get_workflow_handle("l").terminate()
        await cluster.settle()
        assert await queue_names(cluster) == []


async def test_a_root_is_kept_while_another_partition_holds_a_task(queues_unload_at_once):
    async with open_stores("memory://") as stores:
        async with Cluster(stores, worker=1, partitions=2, background=False) as cluster:
            client = await Client.connect(cluster.address)
            for name in "ab":
                await client.start_workflow("Any", id=name, task_queue="orders")
                await cluster.settle()
            await client.get_workflow_handle("a").terminate()
            await cluster.settle()
            assert await stored_workflow_ids(cluster, "orders") == []
        async with Cluster(stores, worker=1, partitions=1, background=False) as cluster:
            await cluster.settle()
        async with Cluster(stores, partitions=1) as cluster:
            client = await Client.connect(cluster.address)
            assert await poll(client, "orders") == "b"
