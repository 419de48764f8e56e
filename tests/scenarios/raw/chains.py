"""Retry, cron, continue-as-new, and what passes between workflows."""

from temporalio.api.enums.v1 import RetryState

from tests.scenarios import commands as c
from tests.scenarios.by_hand import SHORT, played, raw_scenario, start, start_call, start_idle
from tests.scenarios.stage import OTHER_NAMESPACE, event_name

CLOSE_ONLY = {"history_event_filter_type": "HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT"}
FOLLOWS = (("supported-features", "follows-next-run-id"),)
EVERYTHING = {
    "input": c.payloads(1),
    "header": {"fields": {"h": c.payload(2)}},
    "memo": {"fields": {"m": c.payload(3)}},
    "search_attributes": {"indexed_fields": {"Colour": c.payload("red")}},
    "priority": {"priority_key": 2},
    "workflow_execution_timeout": c.duration(86400),
    "workflow_run_timeout": c.HOUR,
}
SUMMARY = {"user_metadata": {"summary": c.payload("short")}}


@raw_scenario
async def retry_starts_afresh(stage):
    changes = [c.upsert_memo(m=4), c.upsert_attributes(Colour="blue"), c.fail()]
    policy = {"initial_interval": c.HOUR}
    run = await start_idle(stage, *changes, retry_policy=policy, **EVERYTHING, **SUMMARY)
    second = await run.successor("Failed")
    started = await second.until("Started")
    assert (started.attempt, started.first_workflow_task_backoff.seconds) == (2, 3600)
    await second.signal()
    await second.shows("Started Signaled")


@raw_scenario
async def close_event_is_adapted_to_old_clients(stage):
    run = await start_idle(stage, c.fail(), retry_policy={"initial_interval": c.HOUR})
    for metadata, expected in (((), "ContinuedAsNew"), (FOLLOWS, "Failed")):
        page = await run.call("GetWorkflowExecutionHistory", metadata=metadata, **CLOSE_ONLY)
        assert [event_name(event) for event in page.history.events] == [expected]
        assert not page.next_page_token


@raw_scenario
async def run_timeout_is_retried(stage):
    policy = {"initial_interval": c.HOUR, "maximum_attempts": 2}
    run = await start(stage, workflow_run_timeout=c.MOMENT, retry_policy=policy)
    second = await run.successor("TimedOut")
    assert (await second.until("Started")).continued_failure.HasField("timeout_failure_info")
    await run.call("GetWorkflowExecutionHistory", **CLOSE_ONLY)


@raw_scenario
async def retry_that_would_pass_the_deadline(stage):
    run = await start_idle(
        stage,
        c.fail(),
        retry_policy={"initial_interval": c.HOUR},
        workflow_execution_timeout=c.duration(600),
    )
    assert (await run.until("Failed")).retry_state == RetryState.RETRY_STATE_TIMEOUT


@raw_scenario
async def workflow_failure_names_its_retry_delay(stage):
    failure = c.failure(next_retry_delay=c.HOUR)
    run = await start_idle(stage, c.fail(failure), retry_policy={"maximum_attempts": 3})
    started = await (await run.successor("Failed")).until("Started")
    assert started.first_workflow_task_backoff.seconds == 100  # Unlike an activity's, it is capped.


@raw_scenario
async def cancel_request_ends_retries(stage):
    run = await start(stage, retry_policy={"initial_interval": c.HOUR})
    await run.cancel()
    await run.step(c.fail())
    stage.note("failed", await run.until("Failed"))
    assert len(await run.find("CancelRequested")) == 1


@raw_scenario
async def retry_comes_before_cron(stage):
    policy = {"initial_interval": c.MOMENT, "maximum_attempts": 2}
    run = await start_idle(stage, c.fail(), retry_policy=policy, cron_schedule="@every 1s")
    second = await run.successor("Failed")
    await second.step(c.fail())
    third = await second.successor("Failed")
    await third.until("TaskScheduled")
    assert [(await each.until("Started")).attempt for each in (run, second, third)] == [1, 2, 1]


@raw_scenario
async def cron_waits_for_its_first_time(stage):
    run = await start(stage, cron_schedule="0 0 29 2 *", **EVERYTHING)
    await run.signal()
    await run.shows("Started Signaled")
    await run.terminate()
    assert (await stage.run().describe()).workflow_execution_info.execution.run_id == run.run_id


@raw_scenario
async def continue_as_new_inherits_little(stage):
    policy = {"maximum_attempts": 3}
    run = await start_idle(stage, c.continue_as_new(), retry_policy=policy, **EVERYTHING, **SUMMARY)
    second = await run.successor("ContinuedAsNew")
    await second.until("TaskScheduled")
    waited = (await second.events())[1].event_time - (await run.events())[0].event_time
    assert waited.total_seconds() > 0.9  # A short run's successor waits out the second.
    started = await second.until("Started")
    assert (started.workflow_type.name, started.workflow_run_timeout.seconds) == ("Raw", 3600)
    assert not started.memo.fields
    await run.signal().refused("NOT_FOUND")


@raw_scenario
async def continue_as_new_with_everything(stage):
    command = c.continue_as_new(
        workflow_type={"name": "Next"},
        task_queue={"name": "elsewhere"},
        input=c.payloads(5),
        workflow_run_timeout=c.duration(10**6),
        workflow_task_timeout=c.HOUR,
        backoff_start_interval=c.HOUR,
        retry_policy={"maximum_attempts": 2},
        failure=c.failure(),
        last_completion_result=c.payloads(6),
        header=EVERYTHING["header"],
        memo=EVERYTHING["memo"],
        search_attributes=EVERYTHING["search_attributes"],
    )
    run = await start_idle(stage, command | SUMMARY, **EVERYTHING)
    await (await run.successor("ContinuedAsNew")).shows("Started")


@raw_scenario
async def execution_timeout_spans_the_chain(stage):
    command = c.continue_as_new(backoff_start_interval=c.HOUR)
    run = await start_idle(stage, command, workflow_execution_timeout=SHORT)
    second = await run.successor("ContinuedAsNew")
    await second.until("TimedOut")
    await second.shows("Started TimedOut")


@raw_scenario
async def child_with_everything(stage):
    command = c.child(f"{stage.name}/child", retry_policy={}, control="mine", **EVERYTHING)
    parent = await start_idle(stage, command | SUMMARY)
    child = await parent.child()
    await child.step(c.complete(c.payloads("done")))
    assert c.values((await parent.until("ChildCompleted")).result) == ["done"]


@raw_scenario
async def child_takes_defaults(stage):
    command = c.child(f"{stage.name}/child", task_queue=None, workflow_task_timeout=None)
    parent = await start_idle(stage, command, **EVERYTHING)
    child = await parent.child()
    assert (await child.until("TaskScheduled")).task_queue.name == stage.name


@raw_scenario
async def child_events_are_buffered(stage):
    parent = await start(stage)
    task = await (await parent.task()).complete_and_take_next(
        c.child(f"{stage.name}/child"), force_create_new_workflow_task=True
    )
    child = played(stage.run(f"{stage.name}/child"))
    await child.step(c.fail())
    await parent.described(lambda found: not found.pending_children)
    await parent.signal()
    await task.complete()
    await parent.ends_with("Task ChildStarted Signaled ChildFailed TaskScheduled")


@raw_scenario
async def child_with_a_cron_schedule_waits(stage):
    parent = await start_idle(stage, c.child(f"{stage.name}/child", cron_schedule="0 0 29 2 *"))
    child = await parent.child()
    await child.terminate()
    await parent.until("ChildTerminated")
    await child.shows("Started Terminated")


@raw_scenario
async def two_children_with_one_id(stage):
    parent = await start_idle(stage, c.child(f"{stage.name}/child"))
    await (await parent.child()).until("TaskScheduled")
    await parent.step(c.child(f"{stage.name}/child"))
    await parent.until("StartChildFailed")


@raw_scenario
async def across_namespaces(stage):
    name, there = f"{stage.name}/child", {"namespace": OTHER_NAMESPACE}
    parent = await start_idle(stage, c.child(name, **there))
    child = await parent.child()
    assert child.namespace == OTHER_NAMESPACE
    await child.step()
    await parent.step(c.signal_external(name, input=c.payloads(1), control="mine", **there))
    await parent.until("ExternalSignaled")
    await parent.step(c.cancel_external(name, reason="why", child_workflow_only=True, **there))
    await parent.until("ExternalCancelRequested")
    await child.step(c.cancel(c.payloads("tidied")))
    await parent.until("ChildCanceled")


@raw_scenario
async def child_only_requests_spare_strangers(stage):
    stranger = await start_idle(stage, workflow_id=f"{stage.name}/stranger")
    run = await start_idle(stage, c.signal_external(stranger.workflow_id, child_workflow_only=True))
    await run.until("SignalExternalFailed")
    await run.step(c.cancel_external(stranger.workflow_id, child_workflow_only=True))
    await run.until("RequestCancelExternalFailed")
    await stranger.shows("Started Task")


@raw_scenario
async def unknown_namespace_in_a_command(stage):
    run = await start(stage)
    task = await run.task()
    for command in (c.child, c.signal_external, c.cancel_external):
        await task.complete(command("w", namespace="nowhere")).refused("NOT_FOUND")
    await run.shows("Started TaskScheduled TaskStarted")


@raw_scenario
async def parent_close_policy_spares_a_namesake(stage):
    first, second = f"{stage.name}/first", f"{stage.name}/second"
    parent = await start_idle(stage, c.child(first))
    child = await parent.child()
    await child.step(c.complete())
    await parent.until("ChildCompleted")
    namesake = await start(stage, workflow_id=first)
    await parent.step(c.child(second))
    witness = await parent.child("ChildStarted ChildStarted")
    await witness.until("TaskScheduled")
    await parent.step(c.fail())
    await witness.until("Terminated")
    await namesake.shows("Started TaskScheduled")


@raw_scenario
async def cron_schedules_mean_the_same(stage):
    """Each comes round seldom, so that both servers name the same time for it."""
    for number, spec in enumerate(
        [
            "30 4 29 2 *",
            "30 4 29 FEB ?",
            "*/20 3-5 29-31 feb *",
            "10/20 1,2 29 2 *",
            "CRON_TZ=Asia/Kolkata 0 12 29 2 *",
            "TZ=America/New_York 0 12 29 2 *",
            " 0  0 29 2 * ",
            "0 0 */40 2 MON",
        ]
    ):
        run = await start(stage, workflow_id=f"{stage.name}/{number}", cron_schedule=spec)
        first = (await run.describe()).workflow_execution_info.execution_time.ToDatetime()
        assert stage.note(spec, first.isoformat(timespec="minutes"))[5:7] == "02"


@raw_scenario
async def cron_schedules_are_accepted_or_not(stage):
    good = ["@yearly", "@monthly", "@weekly", "@daily", "@midnight", "@hourly", "@every 1h30m"]
    good += ["0 0 * * MON-FRI", "0 0 1 * 0", "0 0 ? * 6"]
    bad = ["* * * *", "* * * * * *", "60 * * * *", "0 0 30 2 *"]
    bad += ["@every", "@reboot", "CRON_TZ=Nowhere 0 0 * * *", "5-1 * * * *"]
    for number, spec in enumerate(good + bad):
        call = start_call(stage, workflow_id=f"{stage.name}/{number}", cron_schedule=spec)
        stage.note(spec, (await call.unrecorded.code()).name)
    assert [code for _, code in stage.transcript] == ["OK"] * len(good) + [
        "INVALID_ARGUMENT"
    ] * len(bad), stage.transcript


@raw_scenario
async def cron_run_times_out(stage):
    run = await start(stage, cron_schedule="@every 2s", workflow_run_timeout=c.SECOND)
    stage.forget(stage.run(run_id=run.run_id))  # The chain goes on.
    second = await run.successor("TimedOut")
    stage.note("history", await run.events())
    assert (await second.until("Started")).continued_failure.HasField("timeout_failure_info")
    await stage.run().terminate()


@raw_scenario
async def failures_that_are_never_retried(stage):
    for kind in ("canceled_failure_info", "terminated_failure_info", "timeout_failure_info"):
        run = await start_idle(stage, c.fail({kind: {}}), retry_policy={"maximum_attempts": 2})
        state = (await run.until("Failed")).retry_state
        assert state == RetryState.RETRY_STATE_NON_RETRYABLE_FAILURE


@raw_scenario
async def continued_run_takes_up_a_cron_schedule(stage):
    run = await start_idle(stage, c.continue_as_new(cron_schedule="0 0 29 2 *"))
    second = await run.successor("ContinuedAsNew")
    await second.step(c.complete(c.payloads(1)))
    await (await second.successor("Completed")).shows("Started")


@raw_scenario
async def child_replaces_a_running_workflow(stage):
    name = f"{stage.name}/child"
    first = await start_idle(stage, c.child(name))
    child = await first.child()
    await child.until("TaskScheduled")
    replace = c.child(
        name, workflow_id_reuse_policy="WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING"
    )
    second = await start_idle(stage, replace, workflow_id=f"{stage.name}/second")
    await (await second.child()).until("TaskScheduled")
    await first.until("ChildTerminated")


@raw_scenario
async def child_is_not_cancelled_in_the_task_that_starts_it(stage):
    run = await start(stage)
    call = (await run.task()).complete(c.child("c"), c.cancel_external("c"))
    await call.refused("INVALID_ARGUMENT", "BadRequestCancelExternal")


@raw_scenario
async def requests_to_a_run_that_has_continued(stage):
    later = c.continue_as_new(backoff_start_interval=c.HOUR)
    target = await start_idle(stage, later, workflow_id=f"{stage.name}/target")
    run = await start_idle(stage, c.signal_external(**target.execution))
    await run.until("SignalExternalFailed")
    await run.step(c.cancel_external(**target.execution))
    await run.until("ExternalCancelRequested")
    await run.step(c.signal_external(target.workflow_id, header=EVERYTHING["header"]))
    await run.until("ExternalSignaled")
    await (await target.successor("ContinuedAsNew")).shows("Started Signaled")
