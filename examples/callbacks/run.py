"""Have a workflow's result posted to two URLs, one of which is down at first."""

import asyncio
import uuid

from aiohttp import web
from temporalio import workflow
from temporalio.api.common.v1 import Callback
from temporalio.api.enums.v1 import CallbackState, WorkflowIdConflictPolicy
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import tt_persist


@workflow.defn
class Export:
    @workflow.run
    async def run(self) -> str:
        return "1,204 rows"


async def start_or_join(client: Client, url: str) -> bool:
    """Start the export with a callback, or add the callback if it is running. Say which."""
    request = StartWorkflowExecutionRequest(
        namespace=client.namespace,
        workflow_id="export",
        workflow_type={"name": "Export"},
        task_queue={"name": "exports"},
        request_id=str(uuid.uuid4()),
        completion_callbacks=[Callback(nexus={"url": url})],
        workflow_id_conflict_policy=WorkflowIdConflictPolicy.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING,
        on_conflict_options={"attach_request_id": True, "attach_completion_callbacks": True},
    )
    return (await client.workflow_service.start_workflow_execution(request)).started


async def main() -> None:
    statuses = {"/billing": [200], "/audit": [503, 200]}
    received: dict[str, str] = {}

    async def receive(request: web.BaseRequest) -> web.Response:
        received[request.path] = (
            f"{request.headers['Nexus-Operation-State']}: {await request.json()}"
        )
        return web.Response(status=statuses[request.path].pop(0))

    receiver = web.ServerRunner(web.Server(receive))
    await receiver.setup()
    await web.TCPSite(receiver, "127.0.0.1", 0).start()
    origin = f"http://127.0.0.1:{receiver.addresses[0][1]}"

    async with tt_persist.Server("memory://", allow_outbound=[origin]) as server:
        client = await Client.connect(server.address)
        for path in statuses:
            started = await start_or_join(client, origin + path)
            print(f"{path:9} {'started' if started else 'joined'} the export")

        runner = UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue="exports", workflows=[Export], workflow_runner=runner):
            while True:
                description = await client.get_workflow_handle("export").describe()
                infos = description.raw_description.callbacks
                if all(info.state == CallbackState.CALLBACK_STATE_SUCCEEDED for info in infos):
                    break
                await asyncio.sleep(0.1)
        for path, info in zip(statuses, infos, strict=True):
            print(f"{path:9} took attempt {info.attempt}, {received[path]}")
    await receiver.cleanup()


if __name__ == "__main__":
    asyncio.run(main())
