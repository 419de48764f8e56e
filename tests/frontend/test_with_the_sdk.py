"""The stock SDK against a whole server."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.api.operatorservice.v1 import DeleteNamespaceRequest
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client, WithStartWorkflowOperation, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.exceptions import ServerError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.frontend.harness import payloads
from tests.frontend.signing import KEY, public_pem, signed
from tests.rpc.waiting import eventually
from tt_persist import Access, Server
from tt_persist._api.limits import MIB


@activity.defn
async def greet(name: str) -> str:
    return f"Hello, {name}"


@workflow.defn
class Greeting:
    @workflow.run
    async def run(self, activity_queue: str) -> str:
        return await workflow.execute_activity(
            greet,
            "you",
            activity_id="a",
            task_queue=activity_queue,
            start_to_close_timeout=timedelta(minutes=5),
        )

    @workflow.update
    def double(self, number: int) -> int:
        return 2 * number


def worker(client):
    return Worker(
        client,
        task_queue="q",
        workflows=[Greeting],
        activities=[greet],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )


@pytest.fixture
async def server():
    async with Server("memory://", namespaces=["other"]) as started:
        yield started


@pytest.fixture
async def client(server):
    return await Client.connect(server.address)


@pytest.fixture
async def waiting(client):
    """A workflow, and the token of its activity, which the test has taken for itself."""
    async with worker(client):
        handle = await client.start_workflow(Greeting.run, "by hand", id="w", task_queue="q")
        task = await client.workflow_service.poll_activity_task_queue(
            api.PollActivityTaskQueueRequest(namespace="default", task_queue={"name": "by hand"})
        )
        yield handle, task.task_token


async def test_bad_calls_leave_the_workflow_as_it_was(server, client, waiting):
    handle, task_token = waiting
    other = await Client.connect(server.address, namespace="other")
    before = await handle.fetch_history()
    for call, cause in [
        (client.start_workflow(Greeting.run, "q", id="w" * 1001, task_queue="q"), "WorkflowId"),
        (client.start_workflow(Greeting.run, "q" * 3 * MIB, id="big", task_queue="q"), "size"),
        (handle.signal("s", "x" * 3 * MIB), "size"),
        (client.get_async_activity_handle(task_token=task_token[::-1]).complete("x"), "garbled"),
        (other.get_async_activity_handle(task_token=task_token).complete("x"), "namespace"),
    ]:
        with pytest.raises(RPCError, match=cause) as caught:
            await call
        assert caught.value.status == RPCStatusCode.INVALID_ARGUMENT
    with pytest.raises(WorkflowAlreadyStartedError):
        await client.start_workflow(Greeting.run, "q", id="w", task_queue="q")
    assert (await handle.fetch_history()).events == before.events

    by_id = client.get_async_activity_handle(workflow_id="w", run_id=None, activity_id="a")
    await by_id.heartbeat()
    await by_id.complete("by ID")
    assert await handle.result() == "by ID"


async def test_an_oversized_result_fails_the_activity_without_a_retry(client, waiting):
    handle, task_token = waiting
    await client.workflow_service.respond_activity_task_completed(
        api.RespondActivityTaskCompletedRequest(task_token=task_token, result=payloads(3 * MIB))
    )
    with pytest.raises(WorkflowFailureError) as caught:
        await handle.result()
    assert isinstance(caught.value.cause.cause, ServerError)
    assert caught.value.cause.cause.message == "Complete result exceeds size limit."


async def test_update_with_start_shows_the_guilty_operations_error(client):
    def start(**options):
        policy = WorkflowIDConflictPolicy.USE_EXISTING
        operation = WithStartWorkflowOperation(
            Greeting.run, "by hand", id="w", task_queue="q", id_conflict_policy=policy, **options
        )
        return client.execute_update_with_start_workflow(
            Greeting.double, 4, start_workflow_operation=operation
        )

    with pytest.raises(RPCError, match="CronSchedule is not allowed"):
        await start(cron_schedule="* * * * *")
    async with worker(client):
        assert await start() == 8


async def test_a_deleted_namespace_is_removed_with_its_runs(client):
    await client.start_workflow(Greeting.run, "q", id="w", task_queue="q")
    await eventually(lambda: count(client))
    await client.operator_service.delete_namespace(DeleteNamespaceRequest(namespace="default"))

    async def is_gone():
        request = api.ListNamespacesRequest(namespace_filter={"include_deleted": True})
        listed = await client.workflow_service.list_namespaces(request)
        return [each.namespace_info.name for each in listed.namespaces] == ["other"]

    await eventually(is_gone)


async def count(client):
    return (await client.count_workflows()).count


async def test_a_worker_runs_with_a_token_for_its_namespace_alone(tmp_path):
    (keys := tmp_path / "keys.pem").write_bytes(public_pem(KEY))
    async with Server("memory://", access=Access(jwt_keys=str(keys))) as server:
        client = await Client.connect(server.address, api_key=signed("default:write"), tls=False)
        async with worker(client):
            result = await client.execute_workflow(Greeting.run, "q", id="w", task_queue="q")
        assert result == "Hello, you"


async def test_a_worker_can_shut_down_after_its_server_has_gone():
    async with Server("memory://") as server:
        client = await Client.connect(server.address)
        running = asyncio.create_task((outliving := worker(client)).run())
        await client.execute_workflow(Greeting.run, "q", id="w", task_queue="q")
    async with asyncio.timeout(60):
        await outliving.shutdown()
        await running
