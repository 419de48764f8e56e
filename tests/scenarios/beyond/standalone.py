"""Where standalone activities deliberately differ from Temporal's, as the docs say."""

from tests.scenarios import commands as c
from tests.scenarios.by_hand import raw_scenario
from tests.scenarios.standalone import Job, counted, launch, launch_call, running
from tests.scenarios.versioned import ACTIVITIES, Build

QUICKLY = {"initial_interval": c.MOMENT}


@raw_scenario
async def a_retry_keeps_the_last_details_and_is_reported_by_id(stage):
    job, first = await running(stage, retry_policy=QUICKLY)
    await first.fail(c.failure("x" * 5000), last_heartbeat_details=c.payloads("most"))
    assert c.values((await job.task()).polled.heartbeat_details) == ["most"]
    assert (await job.info()).last_failure.message == "Failure exceeds size limit."
    await job.call("RespondActivityTaskCompletedById")
    await job.ends("COMPLETED")
    assert not (await job.info()).HasField("next_attempt_schedule_time")


@raw_scenario
async def a_timeout_can_be_named_as_not_retried(stage):
    policy = {"non_retryable_error_types": ["TemporalTimeout:StartToClose"]}
    job, _ = await running(stage, start_to_close_timeout=c.MOMENT, retry_policy=policy)
    await job.ends("TIMED_OUT")
    assert (await job.info()).attempt == 1


@raw_scenario
async def late_repeats_are_applied_once(stage):
    jobs = []
    for request_id in ("first", "second", "third"):
        jobs.append(job := await launch(stage, request_id=request_id))
        for _ in range(2):
            await job.cancel(request_id="stop")
    for request_id, job in zip(("first", "second", "third"), jobs, strict=True):
        response = await launch_call(stage, request_id=request_id)
        assert (response.run_id, response.started) == (job.run_id, False)


@raw_scenario
async def a_description_names_the_workers_version(stage):
    build = Build(stage, "only")
    await build.join(types=(ACTIVITIES,))
    await build.make_current()
    job = await launch(stage)
    await job.task(deployment_options=build.options)
    assert (await job.info()).last_deployment_version.build_id == "only"


@raw_scenario
async def a_deletion_ends_the_polls(stage):
    job = await launch(stage)
    token = (await job.describe()).long_poll_token
    polls = [job.poll(), job.describe(long_poll_token=token)]
    await counted(stage, f"ActivityId = '{stage.name}'", 1)
    await job.delete()
    for poll in polls:
        await poll.refused("NOT_FOUND")


def _links(*names):
    return [{"batch_job": {"job_id": name}} for name in names]


def _join(stage, request_id, links=(), **options):
    return launch_call(
        stage,
        request_id=request_id,
        id_conflict_policy="ACTIVITY_ID_CONFLICT_POLICY_USE_EXISTING",
        links=links or _links(request_id),
        on_conflict_options=options,
    )


@raw_scenario
async def links_are_kept_in_order_and_attached_once(stage):
    job = await launch(stage, links=_links("own"), request_id="first")
    for request_id in ("z", "a", "z", "first"):
        await _join(stage, request_id, attach_links=True, attach_completion_callbacks=True)
    await _join(stage, "unlinked", attach_request_id=True)
    await _join(stage, "unasked")
    assert [link.batch_job.job_id for link in (await job.info()).links] == ["own", "z", "a"]


@raw_scenario
async def a_start_whose_request_id_was_attached_never_runs_the_activity_again(stage):
    job = await launch(stage)
    await _join(stage, "attached", attach_request_id=True)
    await _join(stage, "linked", attach_links=True)
    await job.terminate()
    assert (await _join(stage, "attached")).run_id == job.run_id
    assert (await _join(stage, "linked")).started
    assert (await _join(stage, "attached")).run_id == job.run_id
    assert len((await Job(stage, stage.name).info()).links) == 1


@raw_scenario
async def attached_links_are_limited_in_size(stage):
    job, large = await launch(stage), _links(*(letter * 3900 for letter in "abcde"))
    await _join(stage, "fits", large, attach_links=True)
    await _join(stage, "more", large, attach_links=True).refused("FAILED_PRECONDITION", "bytes")
    assert len((await job.info()).links) == len(large)


@raw_scenario
async def a_delayed_activity_is_listed_and_can_be_canceled(stage):
    job = await launch(stage, start_delay=c.HOUR)
    await job.call("RespondActivityTaskCompletedById").refused("NOT_FOUND")
    await job.cancel()
    await job.ends("CANCELED")
    query = f"ActivityId = '{stage.name}' AND ExecutionStatus = 'Canceled'"
    await counted(stage, query, 1)
    (listed,) = (await stage.call("ListActivityExecutions", query=query)).executions
    for info in (listed, await job.info()):
        assert info.execution_time.seconds - info.schedule_time.seconds == 3600
        assert 0 <= info.execution_duration.seconds < 3600


@raw_scenario
async def callbacks_and_bad_options_are_refused(stage):
    for fields, text in (
        ({"completion_callbacks": [{"nexus": {"url": "http://127.0.0.1/"}}]}, "callbacks"),
        ({"start_delay": {"seconds": -1}}, "StartDelay"),
        ({"links": _links("")}, "empty job ID"),
        ({"links": _links(*"abcdefghijk")}, "more than 10 links"),
    ):
        await launch_call(stage, **fields).refused("INVALID_ARGUMENT", text)
    for name in ("id_reuse_policy", "id_conflict_policy"):
        await launch_call(stage, **{name: 99}).refused("INVALID_ARGUMENT", "Unknown")
    await launch(stage, start_delay={})
    await Job(stage, stage.name).call("PauseActivityExecution").refused("UNIMPLEMENTED")
