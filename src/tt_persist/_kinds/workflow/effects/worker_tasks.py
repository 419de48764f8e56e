"""History's handlers that start a task for a poller, and complete a workflow task."""

from temporalio.api.workflowservice import v1 as api

from tt_persist._api.tokens import decode_token
from tt_persist._api.tokens_pb2 import WorkflowTaskToken
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history import START_ACTIVITY_TASK, START_WORKFLOW_TASK
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow.api.workflow_tasks import COMPLETE_WORKFLOW_TASK
from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.effects.pages import fill_started_task
from tt_persist._kinds.workflow.machine import completion, workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun


@handles(START_WORKFLOW_TASK)
async def start_workflow_task(
    engine: Engine, target: Target, request: StartTaskRequest
) -> api.PollWorkflowTaskQueueResponse:
    task = api.PollWorkflowTaskQueueResponse()
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(request.task.run_id)
        await session.apply(run, workflow_task.start_for_poller, request)
        await fill_started_task(task, session, run, partial=bool(run.state.sticky_queue))
    return task


@handles(COMPLETE_WORKFLOW_TASK)
async def complete_workflow_task(
    engine: Engine, target: Target, request: api.RespondWorkflowTaskCompletedRequest
) -> api.RespondWorkflowTaskCompletedResponse:
    token = decode_token(WorkflowTaskToken, request.task_token)
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(token.run_id)
        response = await session.apply(run, completion.complete, token, request)
        if run.has_started_task:
            resend = not request.force_create_new_workflow_task
            await fill_started_task(
                response.workflow_task, session, run, partial=True, resend_updates=resend
            )
    return response


@handles(START_ACTIVITY_TASK)
async def start_activity_task(
    engine: Engine, target: Target, request: StartTaskRequest
) -> api.PollActivityTaskQueueResponse:
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(request.task.run_id)
        return await session.apply(run, activity.start_for_poller, request)
