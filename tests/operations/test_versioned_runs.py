"""Pinned and moving runs are copied, resharded and repaired, and go on where they belong."""

from tests.backends.raw import run_raw
from tests.operations.support import move, reports
from tests.scenarios import commands as c
from tests.scenarios.by_hand import start, tracked
from tests.scenarios.server import staged
from tests.scenarios.versioned import (
    ACTIVITIES,
    AUTO_UPGRADE,
    PINNED,
    WORKFLOWS,
    Build,
    stands_on,
    two_builds,
)
from tt_persist import Server

QUEUE = "shop"


async def test_versioned_runs_come_through_every_operation(sqlite_url, postgres_url):
    on_queue = {"task_queue": {"name": QUEUE}}
    async with staged(QUEUE, Server(sqlite_url, shards=2)) as stage:
        old, new = await two_builds(stage, PINNED, (WORKFLOWS, ACTIVITIES))
        pinned = await start(stage, workflow_id="pinned", **on_queue)
        await old.step(pinned, c.activity(**on_queue), queue=QUEUE)
        moving = await start(stage, workflow_id="moving", **on_queue)
        await old.declaring(AUTO_UPGRADE).step(moving, c.activity(**on_queue), queue=QUEUE)
        await new.make_current()
        await moving.signal()
        await (await new.task(moving, QUEUE)).fail()
        await pinned.signal()

    await move(sqlite_url, postgres_url, shards=8)

    # The activity of the run in transition is not owed until that ends.
    run_raw(postgres_url, "DELETE FROM tt_backlog; DELETE FROM tt_queue_tasks WHERE queue = 0")
    repairs = await reports(postgres_url, repair=True)
    assert {(each.damage.run_id, each.outcome) for each in repairs} == {
        (pinned.run_id, "repaired"),
        (moving.run_id, "repaired"),
    }

    async with staged(QUEUE, Server(postgres_url, shards=8)) as stage:
        for workflow_id, build in (
            ("pinned", Build(stage, "old")),
            ("moving", Build(stage, "new", AUTO_UPGRADE)),
        ):
            run = tracked(stage, "", workflow_id)
            task = await build.task(run, QUEUE)
            await task.complete(**build.says)
            for polled in (task.polled, (await build.activity(run, QUEUE)).polled):
                assert polled.workflow_execution.workflow_id == workflow_id
            await stands_on(run, build)
