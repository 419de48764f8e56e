import asyncio

from temporalio.api.workflowservice import v1 as api

from tests.cluster.test_ownership import Driver
from tests.cluster.wired import WiredCluster
from tests.matching.virtual_time import in_virtual_time
from tt_persist._cluster import history
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._kinds.workflow.api.workflow_tasks import COMPLETE_WORKFLOW_TASK
from tt_persist._kinds.workflow.api.workflows import QUERY_WORKFLOW


@in_virtual_time
async def test_a_task_handed_out_again_carries_no_query_past_a_signal():
    async with WiredCluster(frontend=0, background=False) as cluster:
        driver = Driver(cluster, [])

        def call(method, request):
            return cluster.caller.call(method, driver.target("order"), request)

        await driver.start("order")
        start = StartTaskRequest(task={"scheduled_event_id": 2}, request_id="repeated")
        await call(history.START_WORKFLOW_TASK, start)
        await driver.signal("order")
        asking = api.QueryWorkflowRequest(query={"query_type": "signals"})
        query = asyncio.create_task(call(QUERY_WORKFLOW, asking))
        await asyncio.sleep(1)

        again = await call(history.START_WORKFLOW_TASK, start)
        assert not again.queries
        done = api.RespondWorkflowTaskCompletedRequest(
            task_token=again.task_token, return_new_workflow_task=True
        )
        assert (await call(COMPLETE_WORKFLOW_TASK, done)).workflow_task.queries
        query.cancel()
