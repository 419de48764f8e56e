"""The choice of the runs that a batch acts on next."""

import contextlib
from collections.abc import Sequence

from temporalio.api.common.v1 import Execution
from temporalio.api.history.v1 import History
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import DataLoss, NotFound, namespace_not_found
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._kinds.batch.batch_pb2 import BatchPage, BatchProgress, BatchTarget
from tt_persist._kinds.batch.effects.operations import describe_current
from tt_persist._kinds.batch.machine import page_size
from tt_persist.errors import CorruptData
from tt_persist.execution import shard_of
from tt_persist.visibility import VisibilityRecord, parse_query, read_page
from tt_persist.visibility.fields import CLOSE_TIME, START_TIME, WORKFLOW_ID
from tt_persist.visibility.query import Not, Order, Query, Range, all_of

_ALSO_FOR_CLOSED_RUNS = ("deletion_operation", "reset_operation")
_NEWEST_FIRST = Order(START_TIME, descending=True)


async def choose_page(
    deps: HistoryDependencies,
    namespace_id: str,
    request: api.StartBatchOperationRequest,
    progress: BatchProgress,
) -> tuple[BatchPage, int]:
    """Return the next page and an estimate of the batch's total. It may raise `BadQuery`."""
    size, total = page_size(request), progress.total
    if listed := request.target_executions:
        end = progress.list_offset + size
        part = listed[progress.list_offset : end]
        targets = [await _pin(deps, namespace_id, each) for each in part]
        return BatchPage(targets=targets, is_last=end >= len(listed)), total

    namespace = await deps.namespaces.get_by_id(namespace_id)
    if namespace is None:
        raise namespace_not_found(namespace_id)
    query = parse_query(request.visibility_query, namespace)
    if request.WhichOneof("operation") not in _ALSO_FOR_CLOSED_RUNS:
        query = query._replace(where=all_of(query.where, Not(Range(CLOSE_TIME))))
    if not progress.page_number:
        total = await deps.visibility.count(query)
    if progress.HasField("cursor"):
        return await _next_by_workflow_id(deps, query, request, progress), total
    records, token = await read_page(deps.visibility, query, size, progress.page_token)
    return _page(records, token), total


async def _next_by_workflow_id(
    deps: HistoryDependencies,
    query: Query,
    request: api.StartBatchOperationRequest,
    progress: BatchProgress,
) -> BatchPage:
    """Read a page by workflow ID, an order that closing, continuing and resets do not change."""
    cursor = progress.cursor
    last_id = cursor.last_workflow_id
    query = query._replace(
        where=all_of(query.where, Range(WORKFLOW_ID, low=last_id)),
        order_by=(Order(WORKFLOW_ID), _NEWEST_FIRST),
    )
    records, token = await read_page(
        deps.visibility, query, page_size(request), progress.page_token
    )
    takes_every_run = request.HasField("deletion_operation")
    chosen = []
    for record in records:
        is_wanted = takes_every_run or record.workflow_id != last_id
        if is_wanted and not await _began_after(deps, record, progress):
            chosen.append(record)
            last_id = record.workflow_id
    page = _page(chosen, token)
    page.next_cursor.last_workflow_id = last_id
    page.next_cursor.latest_start_ns = cursor.latest_start_ns
    return page


async def _began_after(
    deps: HistoryDependencies, record: VisibilityRecord, progress: BatchProgress
) -> bool:
    """Say whether the first run of the record's chain started after the batch."""
    at_ns = progress.cursor.latest_start_ns
    if record.start_time_ns <= at_ns:
        return False
    first = await deps.visibility.get(record.namespace_id, _first_run_id(record))
    if first is None or first.start_time_ns <= at_ns:
        return False
    # The time allows for clocks that were ahead, but only of the starts that lists showed by then.
    shard_id = shard_of(first.namespace_id, first.workflow_id, deps.executions.shard_count)
    if last_task_id := progress.last_task_ids.get(shard_id):
        with contextlib.suppress(CorruptData):
            for batch in await deps.executions.read_history(shard_id, first.run_id, 1, 2):
                return History.FromString(batch.data).events[0].task_id > last_task_id
    return True


def _page(records: Sequence[VisibilityRecord], token: bytes) -> BatchPage:
    page = BatchPage(next_page_token=token, is_last=not token)
    for record in records:
        page.targets.add(
            workflow_id=record.workflow_id,
            run_id=record.run_id,
            first_run_id=_first_run_id(record),
            was_open=record.close_time_ns is None,
        )
    return page


def _first_run_id(record: VisibilityRecord) -> str:
    return WorkflowExecutionInfo.FromString(record.details).first_run_id


async def _pin(deps: HistoryDependencies, namespace_id: str, execution: Execution) -> BatchTarget:
    """Name the current run now, or a repeat might reach the run that follows it."""
    workflow_id = execution.business_id
    if execution.run_id:
        return BatchTarget(workflow_id=workflow_id, run_id=execution.run_id)
    try:
        info = await describe_current(deps.history, Target(namespace_id, workflow_id))
    except (NotFound, DataLoss, CorruptData):
        return BatchTarget(workflow_id=workflow_id)
    return BatchTarget(
        workflow_id=workflow_id,
        run_id=info.execution.run_id,
        first_run_id=info.first_run_id,
        was_open=not info.HasField("close_time"),
    )
