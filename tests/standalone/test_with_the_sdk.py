"""Standalone activities on the Python SDK: channels, Nexus, skipped time, and removal."""

import asyncio
from datetime import timedelta

import pytest
from nexusrpc.handler import StartOperationContext, service_handler, sync_operation
from temporalio import activity, nexus, workflow
from temporalio.api.enums.v1 import ExecutionType
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest, DeleteNamespaceRequest
from temporalio.client import Client
from temporalio.common import ActivityIDConflictPolicy, RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.rpc.waiting import eventually
from tests.scenarios.operations import worker_spec
from tests.streams.support import refusal, running
from tt_persist import Server, open_stores
from tt_persist._cluster.matching_pb2 import QueuedTask
from tt_persist._roles.housekeeping import service
from tt_persist.execution import Kind
from tt_persist.streams import StreamClient
from tt_persist.tasks import TaskQueueKey, TaskType
from tt_persist.testing import Cluster
from tt_persist.testing.fixtures import tt_time_skipping  # noqa: F401
from tt_persist.visibility import Query

QUEUE = "jobs"
DAY = timedelta(days=1)


@activity.defn
async def hear() -> int:
    async with StreamClient(activity.client()) as streams:
        channel = streams.channel("c", activity_id=activity.info().activity_id)
        return (await anext(channel.listen())).counter


@activity.defn
async def succeed_on_third_attempt() -> int:
    await asyncio.sleep(0.05)  # The clock must not skip to its timeout meanwhile.
    if activity.info().attempt < 3:
        raise RuntimeError("not yet")
    return activity.info().attempt


@service_handler
class Desk:
    @sync_operation
    async def submit(self, ctx: StartOperationContext, activity_id: str) -> str | None:
        joining = ActivityIDConflictPolicy.USE_EXISTING
        return (await start(nexus.client(), hear, activity_id, id_conflict_policy=joining)).run_id


@workflow.defn
class Submitter:
    @workflow.run
    async def run(self) -> str | None:
        desk = workflow.create_nexus_client(service=Desk, endpoint="desk")
        return await desk.execute_operation(Desk.submit, "job")


@pytest.fixture
def tt_server_options():
    return {"retention": 3 * DAY}


def start(client, function, activity_id="job", **options):
    return client.start_activity(
        function, id=activity_id, task_queue=QUEUE, start_to_close_timeout=DAY, **options
    )


async def test_a_linked_channel_belongs_to_one_run_and_ends_with_it():
    async with running() as stage, Worker(stage.client, task_queue=QUEUE, activities=[hear]):
        channel = stage.streams.channel("c", activity_id="job")
        assert (await refusal(channel.notify(1)))[0] == "NOT_FOUND"
        for counter in (1, 2):
            job = await start(stage.client, hear)
            await channel.register("watcher")
            await channel.notify(counter)
            assert await job.result() == counter

        owner = (await channel.describe()).linked_to
        assert (owner.type, owner.run_id) == (ExecutionType.EXECUTION_TYPE_ACTIVITY, job.run_id)
        listening = channel.listen("watcher")
        assert (await anext(listening)).counter == 2
        for call in (anext(listening), channel.notify(3), channel.register("late")):
            assert (await refusal(call))[0] == "NOT_FOUND"
        of_run = stage.streams.channel("c", activity_id="job", run_id=job.run_id)
        assert [each.counter for each in await of_run.poll()] == [2]


async def test_a_waiting_listener_hears_of_the_close():
    async with running() as stage:
        job = await start(stage.client, hear)
        channel = stage.streams.channel("c", activity_id="job")
        waiting = asyncio.create_task(refusal(anext(channel.listen())))
        await channel.describe()
        await job.terminate()
        assert await waiting == ("NOT_FOUND", "activity execution already completed")


async def test_an_activity_that_nexus_handlers_start_and_join_links_to_their_callers():
    async with running() as stage:
        client, callers = stage.client, ["starts", "joins"]
        endpoint = CreateNexusEndpointRequest(spec=worker_spec("desk", "desks"))
        endpoint.spec.target.worker.namespace = client.namespace
        await client.operator_service.create_nexus_endpoint(endpoint)
        async with Worker(
            client,
            task_queue="desks",
            workflows=[Submitter],
            workflow_runner=UnsandboxedWorkflowRunner(),
            nexus_service_handlers=[Desk()],
        ):
            (run_id,) = {
                await client.execute_workflow(Submitter.run, id=name, task_queue="desks")
                for name in callers
            }
        described = await client.get_activity_handle("job", run_id=run_id).describe()
        assert [link.workflow_event.workflow_id for link in described.raw_info.links] == callers


async def test_backoffs_are_skipped_and_a_closed_activity_expires(tt_time_skipping):  # noqa: F811
    environment, client = tt_time_skipping, tt_time_skipping.client
    began = await environment.get_current_time()
    weekly = RetryPolicy(initial_interval=7 * DAY, backoff_coefficient=1)
    async with (
        Worker(client, task_queue=QUEUE, activities=[succeed_on_third_attempt]),
        StreamClient(client) as streams,
    ):
        job = await start(client, succeed_on_third_attempt, retry_policy=weekly)
        channel = streams.channel("c", activity_id="job", run_id=job.run_id)
        await channel.notify(1)
        assert await job.result() == 3
        assert (await environment.get_current_time() - began).days == 14

        async def is_unlisted():
            return (await client.count_activities()).count == 0

        await environment.sleep(2 * DAY)
        await job.describe()
        await environment.sleep(2 * DAY)
        await eventually(is_unlisted)
        for call in (job.describe(), channel.poll()):
            assert (await refusal(call))[0] == "NOT_FOUND"


async def test_pruning_tells_an_activity_from_a_workflow_of_its_id():
    async with Cluster("memory://", worker=1, shards=1, background=False) as cluster:
        client = await Client.connect(cluster.address)
        await client.start_workflow("Any", id="closed", task_queue="other")
        jobs = [await start(client, hear, name) for name in ("open", "closed")]
        await cluster.settle()
        await jobs[1].terminate()
        await cluster.settle()
        key = TaskQueueKey(cluster.namespace.id, QUEUE, TaskType.ACTIVITY)
        tasks = await cluster.stores.tasks.read(key, 3, 0, 10)
        assert [QueuedTask.FromString(task.data).workflow_id for task in tasks] == ["open"]


async def test_a_deleted_namespace_leaves_no_activity(sqlite_url, monkeypatch):
    monkeypatch.setattr(service, "SETTLE_SECONDS", 0.2)
    async with Server(sqlite_url, shards=1) as server, open_stores(sqlite_url) as stores:
        doomed = await stores.namespaces.get("default")
        listed = Query(doomed.id, kind=Kind.ACTIVITY)

        async def are_listed():
            return await stores.visibility.count(listed) == 2

        async def is_gone():
            return await stores.namespaces.get_by_id(doomed.id) is None

        client = await Client.connect(server.address)
        await (await start(client, hear)).terminate()
        await start(client, hear)
        await eventually(are_listed)
        await client.operator_service.delete_namespace(DeleteNamespaceRequest(namespace="default"))
        await eventually(is_gone)
        assert await stores.executions.list_runs(1, None, 10) == []
        assert await stores.visibility.count(listed) == 0
