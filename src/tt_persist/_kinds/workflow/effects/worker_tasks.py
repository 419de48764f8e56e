"""Workflow and activity tasks: started for a poller, answered by a worker."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.tokens import decode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken, WorkflowTaskToken
from tt_persist._cluster import history as methods
from tt_persist._cluster.calls import Handler, Handlers, Target
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.components.activities import outcome as activity_outcome
from tt_persist._kinds.workflow.effects.pages import fill_started_task
from tt_persist._kinds.workflow.effects.subject import Subject
from tt_persist._kinds.workflow.machine import completion, workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun


class WorkerTasks(Subject):
    def handlers(self) -> Handlers:
        return {
            methods.START_WORKFLOW_TASK: self._start_workflow_task,
            methods.COMPLETE_WORKFLOW_TASK: self._complete_workflow_task,
            methods.FAIL_WORKFLOW_TASK: self._fail_workflow_task,
            methods.START_ACTIVITY_TASK: self._start_activity_task,
            methods.HEARTBEAT_ACTIVITY: self._activity_reply(activity_outcome.heartbeat),
            methods.COMPLETE_ACTIVITY: self._activity_reply(activity_outcome.complete),
            methods.FAIL_ACTIVITY: self._activity_reply(activity_outcome.fail),
            methods.CANCEL_ACTIVITY: self._activity_reply(activity_outcome.cancel),
        }

    async def _start_workflow_task(
        self, target: Target, request: StartTaskRequest
    ) -> api.PollWorkflowTaskQueueResponse:
        task = api.PollWorkflowTaskQueueResponse()
        async with self._open(target) as session:
            run = await session.load(request.task.run_id)
            await session.apply(run, workflow_task.start_for_poller, request)
            await fill_started_task(task, session, run, partial=bool(run.state.sticky_queue))
        return task

    async def _complete_workflow_task(
        self, target: Target, request: api.RespondWorkflowTaskCompletedRequest
    ) -> api.RespondWorkflowTaskCompletedResponse:
        token = decode_token(WorkflowTaskToken, request.task_token)
        async with self._open(target) as session:
            run = await session.load(token.run_id)
            response = await session.apply(run, completion.complete, token, request)
            if run.has_started_task:
                resend = not request.force_create_new_workflow_task
                await fill_started_task(
                    response.workflow_task, session, run, partial=True, resend_updates=resend
                )
        return response

    async def _fail_workflow_task(
        self, target: Target, request: api.RespondWorkflowTaskFailedRequest
    ) -> api.RespondWorkflowTaskFailedResponse:
        token = decode_token(WorkflowTaskToken, request.task_token)
        async with self._open(target) as session:
            await session.apply(await session.load(token.run_id), completion.fail, token, request)
        return api.RespondWorkflowTaskFailedResponse()

    async def _start_activity_task(
        self, target: Target, request: StartTaskRequest
    ) -> api.PollActivityTaskQueueResponse:
        async with self._open(target) as session:
            run = await session.load(request.task.run_id)
            return await session.apply(run, activity.start_for_poller, request)

    def _activity_reply(
        self, transition: Callable[[WorkflowRun, ActivityTaskToken, Any], Message]
    ) -> Handler:
        async def handle(target: Target, request: Any) -> Message:
            token = decode_token(ActivityTaskToken, request.task_token)
            async with self._open(target) as session:
                run = await session.load(token.run_id)
                return await session.apply(run, transition, token, request)

        return handle
