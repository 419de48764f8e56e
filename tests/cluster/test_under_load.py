"""A stock SDK's workflows, while hosts come and go."""

import asyncio

import pytest
from temporalio.client import Client

from tests.rpc.waiting import eventually
from tests.server.workflows import check_quadruples, worker
from tt_persist.testing import Cluster


@pytest.mark.parametrize("options", [{}, {"grpc": True, "partitions": 3}], ids=["local", "network"])
async def test_workflows_complete_across_all_four_hosts(options):
    frames = []
    async with Cluster(history=2, matching=2, tap=frames.append, **options) as cluster:
        client = await Client.connect(cluster.address)
        queues = {cluster.owner("matching", f"q{n}"): f"q{n}" for n in range(64)}
        for number, queue in enumerate(queues.values()):
            async with worker(client, queue):
                await check_quadruples(client, range(10 * number, 10 * number + 10), queue)
        answered = {frame.destination for frame in frames if frame.kind == "response"}
        assert answered == {*cluster.hosts("history"), *cluster.hosts("matching")}


@pytest.mark.parametrize("ending", ["stop", "crash"])
async def test_no_workflow_is_lost_while_every_host_is_replaced(ending):
    frames = []
    tasks_before = asyncio.all_tasks()
    async with Cluster(history=2, matching=2, worker=1, tap=frames.append) as cluster:
        client = await Client.connect(cluster.address)
        async with worker(client):
            load = asyncio.create_task(check_quadruples(client, range(30)))
            for role in ("history", "matching") * 2:
                frames.clear()
                await eventually(lambda: len(frames) > 60 or load.done())
                await getattr(cluster, ending)(cluster.hosts(role)[0])
                await cluster.add(role)
            await load
    await eventually(lambda: asyncio.all_tasks() == tasks_before, 10)


async def test_heartbeats_reveal_a_crash_and_the_survivor_takes_over(postgres_url):
    async with Cluster(postgres_url, history=2, grpc=True, heartbeats=True) as cluster:
        client = await Client.connect(cluster.address)
        async with worker(client):
            await check_quadruples(client, range(5))
            await cluster.crash(cluster.hosts("history")[0])
            await check_quadruples(client, range(5, 20))
