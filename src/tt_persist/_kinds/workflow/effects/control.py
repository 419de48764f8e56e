"""What clients and other workflows do to a run, and operators to its activities."""

from collections.abc import Callable
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster import history as methods
from tt_persist._cluster.calls import Handler, Handlers, Target
from tt_persist._kinds.workflow import calls_pb2 as internal
from tt_persist._kinds.workflow.components import children as child
from tt_persist._kinds.workflow.components import signals as signal
from tt_persist._kinds.workflow.components.activities import control as activity_control
from tt_persist._kinds.workflow.effects.subject import Subject
from tt_persist._kinds.workflow.machine import closing, start, workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun


class Control(Subject):
    def handlers(self) -> Handlers:
        return {
            methods.SIGNAL_WORKFLOW: self._signal,
            methods.CANCEL_WORKFLOW: self._cancel,
            methods.TERMINATE_WORKFLOW: self._terminate,
            methods.DELETE_WORKFLOW: self._delete,
            methods.RESET_STICKY_QUEUE: self._reset_sticky_queue,
            methods.PAUSE_ACTIVITY: self._on_activities(activity_control.pause),
            methods.UNPAUSE_ACTIVITY: self._on_activities(activity_control.unpause),
            methods.RESET_ACTIVITY: self._on_activities(activity_control.reset),
            methods.UPDATE_ACTIVITY_OPTIONS: self._on_activities(activity_control.update_options),
            methods.SIGNAL_FROM_WORKFLOW: self._signal_from_workflow,
            methods.CANCEL_FROM_WORKFLOW: self._cancel_from_workflow,
            methods.TERMINATE_FROM_WORKFLOW: self._terminate_from_workflow,
            methods.RELEASE_CHILD: self._release_child,
            methods.RECORD_CHILD_CLOSED: self._record_child_closed,
        }

    async def _signal(
        self,
        target: Target,
        request: api.SignalWorkflowExecutionRequest,
        sender: internal.Sender | None = None,
    ) -> api.SignalWorkflowExecutionResponse:
        async with self._open(target) as session:
            run = await session.load(request.workflow_execution.run_id)
            await session.apply(run, signal.receive, request, sender)
        return api.SignalWorkflowExecutionResponse()

    async def _cancel(
        self,
        target: Target,
        request: api.RequestCancelWorkflowExecutionRequest,
        sender: internal.Sender | None = None,
    ) -> api.RequestCancelWorkflowExecutionResponse:
        async with self._open(target) as session:
            run = await session.load(_run_id(request))
            await session.apply(run, signal.request_cancel, request, sender)
        return api.RequestCancelWorkflowExecutionResponse()

    async def _terminate(
        self,
        target: Target,
        request: api.TerminateWorkflowExecutionRequest,
        sender: internal.Sender | None = None,
    ) -> api.TerminateWorkflowExecutionResponse:
        async with self._open(target) as session:
            run = await session.load(_run_id(request))
            if sender is not None:
                signal.require_sender_allowed(run, sender)
            await session.apply(run, closing.terminate_on_request, request)
        return api.TerminateWorkflowExecutionResponse()

    async def _delete(
        self, target: Target, request: api.DeleteWorkflowExecutionRequest
    ) -> api.DeleteWorkflowExecutionResponse:
        async with self._open(target) as session:
            run = await session.load(request.workflow_execution.run_id)
            await session.apply(run, closing.delete)
        return api.DeleteWorkflowExecutionResponse()

    async def _reset_sticky_queue(
        self, target: Target, request: api.ResetStickyTaskQueueRequest
    ) -> api.ResetStickyTaskQueueResponse:
        def clear(run: WorkflowRun) -> None:
            run.require_open()
            workflow_task.clear_sticky(run)

        async with self._open(target) as session:
            await session.apply(await session.load(request.execution.run_id), clear)
        return api.ResetStickyTaskQueueResponse()

    def _on_activities(self, transition: Callable[[WorkflowRun, Any], Message]) -> Handler:
        async def handle(target: Target, request: activity_control.ControlRequest) -> Message:
            async with self._open(target) as session:
                run = await session.load(request.execution.run_id)
                return await session.apply(run, transition, request)

        return handle

    async def _signal_from_workflow(
        self, target: Target, call: internal.SignalFromWorkflowRequest
    ) -> Empty:
        await self._signal(target, call.request, call.sender)
        return Empty()

    async def _cancel_from_workflow(
        self, target: Target, call: internal.CancelFromWorkflowRequest
    ) -> Empty:
        await self._cancel(target, call.request, call.sender)
        return Empty()

    async def _terminate_from_workflow(
        self, target: Target, call: internal.TerminateFromWorkflowRequest
    ) -> Empty:
        await self._terminate(target, call.request, call.sender)
        return Empty()

    async def _release_child(self, target: Target, request: internal.RunReference) -> Empty:
        async with self._open(target) as session:
            await session.apply(await session.load(request.run_id), start.release_child)
        return Empty()

    async def _record_child_closed(
        self, target: Target, request: internal.RecordChildClosedRequest
    ) -> Empty:
        async with self._open(target) as session:
            run = await session.find(request.parent_run_id)
            if run is None or not child.awaits(run, request):
                # A reset gives the parent's children to a new run.
                run = await session.load()
            await session.apply(run, child.record_closed, request)
        return Empty()


def _run_id(
    request: api.RequestCancelWorkflowExecutionRequest | api.TerminateWorkflowExecutionRequest,
) -> str:
    """A request that names a chain means the chain's current run."""
    return "" if request.first_execution_run_id else request.workflow_execution.run_id
