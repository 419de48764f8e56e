"""Standalone activities are copied, resharded and repaired, and start in a released database."""

from tests.backends.raw import run_raw
from tests.operations.support import KEPT_FILES, move, open_kept, reports
from tests.scenarios import commands as c
from tests.scenarios.by_hand import ActivityTask
from tests.scenarios.server import staged
from tests.scenarios.standalone import Job, counted, launch, launch_call, running
from tt_persist import Server, snapshot
from tt_persist.streams import StreamClient

ATTACHING = {
    "id_conflict_policy": "ACTIVITY_ID_CONFLICT_POLICY_USE_EXISTING",
    "links": [{"batch_job": {"job_id": "j"}}],
    "on_conflict_options": {"attach_links": True},
}


async def test_activities_in_every_phase_come_through_every_operation(sql_url, tmp_path):
    source = await open_kept(KEPT_FILES[0], tmp_path)
    async with staged("jobs", Server(source)) as stage, StreamClient(stage.client) as streams:
        queued = await launch(stage, "queued", input=c.blob(8))
        await launch_call(stage, "queued", **ATTACHING)
        await launch(stage, "delayed", start_delay=c.HOUR)
        _, started = await running(stage, "started", start_to_close_timeout=c.HOUR)
        await streams.channel("c", activity_id="started").notify(7)
        _, failing = await running(stage, "waiting", retry_policy={"initial_interval": c.HOUR})
        await failing.fail()
        _, done = await running(stage, "done")
        await done.complete(c.payloads(1))
        await counted(stage, "", 5)

    (shown,) = (run for run in (await snapshot(source))["runs"] if run["run_id"] == queued.run_id)
    assert (shown["kind"], sorted(shown["entries"])) == ("ACTIVITY", ["attachments", "input"])
    await move(source, sql_url, shards=3)

    run_raw(
        sql_url,
        "DELETE FROM tt_backlog; DELETE FROM tt_queue_tasks WHERE kind = 6; "
        "DELETE FROM tt_timers WHERE kind = 6; DELETE FROM tt_visibility WHERE kind = 6",
    )
    repairs = await reports(sql_url, repair=True)
    assert {each.outcome for each in repairs} == {"repaired"}
    ours = [each.damage for each in repairs if each.damage.key.kind == 6]
    assert {(damage.problem, damage.key.workflow_id) for damage in ours} == {
        ("missing_task", "queued"),
        *(("missing_timer", name) for name in ("delayed", "started", "waiting", "done")),
        *(
            ("missing_listing", name)
            for name in ("queued", "delayed", "started", "waiting", "done")
        ),
    }

    async with staged("jobs", Server(sql_url)) as stage, StreamClient(stage.client) as streams:
        assert len((await Job(stage, "queued").info()).links) == 1
        assert (await Job(stage, "delayed").info()).HasField("next_attempt_schedule_time")
        task = await Job(stage, "queued").task()
        assert task.polled.input.ByteSize() > 8000
        (heard,) = await streams.channel("c", activity_id="started").poll()
        assert heard.counter == 7
        for each in (task, ActivityTask(stage, started.polled)):
            await each.complete()
        assert (await Job(stage, "waiting").info()).attempt == 2
        assert c.values((await Job(stage, "done").ends("COMPLETED")).result) == [1]
        await counted(stage, "ExecutionStatus = 'Completed'", 3)
    assert await reports(sql_url) == []
