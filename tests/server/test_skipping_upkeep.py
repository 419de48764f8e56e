"""Which of the server's own timers a clock that skips time stops at, and which it passes."""

import asyncio
from datetime import timedelta

import pytest
from aiohttp import web
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

from tests.deployments.support import CHECK_SECONDS, NAME, QUEUE, worker
from tests.scenarios.raw.deployments import PINNED, statuses_in
from tests.scenarios.receiver import LOOPBACK, receiving
from tt_persist import Server
from tt_persist._kinds.deployment.effects import drainage
from tt_persist.testing._environment import SkippingEnvironment

START = {
    "namespace": "default",
    "workflow_id": "w",
    "workflow_type": {"name": "Order"},
    "task_queue": {"name": QUEUE},
}


@pytest.fixture
async def environment():
    async with Server("memory://", time_skipping=True, allow_outbound=[LOOPBACK]) as server:
        yield SkippingEnvironment(await Client.connect(server.address))


async def test_a_callback_is_retried_during_a_sleep(environment):
    client = environment.client
    async with receiving() as receiver:
        receiver.replies["a"] = [web.Response(status=503) for _ in range(9)]
        await client.workflow_service.start_workflow_execution(
            api.StartWorkflowExecutionRequest(completion_callbacks=[receiver.callback()], **START)
        )
        await client.get_workflow_handle("w").terminate()
        await environment.sleep(timedelta(hours=1))
        (callback,) = (await client.get_workflow_handle("w").describe()).raw_description.callbacks
        assert (callback.attempt, callback.HasField("last_attempt_failure")) == (10, False)


async def test_a_draining_version_does_not_slow_a_long_sleep(environment, monkeypatch):
    service, is_drained, checks = environment.client.workflow_service, drainage._is_drained, []
    deployment = {"namespace": "default", "deployment_name": NAME}

    async def counted(*arguments):
        checks.append(arguments)
        return await is_drained(*arguments)

    async def set_current(build_id):
        await service.set_worker_deployment_current_version(
            api.SetWorkerDeploymentCurrentVersionRequest(
                build_id=build_id, allow_no_pollers=True, **deployment
            )
        )

    async def statuses():
        request = api.DescribeWorkerDeploymentRequest(**deployment)
        described = await service.describe_worker_deployment(request)
        return statuses_in(described.worker_deployment_info)

    monkeypatch.setattr(drainage, "_is_drained", counted)
    await set_current("a")
    timeout = timedelta(days=2)
    start = api.StartWorkflowExecutionRequest(workflow_run_timeout=timeout, **START)
    poll = api.PollWorkflowTaskQueueRequest(
        namespace="default", task_queue={"name": QUEUE}, **worker("a")
    )
    task, _ = await asyncio.gather(
        service.poll_workflow_task_queue(poll, timeout=timedelta(minutes=1)),
        service.start_workflow_execution(start),
    )
    await service.respond_workflow_task_completed(
        api.RespondWorkflowTaskCompletedRequest(
            namespace="default",
            task_token=task.task_token,
            versioning_behavior=PINNED,
            deployment_options=worker("a")["deployment_options"],
        )
    )
    await set_current("")
    await environment.sleep(timedelta(days=1))
    assert await statuses() == {"a": "DRAINING"}
    assert 0 < len(checks) < 20
    await environment.sleep(timedelta(days=1, seconds=3 * CHECK_SECONDS))
    assert await statuses() == {"a": "DRAINED"}
