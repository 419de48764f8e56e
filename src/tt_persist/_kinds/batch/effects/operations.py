"""What a batch does to one run. Each operation is idempotent, since a page may be repeated."""

import logging
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import Any

from temporalio.api.common.v1 import ResetOptions, WorkflowExecution
from temporalio.api.enums.v1 import EventType, ResetReapplyType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import ResetPointInfo, WorkflowExecutionInfo
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import DataLoss, FailedPrecondition, Internal, InvalidArgument, NotFound
from tt_persist._api.fields import convert
from tt_persist._cluster.calls import Caller, Method, Target
from tt_persist._kinds.batch import activities
from tt_persist._kinds.batch.batch_pb2 import BatchTarget
from tt_persist._kinds.workflow.api import workflows
from tt_persist._kinds.workflow.api.histories import GET_HISTORY_REVERSE
from tt_persist._kinds.workflow.api.options import UPDATE_OPTIONS
from tt_persist._kinds.workflow.calls import CONTROL_ACTIVITIES, DELETE_CHAIN_FROM, GET_HISTORY
from tt_persist._kinds.workflow.calls_pb2 import ChainReference, GetHistoryRequest
from tt_persist._runtime.background import gather_all
from tt_persist.errors import CorruptData

_Page = api.GetWorkflowExecutionHistoryResponse | api.GetWorkflowExecutionHistoryReverseResponse
_EVENTS_PER_READ = 100
_PERMANENT_ERRORS = (InvalidArgument, FailedPrecondition, Internal, DataLoss, CorruptData)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Operation:
    """What one batch does to each of its workflows, ready to be applied."""

    history: Caller
    namespace_id: str
    batch_run_id: str
    request: api.StartBatchOperationRequest

    async def apply_to_all(self, targets: Iterable[BatchTarget]) -> int:
        """Apply it to a page, in order within each ID, and count the permanent failures."""
        by_id: dict[str, list[BatchTarget]] = {}
        for target in targets:
            by_id.setdefault(target.workflow_id, []).append(target)

        async def failures_among(runs: list[BatchTarget]) -> int:
            return [await self._apply(each) for each in runs].count(False)

        return sum(await gather_all(map(failures_among, by_id.values())))

    async def _apply(self, chosen: BatchTarget) -> bool:
        """Apply it to one run, and say whether it succeeded. A transient error is raised."""
        if not chosen.run_id:
            return False
        target, request = Target(self.namespace_id, chosen.workflow_id), self.request
        execution = WorkflowExecution(workflow_id=chosen.workflow_id, run_id=chosen.run_id)
        operation = request.WhichOneof("operation")
        try:
            match operation:
                case "signal_operation":
                    await self._signal(target, execution, chosen.first_run_id)
                case "cancellation_operation":
                    await self._cancel(target, execution, chosen.first_run_id)
                case "termination_operation":
                    await self._terminate(target, execution, chosen.first_run_id)
                case "deletion_operation" if chosen.was_open:
                    chain = ChainReference(first_run_id=chosen.first_run_id, run_id=chosen.run_id)
                    await self.history.call(DELETE_CHAIN_FROM, target, chain)
                case "deletion_operation":
                    deletion = api.DeleteWorkflowExecutionRequest(workflow_execution=execution)
                    await self.history.call(workflows.DELETE_WORKFLOW, target, deletion)
                case "reset_operation":
                    await self._reset(target, execution)
                case "update_workflow_options_operation":
                    change = request.update_workflow_options_operation
                    update = convert(change, api.UpdateWorkflowExecutionOptionsRequest)
                    update.workflow_execution.CopyFrom(execution)
                    await self._call_chain(UPDATE_OPTIONS, target, update, chosen.first_run_id)
                case _ if operation in activities.OPERATIONS:
                    control = activities.control_request(request)
                    control.run_id, control.request_id = chosen.run_id, self.batch_run_id
                    await self.history.call(CONTROL_ACTIVITIES, target, control)
        except NotFound:
            # The others have nothing left to do once the run, or its activities, have ended.
            return operation not in ("signal_operation", "reset_operation")
        except _PERMANENT_ERRORS as error:
            _log.warning(
                "a batch operation failed on a workflow",
                extra={"job_id": request.job_id, "workflow_id": target.name, "error": str(error)},
            )
            return False
        return True

    async def _signal(self, target: Target, execution: WorkflowExecution, chain_id: str) -> None:
        signal = self.request.signal_operation
        request = convert(signal, api.SignalWorkflowExecutionRequest)
        request.workflow_execution.CopyFrom(execution)
        request.signal_name, request.request_id = signal.signal, self.batch_run_id
        await self._call_chain(workflows.SIGNAL_WORKFLOW, target, request, chain_id)

    async def _call_chain(
        self, rpc: Method[Any, Any], target: Target, request: Any, chain_id: str
    ) -> None:
        """Send the request to its run, or to the current run of its chain if that has closed."""
        while True:
            try:
                await self.history.call(rpc, target, request)
                return
            except NotFound:
                current = await describe_current(self.history, target)
                was_tried = current.execution.run_id == request.workflow_execution.run_id
                if was_tried or current.first_run_id != chain_id:
                    raise
                request.workflow_execution.run_id = current.execution.run_id

    async def _cancel(self, target: Target, execution: WorkflowExecution, chain_id: str) -> None:
        request = api.RequestCancelWorkflowExecutionRequest(
            workflow_execution=execution,
            first_execution_run_id=chain_id,
            identity=self.request.cancellation_operation.identity,
            reason=self.request.reason,
            request_id=self.batch_run_id,
        )
        await self.history.call(workflows.CANCEL_WORKFLOW, target, request)

    async def _terminate(self, target: Target, execution: WorkflowExecution, chain_id: str) -> None:
        request = convert(self.request.termination_operation, api.TerminateWorkflowExecutionRequest)
        request.workflow_execution.CopyFrom(execution)
        request.first_execution_run_id, request.reason = chain_id, self.request.reason
        await self.history.call(workflows.TERMINATE_WORKFLOW, target, request)

    async def _reset(self, target: Target, execution: WorkflowExecution) -> None:
        """Reset a run. Runs of one workflow ID share a request ID, so each ID is reset once."""
        reset = self.request.reset_operation
        options = reset.options
        request = api.ResetWorkflowExecutionRequest(
            workflow_execution=execution,
            workflow_task_finish_event_id=options.workflow_task_id,
            reason=self.request.reason,
            identity=reset.identity,
            request_id=self.batch_run_id,
            reset_reapply_type=options.reset_reapply_type
            or ResetReapplyType.RESET_REAPPLY_TYPE_ALL_ELIGIBLE,
            reset_reapply_exclude_types=options.reset_reapply_exclude_types,
            post_reset_operations=reset.post_reset_operations,
        )
        if options.HasField("build_id"):
            describe = api.DescribeWorkflowExecutionRequest(execution=execution)
            described = await self.history.call(workflows.DESCRIBE_WORKFLOW, target, describe)
            point = _point_of_build(described.workflow_execution_info, options)
            request.workflow_execution.run_id = point.run_id
            request.workflow_task_finish_event_id = point.first_workflow_task_completed_id
        elif not options.HasField("workflow_task_id"):
            events = self._events(target, execution, options.HasField("last_workflow_task"))
            request.workflow_task_finish_event_id = await _reset_point(events)
        await self.history.call(workflows.RESET_WORKFLOW, target, request)

    async def _events(
        self, target: Target, execution: WorkflowExecution, backwards: bool
    ) -> AsyncIterator[HistoryEvent]:
        paging: dict[str, Any] = {"execution": execution, "maximum_page_size": _EVENTS_PER_READ}
        while True:
            page: _Page
            if backwards:
                reverse = api.GetWorkflowExecutionHistoryReverseRequest(**paging)
                page = await self.history.call(GET_HISTORY_REVERSE, target, reverse)
            else:
                forward = api.GetWorkflowExecutionHistoryRequest(**paging)
                call = GetHistoryRequest(request=forward, omit_unwritten_events=True)
                page = await self.history.call(GET_HISTORY, target, call)
            for event in page.history.events:
                yield event
            if not page.next_page_token:
                return
            paging["next_page_token"] = page.next_page_token


async def describe_current(history: Caller, target: Target) -> WorkflowExecutionInfo:
    request = api.DescribeWorkflowExecutionRequest()
    described = await history.call(workflows.DESCRIBE_WORKFLOW, target, request)
    return described.workflow_execution_info


def _point_of_build(info: WorkflowExecutionInfo, options: ResetOptions) -> ResetPointInfo:
    """Find where the build first completed a workflow task, in the run or earlier in its chain.

    A point expires when its run is deleted, so the reset itself refuses one that has.
    """
    build = f"build {options.build_id!r}"
    points = (
        point for point in info.auto_reset_points.points if point.build_id == options.build_id
    )
    if (point := next(points, None)) is None:
        raise FailedPrecondition(f"the run has no reset point for {build}")
    if not point.resettable:
        raise FailedPrecondition(f"the run was waiting for another workflow when {build} took over")
    if options.current_run_only and point.run_id != info.execution.run_id:
        raise FailedPrecondition(f"{build} took over in an earlier run, and CurrentRunOnly is set")
    return point


async def _reset_point(events: AsyncIterator[HistoryEvent]) -> int:
    """Find the reset point: the first completed task among the events, or else the first task."""
    scheduled_ids = []
    async for event in events:
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
            return event.event_id
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED:
            scheduled_ids.append(event.event_id)
    if not scheduled_ids:
        raise FailedPrecondition("the run has had no workflow task to be reset to")
    return min(scheduled_ids) + 1
