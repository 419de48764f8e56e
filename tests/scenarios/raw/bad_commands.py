"""Each bad command fails its workflow task with a cause, and none of the task's commands stay."""

from temporalio.api.enums.v1 import WorkflowTaskFailedCause

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    raw_scenario,
    signal_with_start_call,
    start,
    start_call,
    start_idle,
)

LONG = "x" * 1001
NEGATIVE = {"seconds": -1}
BAD_POLICIES = [
    {"maximum_attempts": -1},
    {"backoff_coefficient": 0.5},
    {"initial_interval": NEGATIVE},
    {"initial_interval": c.HOUR, "maximum_interval": c.SECOND},
    {"non_retryable_error_types": ["TemporalTimeout:Never"]},
]


async def each_fails_the_task(stage, cause, *attempts):
    """An attempt is a command or a list of them."""
    for number, attempt in enumerate(attempts):
        run = await start(stage, workflow_id=f"{stage.name}/{cause}/{number}")
        commands = attempt if isinstance(attempt, list) else [attempt]
        await (await run.task()).complete(c.marker(), *commands).refused("INVALID_ARGUMENT")
        causes = [WorkflowTaskFailedCause.Name(task.cause) for task in await run.find("TaskFailed")]
        assert causes == [f"WORKFLOW_TASK_FAILED_CAUSE_{cause}"], (attempt, causes)
        assert not await run.find("MarkerRecorded")


def _bare(command):
    return {"command_type": command["command_type"]}


@raw_scenario
async def bad_activities(stage):
    await each_fails_the_task(
        stage,
        "BAD_SCHEDULE_ACTIVITY_ATTRIBUTES",
        c.activity(""),
        c.activity(LONG),
        c.activity(activity_type=None),
        c.activity(activity_type={"name": LONG}),
        c.activity(task_queue={"name": LONG}),
        c.activity(task_queue={"name": "/_sys/mine"}),
        c.activity(start_to_close_timeout=None),
        c.activity(start_to_close_timeout=NEGATIVE),
        c.activity(heartbeat_timeout=NEGATIVE),
        c.activity(priority={"priority_key": -1}),
        *(c.activity(retry_policy=policy) for policy in BAD_POLICIES),
    )


@raw_scenario
async def duplicate_ids(stage):
    await each_fails_the_task(stage, "SCHEDULE_ACTIVITY_DUPLICATE_ID", [c.activity(), c.activity()])
    await each_fails_the_task(stage, "START_TIMER_DUPLICATE_ID", [c.timer(), c.timer()])


@raw_scenario
async def bad_timers(stage):
    await each_fails_the_task(
        stage,
        "BAD_START_TIMER_ATTRIBUTES",
        c.timer(""),
        c.timer(LONG),
        c.timer(after=NEGATIVE),
        _bare(c.timer()),
    )


@raw_scenario
async def bad_cancels(stage):
    await each_fails_the_task(
        stage, "BAD_CANCEL_TIMER_ATTRIBUTES", c.cancel_timer(""), c.cancel_timer("unknown")
    )
    await each_fails_the_task(
        stage, "BAD_REQUEST_CANCEL_ACTIVITY_ATTRIBUTES", c.cancel_activity(0), c.cancel_activity(2)
    )


@raw_scenario
async def bad_markers(stage):
    await each_fails_the_task(stage, "BAD_RECORD_MARKER_ATTRIBUTES", c.marker(""), c.marker(LONG))


@raw_scenario
async def bad_closes(stage):
    await each_fails_the_task(stage, "BAD_FAIL_WORKFLOW_EXECUTION_ATTRIBUTES", c.fail(None))
    await each_fails_the_task(
        stage, "BAD_COMPLETE_WORKFLOW_EXECUTION_ATTRIBUTES", _bare(c.complete())
    )
    await each_fails_the_task(
        stage,
        "BAD_CONTINUE_AS_NEW_ATTRIBUTES",
        c.continue_as_new(workflow_type={"name": LONG}),
        c.continue_as_new(workflow_run_timeout=NEGATIVE),
        c.continue_as_new(backoff_start_interval=NEGATIVE),
    )


@raw_scenario
async def bad_children(stage):
    await each_fails_the_task(
        stage,
        "BAD_START_CHILD_EXECUTION_ATTRIBUTES",
        c.child(""),
        c.child(LONG, task_queue={"name": "q"}),
        c.child("c", workflow_type=None),
        c.child("c", workflow_run_timeout=NEGATIVE),
        c.child("c", cron_schedule="never"),
        c.child("c", retry_policy=BAD_POLICIES[0]),
    )


@raw_scenario
async def bad_external_requests(stage):
    await each_fails_the_task(
        stage,
        "BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES",
        c.signal_external(""),
        c.signal_external("w", execution=None),
        c.signal_external("w", "not a run ID"),
        c.signal_external("w", signal_name=""),
    )
    await each_fails_the_task(
        stage,
        "BAD_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_ATTRIBUTES",
        c.cancel_external(""),
        c.cancel_external("w", run_id="not a run ID"),
    )


@raw_scenario
async def bad_upserts(stage):
    unknown = {"indexed_fields": {"Unknown": c.payload(1)}}
    await each_fails_the_task(
        stage,
        "BAD_SEARCH_ATTRIBUTES",
        c.upsert_attributes(),
        c.upsert_attributes(Unknown=1),
        c.upsert_attributes(Amount="many"),
        c.upsert_attributes(WorkflowId="mine"),
        c.child("c", search_attributes=unknown),
        c.continue_as_new(search_attributes=unknown),
    )
    await each_fails_the_task(stage, "BAD_MODIFY_WORKFLOW_PROPERTIES_ATTRIBUTES", c.upsert_memo())


@raw_scenario
async def bad_command_on_a_later_attempt_writes_nothing(stage):
    run = await start(stage)
    for _ in range(2):
        await (await run.task()).complete(c.timer("")).refused("INVALID_ARGUMENT")
    assert len(await run.find("TaskFailed")) == 1
    assert (await run.describe()).pending_workflow_task.attempt == 2


@raw_scenario
async def bad_command_gives_no_task_in_the_reply(stage):
    run = await start(stage)
    task = await run.task()
    await run.signal()
    call = task.complete(c.timer(""), return_new_workflow_task=True, sticky_attributes=run.sticky())
    await call.refused("INVALID_ARGUMENT", "BadStartTimerAttributes: ")
    assert (await run.task()).outline.endswith("TaskFailed Signaled TaskScheduled TaskStarted")


@raw_scenario
async def malformed_completion_leaves_the_task_open(stage):
    run = await start(stage)
    task = await run.task()
    await task.complete(c.complete(), c.timer()).refused("INVALID_ARGUMENT")
    await task.complete({}).refused("INVALID_ARGUMENT")
    await task.complete(c.complete())
    await run.shows("Started Task Completed")


@raw_scenario
async def ids_are_free_again_after_use(stage):
    run = await start_idle(stage, c.timer(), c.cancel_timer(), c.timer(), c.activity())
    await (await run.activity()).complete()
    await run.step(c.activity())
    await run.ends_with("ActivityCompleted Task ActivityScheduled")


@raw_scenario
async def internal_task_queue_is_refused(stage):
    internal = {"task_queue": {"name": "temporal-sys-per-ns-tq"}}
    for call in (start_call, signal_with_start_call):
        await call(stage, **internal).refused("INVALID_ARGUMENT", "internal per-namespace")
    for cause, command in (
        ("BAD_SCHEDULE_ACTIVITY_ATTRIBUTES", c.activity(**internal)),
        ("BAD_START_CHILD_EXECUTION_ATTRIBUTES", c.child(f"{stage.name}/child", **internal)),
        ("BAD_CONTINUE_AS_NEW_ATTRIBUTES", c.continue_as_new(**internal)),
    ):
        await each_fails_the_task(stage, cause, command)
