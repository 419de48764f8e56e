"""A backlog with fairness keys is whole, and still fair, after the `db` commands."""

from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.common import Priority

from tests.operations.support import move
from tests.rpc.waiting import eventually
from tests.server.outside_backend import open_dict_stores
from tt_persist import Server, snapshot
from tt_persist._roles.matching.fairness import flows

TENANTS = "aaaabbcc"
QUEUE = {"namespace": "default", "task_queue": {"name": "shared"}}


async def fill(database):
    async def has_all():
        request = api.DescribeTaskQueueRequest(report_stats=True, **QUEUE)
        stats = (await client.workflow_service.describe_task_queue(request)).stats
        return stats.approximate_backlog_count == number + 1

    async with Server(database) as server:
        client = await Client.connect(server.address)
        for number, key in enumerate(TENANTS):
            priority = Priority(priority_key=2, fairness_key=key)
            await client.start_workflow(
                "Any", id=f"{key}{number}", task_queue="shared", priority=priority
            )
            await eventually(has_all)


async def rounds(database):
    """Return the tenants that the first two rounds of three tasks go to, and then the rest."""
    async with Server(database) as server:
        poll = (await Client.connect(server.address)).workflow_service.poll_workflow_task_queue
        tasks = [await poll(api.PollWorkflowTaskQueueRequest(**QUEUE)) for _ in TENANTS]
    keys = [task.workflow_execution.workflow_id[0] for task in tasks]
    return ["".join(sorted(keys[first : first + 3])) for first in (0, 3, 6)]


async def test_it_comes_through_copy_reshard_and_check(sqlite_url, postgres_url, monkeypatch):
    monkeypatch.setattr(flows, "OWN_FLOWS", 1)
    await fill(sqlite_url)
    await move(sqlite_url, postgres_url, shards=3)
    for url in (sqlite_url, postgres_url):
        shown = (await snapshot(url))["backlog"]
        assert [row["priority"] for row in shown] == [2] * len(TENANTS)
    assert await rounds(postgres_url) == ["abc", "abc", "aa"]


async def test_a_store_from_outside_the_package_holds_it():
    async with open_dict_stores() as stores:
        await fill(stores)
        assert await rounds(stores) == ["abc", "abc", "aa"]
