"""Fields of a worker's calls that tt-persist acts on, and that Temporal 1.31 drops."""

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    WorkflowTask,
    raw_scenario,
    start,
    start_call,
    start_idle,
    tracked,
)


def _built(build_id):
    return {"deployment_name": "shop", "build_id": build_id}


@raw_scenario
async def build_ids_in_deployment_options_are_recorded(stage):
    started = await start_call(
        stage, request_eager_execution=True, eager_worker_deployment_options=_built("one")
    )
    run = tracked(stage, started.run_id)
    task = await WorkflowTask(run, started.eager_workflow_task).complete_and_take_next(
        c.activity(), force_create_new_workflow_task=True, deployment_options=_built("two")
    )
    await task.fail(deployment_options=_built("three"))
    token = (await run.activity()).polled.task_token
    await run.call(
        "RespondActivityTaskCompleted", task_token=token, deployment_options=_built("four")
    )
    for name, expected in (
        ("TaskStarted", ["one", "two"]),
        ("TaskCompleted", ["two"]),
        ("TaskFailed", ["three"]),
        ("ActivityCompleted", ["four"]),
    ):
        assert [each.worker_version.build_id for each in await run.find(name)] == expected
    assert (await run.until("TaskCompleted")).worker_deployment_name == "shop"


@raw_scenario
async def failed_task_delivers_its_rejections(stage):
    run = await start(stage)
    rejected, accepted = await run.admit("r"), await run.admit("a")
    task = await run.task()
    first, second = task.polled.messages
    await task.fail(messages=[c.reject(first), c.accept(second)])
    task = await run.task()
    assert [request.protocol_instance_id for request in task.polled.messages] == ["a"]
    await task.complete(messages=[c.accept(task.polled.messages[0]), c.respond("a")])
    assert (await rejected).outcome.failure.message == "rejected"
    assert c.values((await accepted).outcome.success) == ["done"]


@raw_scenario
async def failed_query_names_its_cause(stage):
    run = await start_idle(stage)
    query = run.query()
    await run.call(
        "RespondQueryTaskCompleted",
        task_token=(await run.task()).polled.task_token,
        completed_type="QUERY_RESULT_TYPE_FAILED",
        error_message="no answer",
        cause="WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR",
    )
    await query.refused("INVALID_ARGUMENT", "no answer (WORKFLOW_TASK_FAILED_CAUSE_NON_DETERM")
