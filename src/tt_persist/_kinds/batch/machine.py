"""A batch's transitions. It chooses a page of workflows, stores it, acts on it, and counts."""

from collections.abc import Container

from temporalio.api.batch.v1 import BatchOperationInfo
from temporalio.api.enums.v1 import BatchOperationState, BatchOperationType, WorkflowExecutionStatus
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import not_found
from tt_persist._api.times import SECOND_NS, set_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.batch.batch_pb2 import BatchCursor, BatchIntent, BatchPage, BatchProgress
from tt_persist.execution import Kind
from tt_persist.visibility import VisibilityRecord

OPERATION_TYPES = {
    "termination_operation": BatchOperationType.BATCH_OPERATION_TYPE_TERMINATE,
    "cancellation_operation": BatchOperationType.BATCH_OPERATION_TYPE_CANCEL,
    "signal_operation": BatchOperationType.BATCH_OPERATION_TYPE_SIGNAL,
    "deletion_operation": BatchOperationType.BATCH_OPERATION_TYPE_DELETE,
    "reset_operation": BatchOperationType.BATCH_OPERATION_TYPE_RESET,
    "update_workflow_options_operation": (
        BatchOperationType.BATCH_OPERATION_TYPE_UPDATE_EXECUTION_OPTIONS
    ),
    "unpause_activities_operation": BatchOperationType.BATCH_OPERATION_TYPE_UNPAUSE_ACTIVITY,
    "reset_activities_operation": BatchOperationType.BATCH_OPERATION_TYPE_RESET_ACTIVITY,
    "update_activity_options_operation": (
        BatchOperationType.BATCH_OPERATION_TYPE_UPDATE_ACTIVITY_OPTIONS
    ),
}
"""The operations that are built, by their field in the request."""

MAX_PER_SECOND = 500.0
_MIN_PER_SECOND = 1 / 86_400
_PAGE_SECONDS = 0.2
_MIN_VISIBILITY_WAIT_NS = SECOND_NS // 10
_MAX_VISIBILITY_WAIT_NS = 5 * SECOND_NS
_RUNNING = BatchOperationState.BATCH_OPERATION_STATE_RUNNING
_COMPLETED = BatchOperationState.BATCH_OPERATION_STATE_COMPLETED
_FAILED = BatchOperationState.BATCH_OPERATION_STATE_FAILED
_VISIBILITY_STATUSES = {
    _RUNNING: WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING,
    _COMPLETED: WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_COMPLETED,
    _FAILED: WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_FAILED,
}

REQUEST = Collection("r", "request", api.StartBatchOperationRequest)


class BatchRun(Run[BatchProgress]):
    """One batch operation, which is open until its last page is done or it is stopped."""

    kind, noun = Kind.BATCH, "batch"
    state_type = BatchProgress

    @property
    def is_open(self) -> bool:
        return self.state.status == _RUNNING

    @property
    def request(self) -> api.StartBatchOperationRequest:
        """The request that began the batch, with any list of workflows in `target_executions`."""
        request = REQUEST.of(self).get("")
        assert request is not None
        return request

    def is_at(self, page_number: int) -> bool:
        return self.is_open and self.state.page_number == page_number


def page_size(request: api.StartBatchOperationRequest) -> int:
    return max(1, int(_per_second(request) * _PAGE_SECONDS))


def start(
    run: BatchRun, request: api.StartBatchOperationRequest, cursor: BatchCursor | None
) -> None:
    """Begin a batch. One by query has a cursor, and one by list has none."""
    REQUEST.of(run).put("", request)
    run.state.status, run.state.started_at_ns = _RUNNING, run.step.now_ns
    run.state.total = len(request.target_executions)
    run.visibility_changed = True
    if cursor is not None:
        run.state.cursor.CopyFrom(cursor)
        run.state.last_task_ids.update(cursor.lagging_shards)
    _go_on_once_visible(run)


def await_visibility(run: BatchRun, lagging_shard_ids: Container[int]) -> None:
    """Stop waiting for every shard but these, whose visibility tasks still lag."""
    lagging_shards = run.state.cursor.lagging_shards
    if run.is_open and lagging_shards:
        for shard_id in [each for each in lagging_shards if each not in lagging_shard_ids]:
            del lagging_shards[shard_id]
        _go_on_once_visible(run)


def _go_on_once_visible(run: BatchRun) -> None:
    if run.state.cursor.lagging_shards:
        now_ns = run.step.now_ns
        wait_ns = max((now_ns - run.state.started_at_ns) // 2, _MIN_VISIBILITY_WAIT_NS)
        run.wake_by(now_ns + min(wait_ns, _MAX_VISIBILITY_WAIT_NS))
    else:
        wake(run)


def wake(run: BatchRun) -> None:
    if run.is_open:
        run.intents.append(BatchIntent(page_number=run.state.page_number))
    else:
        run.delete = True


def keep_page(run: BatchRun, number: int, page: BatchPage, total: int) -> BatchPage | None:
    """Store a chosen page unless one has this number already, and return the page to act on."""
    state = run.state
    if not run.is_at(number):
        return None
    if not state.HasField("page"):
        state.page.CopyFrom(page)
        state.total = total
        pause_ns = int(len(page.targets) / _per_second(run.request) * SECOND_NS)
        state.next_page_at_ns = run.step.now_ns + pause_ns
    return state.page


def count_page(run: BatchRun, number: int, failed: int) -> None:
    """Count a finished page and go on. One that was under way at a stop still counts."""
    state = run.state
    if state.page_number != number:
        return
    size, is_last = len(state.page.targets), state.page.is_last
    state.completed += size - failed
    state.failed += failed
    state.total = max(state.total, state.completed + state.failed)
    state.page_number += 1
    state.list_offset += size
    state.page_token = state.page.next_page_token
    if state.page.HasField("next_cursor"):
        state.cursor.CopyFrom(state.page.next_cursor)
    state.ClearField("page")
    if not run.is_open:
        return
    if is_last:
        state.total = state.completed + state.failed
        _close(run, _COMPLETED)
    elif state.next_page_at_ns <= run.step.now_ns:
        wake(run)
    else:
        run.wake_by(state.next_page_at_ns)


def stop(run: BatchRun) -> None:
    if not run.is_open:
        raise not_found("batch operation already completed")
    _close(run, _FAILED)


def describe(
    run: BatchRun, _: api.DescribeBatchOperationRequest
) -> api.DescribeBatchOperationResponse:
    state, request = run.state, run.request
    response = api.DescribeBatchOperationResponse(
        total_operation_count=state.total,
        complete_operation_count=state.completed,
        failure_operation_count=state.failed,
        identity=getattr(request, request.WhichOneof("operation") or "").identity,
        reason=request.reason,
        query=request.visibility_query,
        executions=request.target_executions,
    )
    _fill_summary(run, response)
    return response


def visibility_record(run: BatchRun) -> VisibilityRecord:
    """Build the batch's visibility record, whose `details` are a `BatchOperationInfo`."""
    state, info = run.state, BatchOperationInfo()
    _fill_summary(run, info)
    return VisibilityRecord(
        namespace_id=run.key.namespace_id,
        run_id=run.run_id,
        version=run.version,
        workflow_id=run.key.workflow_id,
        start_time_ns=state.started_at_ns,
        execution_time_ns=state.started_at_ns,
        kind=Kind.BATCH,
        status=_VISIBILITY_STATUSES[state.status],
        close_time_ns=state.closed_at_ns or None,
        details=info.SerializeToString(),
    )


def _fill_summary(
    run: BatchRun, shown: BatchOperationInfo | api.DescribeBatchOperationResponse
) -> None:
    shown.job_id, shown.state = run.key.workflow_id, run.state.status
    shown.operation_type = OPERATION_TYPES[run.request.WhichOneof("operation") or ""]
    set_ns(shown.start_time, run.state.started_at_ns)
    if not run.is_open:
        set_ns(shown.close_time, run.state.closed_at_ns)


def _close(run: BatchRun, status: BatchOperationState.ValueType) -> None:
    run.state.status, run.state.closed_at_ns = status, run.step.now_ns
    run.wake_at_ns = run.step.now_ns + run.step.namespace.retention_ns
    run.visibility_changed = True


def _per_second(request: api.StartBatchOperationRequest) -> float:
    asked = request.max_operations_per_second or MAX_PER_SECOND
    return max(_MIN_PER_SECOND, min(asked, MAX_PER_SECOND))
