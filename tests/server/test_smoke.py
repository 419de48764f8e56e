"""One workflow that uses each of the SDK's main features, as a quick check of an installation."""

from datetime import timedelta

from temporalio import workflow
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.server.workflows import QUEUE, Quadruple, double
from tt_persist import Server


@workflow.defn
class Sum:
    def __init__(self) -> None:
        self._total, self._is_finished = 0, False

    @workflow.run
    async def run(self) -> int:
        await workflow.wait_condition(lambda: self._is_finished)
        await workflow.sleep(timedelta(milliseconds=10))
        timeout = timedelta(minutes=1)
        doubled = await workflow.execute_activity(
            double, self._total, start_to_close_timeout=timeout
        )
        return await workflow.execute_child_workflow(Quadruple.run, doubled)

    @workflow.update
    def add(self, number: int) -> int:
        self._total += number
        return self._total

    @workflow.query
    def total(self) -> int:
        return self._total

    @workflow.signal
    def finish(self) -> None:
        self._is_finished = True


async def _reset_to_the_first_task(client, handle):
    events = (await handle.fetch_history()).events
    completed = EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED
    request = ResetWorkflowExecutionRequest(
        namespace=client.namespace,
        workflow_execution={"workflow_id": handle.id},
        workflow_task_finish_event_id=next(e.event_id for e in events if e.event_type == completed),
        request_id="reset",
    )
    response = await client.workflow_service.reset_workflow_execution(request)
    return client.get_workflow_handle(handle.id, run_id=response.run_id)


async def test_a_workflow_takes_messages_runs_a_child_and_is_reset(sql_url):
    async with Server(sql_url) as server:
        client = await Client.connect(server.address)
        async with Worker(
            client,
            task_queue=QUEUE,
            workflows=[Sum, Quadruple],
            activities=[double],
            workflow_runner=UnsandboxedWorkflowRunner(),
        ):
            handle = await client.start_workflow(Sum.run, id="sum", task_queue=QUEUE)
            assert await handle.query(Sum.total) == 0
            assert await handle.execute_update(Sum.add, 5) == 5
            assert await handle.query(Sum.total) == 5
            await handle.signal(Sum.finish)
            assert await handle.result() == 40

            # The update and the signal are applied to the new run again.
            again = await _reset_to_the_first_task(client, handle)
            assert again.run_id != handle.result_run_id
            assert await again.result() == 40
