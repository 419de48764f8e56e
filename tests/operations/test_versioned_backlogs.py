"""A task queue's routing and its versions' backlogs are copied, resharded, checked and pruned."""

from tests.operations.support import move
from tests.scenarios.by_hand import played, start
from tests.scenarios.server import staged
from tests.scenarios.stage import eventually
from tests.scenarios.versioned import Build, two_builds
from tt_persist import Server, snapshot
from tt_persist.testing import Cluster

QUEUE = "shop"


async def _stored(url):
    return sorted(row["task"]["workflow_id"] for row in (await snapshot(url))["backlog"])


async def test_versioned_backlogs_come_through_every_operation(sqlite_url, postgres_url):
    waiting = ["ended", "free-1", "free-2", "pinned-1", "pinned-2"]

    async def all_are_stored():
        return await _stored(sqlite_url) == waiting

    async with staged(QUEUE, Server(sqlite_url, shards=2, partitions=2)) as stage:
        old, new = await two_builds(stage)
        for name in waiting:
            override = None if name.startswith("free") else old.pinning
            fields = {"task_queue": {"name": QUEUE}, "versioning_override": override}
            await start(stage, workflow_id=name, **fields)
        await eventually(all_are_stored)
        await stage.run("ended").terminate()
        await new.make_current()

    await move(sqlite_url, postgres_url, shards=4)
    assert await _stored(postgres_url) == waiting
    async with Cluster(postgres_url, shards=4, matching=2, worker=1, background=False) as cluster:
        await cluster.settle()
    assert await _stored(postgres_url) == waiting[1:]

    async with staged(QUEUE, Server(postgres_url, shards=4)) as stage:
        for build_id, expected in (("old", waiting[3:]), ("new", waiting[1:3])):
            polls = (Build(stage, build_id).poll(played(stage.run())) for _ in expected)
            taken = [(await poll).workflow_execution.workflow_id for poll in polls]
            assert sorted(taken) == expected
