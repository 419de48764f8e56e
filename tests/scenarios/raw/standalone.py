"""Standalone activities."""

import grpc
from temporalio.api.enums.v1 import PendingActivityState, TimeoutType

from tests.scenarios import commands as c
from tests.scenarios.by_hand import EMPTY_POLL_SECONDS, SHORT, raw_scenario, start_idle
from tests.scenarios.stage import NAMESPACE, OTHER_NAMESPACE, eventually
from tests.scenarios.standalone import Job, counted, launch, launch_call, next_task, running
from tests.scenarios.versioned import ACTIVITIES, two_builds

QUICKLY = {"initial_interval": c.MOMENT}
SLOWLY = {"initial_interval": c.HOUR}
ONCE = {"maximum_attempts": 1}
TOO_LONG = "x" * 1001
NO_SUCH_RUN = "00000000-0000-4000-8000-000000000000"
ALREADY_STARTED = ("ALREADY_EXISTS", "already started", "ActivityExecutionAlreadyStartedFailure")


def _reusing(policy):
    return {"id_reuse_policy": f"ACTIVITY_ID_REUSE_POLICY_{policy}"}


@raw_scenario
async def runs_and_is_described(stage):
    job = await launch(
        stage,
        input=c.payloads(1),
        header={"fields": {"h": c.payload(2)}},
        user_metadata={"summary": c.payload("a job")},
        search_attributes={"indexed_fields": {"Colour": c.payload("red")}},
        priority={"priority_key": 2, "fairness_key": "tenant"},
        schedule_to_close_timeout=c.HOUR,
        heartbeat_timeout=c.MINUTE,
    )
    queued = await job.describe(include_input=True, include_outcome=True)
    assert (c.values(queued.input), queued.HasField("outcome")) == ([1], False)
    task = await job.task()
    assert (c.values(task.polled.input), task.polled.activity_run_id) == ([1], job.run_id)
    await task.heartbeat(c.payloads("half"))
    info = await job.info()
    assert info.run_state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
    assert c.values(info.heartbeat_details) == ["half"]
    await task.complete(c.payloads(3))
    assert c.values((await job.ends("COMPLETED")).result) == [3]
    assert not (await job.describe()).HasField("outcome")
    assert (await Job(stage, stage.name).poll()).run_id == job.run_id


@raw_scenario
async def options_are_filled_in(stage):
    day, seconds = c.duration(86400), []
    for number, fields in enumerate(
        (
            {},
            {"start_to_close_timeout": None, "schedule_to_close_timeout": c.HOUR},
            {"start_to_close_timeout": day, "schedule_to_close_timeout": c.HOUR},
            {"schedule_to_start_timeout": day, "heartbeat_timeout": day, "request_id": ""},
            {"retry_policy": {"initial_interval": c.MINUTE, "maximum_attempts": 3}},
        )
    ):
        job = await launch(stage, f"{stage.name}/{number}", **fields)
        seconds.append((await job.info()).start_to_close_timeout.seconds)
    assert seconds == [60, 3600, 3600, 60, 60]


@raw_scenario
async def bad_starts_are_refused(stage):
    for fields, text in (
        ({"activity_id": ""}, "activityId is not set"),
        ({"activity_id": TOO_LONG, "task_queue": {"name": "q"}}, "activityId exceeds"),
        ({"activity_type": None}, "activityType is not set"),
        ({"activity_type": {"name": TOO_LONG}}, "activityType exceeds"),
        ({"task_queue": None}, "taskQueue is not set"),
        ({"task_queue": {"name": ""}}, "missing task queue name"),
        ({"task_queue": {"name": "/_sys/q/1"}}, "reserved prefix"),
        ({"task_queue": {"name": "temporal-sys-per-ns-tq"}}, "internal"),
        ({"request_id": TOO_LONG}, "request ID exceeds"),
        ({"identity": TOO_LONG}, "identity exceeds"),
        ({"start_to_close_timeout": None}, "StartToClose"),
        ({"heartbeat_timeout": {"seconds": -1}}, "HeartbeatTimeout"),
        ({"retry_policy": {"backoff_coefficient": 0.5}}, "BackoffCoefficient"),
        ({"priority": {"priority_key": -1}}, "priority key"),
        ({"input": c.blob(33)}, "input exceeds"),
        ({"search_attributes": {"indexed_fields": {"Unknown": c.payload(1)}}}, "no mapping"),
    ):
        await launch_call(stage, **fields).refused("INVALID_ARGUMENT", text)
    await Job(stage, stage.name).describe().refused("NOT_FOUND")


@raw_scenario
async def bad_requests_for_a_run_are_refused(stage):
    job = await launch(stage)
    for request in (Job.describe, Job.poll, Job.cancel, Job.terminate, Job.delete):
        await request(Job(stage, "")).refused("INVALID_ARGUMENT", "activity ID is required")
        await request(Job(stage, TOO_LONG)).refused("INVALID_ARGUMENT", "activity ID exceeds")
        await request(Job(stage, stage.name, "1")).refused("INVALID_ARGUMENT", "invalid run id")
        await request(Job(stage, f"{stage.name}/none")).refused("NOT_FOUND")
        await request(Job(stage, stage.name, NO_SUCH_RUN)).refused("NOT_FOUND")
    for request in (job.cancel, job.terminate):
        for name, value in (("request_id", TOO_LONG), ("identity", TOO_LONG)):
            await request(**{name: value}).refused("INVALID_ARGUMENT", "exceeds length limit")
        await request(reason="x" * 33 * 1024).refused("INVALID_ARGUMENT", "reason exceeds")
    await job.describe(namespace=OTHER_NAMESPACE).refused("NOT_FOUND")


@raw_scenario
async def an_open_id_is_refused_or_joined(stage):
    joining = {"id_conflict_policy": "ACTIVITY_ID_CONFLICT_POLICY_USE_EXISTING"}
    job, task = await running(stage, request_id="first")
    await launch_call(stage).refused(*ALREADY_STARTED)
    for fields in ({"request_id": "first"}, joining):
        response = await launch_call(stage, **fields)
        assert (response.run_id, response.started) == (job.run_id, False)
    await task.complete()
    assert (await launch_call(stage, request_id="first")).run_id == job.run_id
    assert (await launch(stage, **joining)).run_id != job.run_id
    await job.ends("COMPLETED")


@raw_scenario
async def a_closed_id_is_reused_by_policy(stage):
    await (await launch(stage)).terminate()
    await launch_call(stage, **_reusing("REJECT_DUPLICATE")).refused(*ALREADY_STARTED)
    await (await launch(stage, **_reusing("ALLOW_DUPLICATE_FAILED_ONLY"))).cancel()
    _, task = await running(stage, **_reusing("ALLOW_DUPLICATE_FAILED_ONLY"))
    await task.complete()
    await launch_call(stage, **_reusing("ALLOW_DUPLICATE_FAILED_ONLY")).refused(*ALREADY_STARTED)
    await launch(stage, **_reusing("ALLOW_DUPLICATE"))


@raw_scenario
async def retries_until_the_attempts_are_used_up(stage):
    job, first = await running(stage, retry_policy=QUICKLY | {"maximum_attempts": 2})
    await first.heartbeat(c.payloads("half"))
    await first.fail(c.failure("first"))
    second = await job.task()
    assert (second.polled.attempt, c.values(second.polled.heartbeat_details)) == (2, ["half"])
    assert (await job.info()).last_failure.message == "first"
    for report in (first.heartbeat, first.complete, first.fail, first.cancel):
        await report().refused("NOT_FOUND")
    await second.fail(c.failure("second"), last_heartbeat_details=c.payloads("most"))
    assert (await job.ends("FAILED")).failure.message == "second"
    await second.complete().refused("NOT_FOUND")


@raw_scenario
async def a_retry_completes(stage):
    job, first = await running(stage, retry_policy=SLOWLY)
    await first.fail(c.failure(next_retry_delay=c.MOMENT))
    await (await job.task()).complete()
    await job.ends("COMPLETED")


@raw_scenario
async def some_failures_are_not_retried(stage):
    for name, fields, failure in (
        ("marked", {}, c.failure(non_retryable=True)),
        ("listed", {"retry_policy": {"non_retryable_error_types": ["Broken"]}}, c.failure()),
        ("late", {"retry_policy": SLOWLY, "schedule_to_close_timeout": c.MINUTE}, c.failure()),
        ("absent", {}, None),
    ):
        job, task = await running(stage, f"{stage.name}/{name}", **fields)
        token = task.polled.task_token
        await stage.call("RespondActivityTaskFailed", task_token=token, failure=failure)
        await job.ends("FAILED")


@raw_scenario
async def a_report_that_is_too_large_fails_the_activity(stage):
    for name in ("heartbeat", "complete"):
        job, task = await running(stage, f"{stage.name}/{name}")
        await getattr(task, name)(c.blob(33))
        assert "size limit" in (await job.ends("FAILED")).failure.message


@raw_scenario
async def each_timeout_ends_it(stage):
    second, jobs = c.SECOND, {}
    for timeout, fields in {
        "SCHEDULE_TO_START": {"schedule_to_start_timeout": second},
        "SCHEDULE_TO_CLOSE": {"schedule_to_close_timeout": SHORT, "retry_policy": SLOWLY},
        "START_TO_CLOSE": {"start_to_close_timeout": second, "retry_policy": ONCE},
        "HEARTBEAT": {"heartbeat_timeout": second, "retry_policy": ONCE},
    }.items():
        jobs[timeout] = job = await launch(stage, f"{stage.name}/{timeout}", **fields)
        if timeout != "SCHEDULE_TO_START":
            await job.task()
    for timeout, job in jobs.items():
        info = (await job.ends("TIMED_OUT")).failure.timeout_failure_info
        assert TimeoutType.Name(info.timeout_type) == f"TIMEOUT_TYPE_{timeout}"


@raw_scenario
async def a_timed_out_attempt_is_retried(stage):
    job, _ = await running(stage, heartbeat_timeout=SHORT, retry_policy=QUICKLY)
    second = await job.task()
    assert (await job.info()).last_failure.message == "activity Heartbeat timeout"
    await second.complete()
    await job.ends("COMPLETED")


@raw_scenario
async def reports_by_id(stage):
    job = await launch(stage)
    await job.call("RespondActivityTaskCompletedById").refused("NOT_FOUND")
    await job.task()
    await job.call("RecordActivityTaskHeartbeatById", details=c.payloads("half"))
    await job.call("RespondActivityTaskCompletedById", result=c.payloads(1), identity="operator")
    assert c.values((await job.ends("COMPLETED")).result) == [1]

    current = Job(stage, stage.name)
    job, _ = await running(stage, retry_policy=ONCE)
    await current.call("RespondActivityTaskFailedById", failure=c.failure())
    await job.ends("FAILED")

    job, _ = await running(stage)
    await current.cancel()
    assert (await current.call("RecordActivityTaskHeartbeatById")).cancel_requested
    await current.call("RespondActivityTaskCanceledById", details=c.payloads("stopped"))
    await job.ends("CANCELED")


@raw_scenario
async def a_running_attempt_is_asked_to_cancel(stage):
    job, task = await running(stage)
    await task.cancel().refused("FAILED_PRECONDITION")
    assert not (await task.heartbeat()).cancel_requested
    for _ in range(2):
        await job.cancel(request_id="stop")
    await job.cancel().refused("FAILED_PRECONDITION", "request ID stop")
    assert (await job.info()).canceled_reason == "unwanted"
    assert (await task.heartbeat()).cancel_requested
    await task.cancel(c.payloads("stopped"))
    assert c.values((await job.ends("CANCELED")).failure.canceled_failure_info.details) == [
        "stopped"
    ]


@raw_scenario
async def an_attempt_that_was_asked_to_cancel_may_end_otherwise(stage):
    for report, status in (("complete", "COMPLETED"), ("fail", "FAILED")):
        job, task = await running(stage, retry_policy=QUICKLY)
        await job.cancel()
        await getattr(task, report)()
        await job.ends(status)
        await job.cancel().refused("FAILED_PRECONDITION")
        await job.terminate().refused("FAILED_PRECONDITION")


@raw_scenario
async def with_no_running_attempt_it_is_canceled_at_once(stage):
    waiting, task = await running(stage, f"{stage.name}/waiting", retry_policy=SLOWLY)
    await task.fail()
    assert (await waiting.info()).current_retry_interval.seconds == 3600
    for job in (waiting, await launch(stage)):
        await job.cancel()
        failure = (await job.ends("CANCELED")).failure
        assert c.values(failure.canceled_failure_info.details) == ["unwanted"]


@raw_scenario
async def is_terminated(stage):
    job, task = await running(stage)
    waiting = job.poll()
    for _ in range(2):
        await job.terminate(request_id="stop")
    await job.terminate().refused("FAILED_PRECONDITION", "request ID stop")
    assert (await waiting).outcome == await job.ends("TERMINATED")
    await task.heartbeat().refused("NOT_FOUND")


@raw_scenario
async def is_deleted(stage):
    async def is_gone():
        return await job.describe().unrecorded.code() == grpc.StatusCode.NOT_FOUND

    query = f"ActivityId = '{stage.name}'"
    job, task = await running(stage)
    await counted(stage, query, 1)
    await job.delete()
    await eventually(is_gone)
    await counted(stage, query, 0)
    await task.complete().refused("NOT_FOUND")
    await job.delete().refused("NOT_FOUND")
    await launch(stage, **_reusing("REJECT_DUPLICATE"))


@raw_scenario
async def long_polls_end_with_a_change_or_empty(stage):
    job, other = await launch(stage), await launch(stage, f"{stage.name}/other")
    token = (await job.describe()).long_poll_token
    briefly = {"timeout": EMPTY_POLL_SECONDS}
    for call in (job.describe(long_poll_token=token, **briefly), job.poll(**briefly)):
        assert not (await call).ByteSize()

    waiting = job.describe(long_poll_token=token)
    await job.task()
    for call in (waiting, job.describe(long_poll_token=token)):
        assert (await call).info.run_state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
    for call, text in (
        (job.describe(long_poll_token=token, run_id=""), "run id is required"),
        (job.describe(long_poll_token=b"garbled"), "invalid long poll token"),
        (other.describe(long_poll_token=token), "does not match"),
    ):
        await call.refused("INVALID_ARGUMENT", text)


@raw_scenario
async def are_listed_and_counted(stage):
    queue = {"task_queue": {"name": stage.name}}
    ours = f"TaskQueue = '{stage.name}'"
    blue = {"search_attributes": {"indexed_fields": {"Colour": c.payload("blue")}}}
    done = await launch(stage, f"{stage.name}/done", **queue, **blue)
    await (await next_task(stage, stage.name)).complete()
    late = await launch(stage, f"{stage.name}/late", schedule_to_start_timeout=c.MOMENT, **queue)
    await late.ends("TIMED_OUT")
    waiting = await launch(stage, f"{stage.name}/open", activity_type={"name": "Other"}, **queue)
    await counted(stage, ours, 3)
    await counted(stage, f"{ours} AND ExecutionStatus != 'Running'", 2)

    for condition, jobs in (
        (f"ActivityId = '{done.activity_id}'", [done]),
        ("ActivityType = 'Other'", [waiting]),
        ("ExecutionStatus = 'TimedOut'", [late]),
        ("Colour = 'blue'", [done]),
        ("ExecutionDuration > '1ns'", [late, done]),
    ):
        listed = await stage.call("ListActivityExecutions", query=f"{ours} AND {condition}")
        assert [each.run_id for each in listed.executions] == [job.run_id for job in jobs]
    first = await stage.call("ListActivityExecutions", query=ours, page_size=2)
    token = first.next_page_token
    rest = await stage.call(
        "ListActivityExecutions", query=ours, page_size=2, next_page_token=token
    )
    assert (len(first.executions), len(rest.executions)) == (2, 1)
    by_status = f"{ours} AND ActivityType = 'Other' GROUP BY ExecutionStatus"
    (group,) = (await stage.call("CountActivityExecutions", query=by_status)).groups
    assert (group.group_values[0].data, group.count) == (b'"Running"', 1)


@raw_scenario
async def shares_an_id_and_a_queue_with_a_workflow(stage):
    job = await launch(stage)
    run = await start_idle(stage, c.activity(stage.name))
    await counted(stage, f"ActivityId = '{stage.name}'", 1)
    tasks = [await next_task(stage, stage.name) for _ in range(2)]
    assert [task.polled.activity_run_id for task in tasks] == [job.run_id, ""]
    await job.call("RespondActivityTaskCompletedById", run_id="")
    await job.ends("COMPLETED")
    await tasks[1].heartbeat()
    await run.call("RespondActivityTaskCompletedById", activity_id=stage.name)

    async def lists_the_workflow_alone():
        call = stage.call("ListWorkflowExecutions", query=f"WorkflowId = '{stage.name}'")
        return [each.execution.run_id for each in (await call.unrecorded).executions] == [
            run.run_id
        ]

    await eventually(lists_the_workflow_alone)


@raw_scenario
async def a_token_is_good_only_in_its_namespace(stage):
    _, task = await running(stage)
    report = {"task_token": task.polled.task_token, "namespace": OTHER_NAMESPACE}
    await stage.call("RespondActivityTaskCompleted", **report).refused("INVALID_ARGUMENT")
    await stage.call("RespondActivityTaskCompleted", **report | {"namespace": ""})
    described = await stage.call("DescribeNamespace", namespace=NAMESPACE).unrecorded
    assert described.namespace_info.capabilities.standalone_activities


@raw_scenario
async def the_most_urgent_goes_first(stage):
    queue = {"name": stage.name}
    for key in (4, 1, 3):
        await launch(stage, f"{stage.name}/{key}", task_queue=queue, priority={"priority_key": key})

    async def all_wait():
        fields = {"task_queue_type": "TASK_QUEUE_TYPE_ACTIVITY", "report_stats": True}
        described = await stage.call("DescribeTaskQueue", task_queue=queue, **fields).unrecorded
        return described.stats.approximate_backlog_count == 3

    await eventually(all_wait)
    tasks = [await next_task(stage, stage.name) for _ in range(3)]
    assert [task.polled.priority.priority_key for task in tasks] == [1, 3, 4]


@raw_scenario
async def goes_to_the_current_or_the_ramping_version(stage):
    old, new = await two_builds(stage, types=(ACTIVITIES,))
    job = await launch(stage, retry_policy=QUICKLY)
    first = await job.task(deployment_options=old.options)
    await new.ramp(100)
    await first.fail()
    await (await job.task(deployment_options=new.options)).complete()
    await job.ends("COMPLETED")
