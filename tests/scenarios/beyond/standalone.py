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


@raw_scenario
async def newer_options_and_unknown_policies_are_refused(stage):
    for name, value in {
        "start_delay": c.MINUTE,
        "completion_callbacks": [{"nexus": {"url": "http://127.0.0.1/"}}],
        "links": [{"batch_job": {"job_id": "j"}}],
        "on_conflict_options": {"attach_request_id": True},
    }.items():
        await launch_call(stage, **{name: value}).refused("INVALID_ARGUMENT", name)
    for name in ("id_reuse_policy", "id_conflict_policy"):
        await launch_call(stage, **{name: 99}).refused("INVALID_ARGUMENT", "Unknown")
    await launch(stage, start_delay={})
    await Job(stage, stage.name).call("PauseActivityExecution").refused("UNIMPLEMENTED")
