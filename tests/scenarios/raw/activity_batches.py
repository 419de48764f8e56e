"""Batches that unpause, reset and change activities."""

from tests.scenarios import commands as c
from tests.scenarios.by_hand import raw_scenario, run_batch, start_idle


@raw_scenario
async def batches_change_reset_and_unpause_activities(stage):
    """They take turns, since Temporal runs one batch at a time."""
    kind = {"type": "InBatch"}
    command = c.activity(
        activity_type={"name": "InBatch"}, retry_policy={"initial_interval": c.HOUR}
    )
    run = await start_idle(stage, command)
    await (await run.activity()).fail(last_heartbeat_details=c.payloads("half"))
    await run.call("PauseActivity", id="a")
    longer = {
        "activity_options": {"start_to_close_timeout": c.HOUR},
        "update_mask": {"paths": ["start_to_close_timeout"]},
    }
    for number, (operation, fields, attempt_and_pause) in enumerate(
        [
            ("update_activity_options_operation", longer, (2, True)),
            ("reset_activities_operation", {"keep_paused": True}, (1, True)),
            ("unpause_activities_operation", {"reset_heartbeat": True}, (1, False)),
        ]
    ):
        request = {operation: kind | fields, "executions": [run.execution]}
        done = await run_batch(stage, f"{stage.name}/{number}", **request)
        counts = done.complete_operation_count, done.failure_operation_count
        assert stage.note("batch", (done.operation_type, counts))[1] == (1, 0)
        pending = await run.pending_activity()
        assert (pending.attempt, pending.paused) == attempt_and_pause
        assert pending.activity_options.start_to_close_timeout.seconds == 3600
