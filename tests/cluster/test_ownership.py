"""Two History and two Matching hosts in one process, stepped by hand."""

import asyncio
import itertools

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice import v1 as api

from tests.cluster.wired import WiredCluster
from tests.rpc.waiting import eventually
from tt_persist._cluster import history, matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.partitions import partition_of
from tt_persist._kinds.workflow.api.starts import START_WORKFLOW
from tt_persist._kinds.workflow.api.workflows import SIGNAL_WORKFLOW
from tt_persist._kinds.workflow.calls import GET_HISTORY
from tt_persist._kinds.workflow.calls_pb2 import GetHistoryRequest
from tt_persist._runtime.deadlines import deadline
from tt_persist.execution import shard_of


class Driver:
    def __init__(self, cluster, frames):
        self.cluster, self.frames = cluster, frames

    def target(self, name):
        return Target(self.cluster.namespace.id, name)

    def steps(self, method):
        return [(f.kind, f.source, f.destination) for f in self.frames if f.method == method.name]

    async def start(self, workflow_id, queue="queue"):
        request = api.StartWorkflowExecutionRequest(
            namespace="default",
            workflow_id=workflow_id,
            workflow_type={"name": "Any"},
            task_queue={"name": queue},
            request_id=workflow_id,
        )
        await self.cluster.caller.call(START_WORKFLOW, self.target(workflow_id), request)

    async def signal(self, workflow_id):
        request = api.SignalWorkflowExecutionRequest(
            namespace="default", workflow_execution={"workflow_id": workflow_id}, signal_name="go"
        )
        await self.cluster.caller.call(SIGNAL_WORKFLOW, self.target(workflow_id), request)

    async def signals_recorded(self, workflow_id):
        request = GetHistoryRequest(
            request={"execution": {"workflow_id": workflow_id}, "maximum_page_size": 100}
        )
        page = await self.cluster.caller.call(GET_HISTORY, self.target(workflow_id), request)
        types = [event.event_type for event in page.history.events]
        return types.count(EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED)

    async def poll(self, queue="queue", partition=0):
        request = api.PollWorkflowTaskQueueRequest(namespace="default", task_queue={"name": queue})
        target = partition_of(self.target(queue), partition)
        task = await self.cluster.caller.call(matching.POLL_WORKFLOW_TASK, target, request)
        return task.workflow_execution.workflow_id

    async def lease_owners(self):
        roster = await self.cluster.stores.hosts.heartbeat((), 1)
        return {lease.shard_id: lease.owner for lease in roster.leases}


@pytest.fixture
def options():
    return {}


@pytest.fixture
async def driver(options):
    frames = []
    hosts = {"frontend": 0, "history": 2, "matching": 2}
    async with WiredCluster(
        shards=8, background=False, tap=frames.append, **hosts, **options
    ) as cluster:
        await cluster.settle()
        yield Driver(cluster, frames)


async def test_each_workflow_goes_to_the_host_that_holds_its_shard(driver):
    names = [f"workflow-{number}" for number in range(20)]
    for name in names:
        await driver.start(name)
    owners = await driver.lease_owners()
    assert sorted(owners.values()) == ["history-1"] * 4 + ["history-2"] * 4
    asked = [host for kind, _, host in driver.steps(START_WORKFLOW) if kind == "request"]
    assert asked == [owners[shard_of(driver.cluster.namespace.id, name, 8)] for name in names]


async def test_queued_work_waits_to_be_stepped(driver):
    await driver.start("order")
    await asyncio.sleep(0.02)
    assert driver.steps(matching.ADD_TASK) == []
    await driver.cluster.settle()
    source, destination = (
        driver.cluster.owner("history", "order"),
        driver.cluster.owner("matching", "queue"),
    )
    assert driver.steps(matching.ADD_TASK)[0] == ("request", source, destination)
    assert await driver.poll() == "order"


async def test_a_replaced_lease_sends_the_caller_to_the_new_owner(driver):
    cluster = driver.cluster
    await driver.start("order")
    owner = cluster.owner("history", "order")
    (other,) = set(cluster.hosts("history")) - {owner}
    await cluster.stores.executions.take_shard(shard_of(cluster.namespace.id, "order", 8), other)
    await driver.signal("order")
    assert driver.steps(SIGNAL_WORKFLOW)[:3] == [
        ("request", "test", owner),
        ("error", "test", owner),
        ("request", "test", other),
    ]
    assert await driver.signals_recorded("order") == 1


@pytest.mark.parametrize("ending", ["stop", "crash"])
async def test_shards_and_their_queued_tasks_outlive_their_host(driver, ending):
    cluster = driver.cluster
    await driver.start("order")
    await getattr(cluster, ending)(cluster.owner("history", "order"))
    await cluster.settle()
    assert set((await driver.lease_owners()).values()) == set(cluster.hosts("history"))
    assert await driver.poll() == "order"


async def test_a_new_host_takes_its_share(driver):
    added = await driver.cluster.add("history")
    await driver.cluster.settle()
    assert list((await driver.lease_owners()).values()).count(added) in (2, 3)


async def test_a_partition_moves_with_its_backlog(driver):
    cluster = driver.cluster
    await driver.start("order")
    await cluster.settle()
    first_owner = cluster.owner("matching", "queue")
    while cluster.owner("matching", "queue") == first_owner:
        await cluster.add("matching")
        if len(cluster.hosts("matching")) > 4:
            await cluster.stop(next(h for h in cluster.hosts("matching") if h != first_owner))
    assert await driver.poll() == "order"
    assert driver.steps(history.START_WORKFLOW_TASK)[0][1] == cluster.owner("matching", "queue")


async def test_a_waiting_poll_follows_its_partition(driver):
    poll = asyncio.create_task(driver.poll())
    await eventually(lambda: driver.steps(matching.POLL_WORKFLOW_TASK))
    await driver.cluster.stop(driver.cluster.owner("matching", "queue"))
    await driver.start("order")
    await driver.cluster.settle()
    assert (await poll or await driver.poll()) == "order"


@pytest.mark.parametrize("options", [{"partitions": 2}])
async def test_a_poll_of_a_child_partition_waits_at_the_root_on_another_host(driver):
    def hosts_of(queue):
        child = partition_of(driver.target(queue), 1).name
        return driver.cluster.owner("matching", child), driver.cluster.owner("matching", queue)

    queue = next(q for q in map(str, itertools.count()) if len(set(hosts_of(q))) == 2)
    poll = asyncio.create_task(driver.poll(queue, partition=1))
    await eventually(lambda: driver.steps(matching.FORWARD_WORKFLOW_POLL))
    assert driver.steps(matching.FORWARD_WORKFLOW_POLL) == [("request", *hosts_of(queue))]
    await driver.start("order", queue)
    await driver.cluster.settle()
    assert await poll == "order"


@pytest.mark.parametrize("options", [{}, {"grpc": True}], ids=["local", "network"])
class TestLongPolls:
    async def test_a_cancelled_poll_takes_no_task_with_it(self, driver):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(driver.poll(), 0.2)
        # The cancellation is ahead of this call on the same connection.
        deadline.set(asyncio.get_running_loop().time() + 1)
        assert await driver.poll() == ""
        deadline.set(None)
        await driver.start("order")
        await driver.cluster.settle()
        assert driver.steps(history.START_WORKFLOW_TASK) == []
        assert await driver.poll() == "order"
