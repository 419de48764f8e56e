"""Choosing the runs that a batch acts on next."""

from temporalio.api.common.v1 import Execution
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice import v1 as api

from tt_persist.api.errors import DataLoss, NotFound, namespace_not_found
from tt_persist.batches.run import page_size
from tt_persist.errors import CorruptData
from tt_persist.history.environment import Environment
from tt_persist.proto.batch_pb2 import BatchPage, BatchProgress, BatchTarget
from tt_persist.rpc import history
from tt_persist.rpc.calls import Target
from tt_persist.visibility import parse_query, read_page
from tt_persist.visibility.fields import CLOSE_TIME
from tt_persist.visibility.query import Not, Range, all_of

_ALSO_FOR_CLOSED_RUNS = ("deletion_operation", "reset_operation")


async def choose_page(
    env: Environment,
    namespace_id: str,
    request: api.StartBatchOperationRequest,
    progress: BatchProgress,
) -> tuple[BatchPage, int]:
    """The page, and how many runs the batch is thought to have. May raise `BadQuery`."""
    size, total = page_size(request), progress.total
    if listed := request.target_executions:
        end = progress.list_offset + size
        part = listed[progress.list_offset : end]
        targets = [await _pin(env, namespace_id, each) for each in part]
        return BatchPage(targets=targets, is_last=end >= len(listed)), total

    namespace = await env.namespaces.get_by_id(namespace_id)
    if namespace is None:
        raise namespace_not_found(namespace_id)
    query = parse_query(request.visibility_query, namespace)
    if request.WhichOneof("operation") not in _ALSO_FOR_CLOSED_RUNS:
        query = query._replace(where=all_of(query.where, Not(Range(CLOSE_TIME))))
    if not progress.page_number:
        total = await env.visibility.count(query)
    records, token = await read_page(env.visibility, query, size, progress.page_token)
    page = BatchPage(next_page_token=token, is_last=not token)
    for record in records:
        page.targets.add(
            workflow_id=record.workflow_id,
            run_id=record.run_id,
            first_run_id=WorkflowExecutionInfo.FromString(record.details).first_run_id,
        )
    return page, total


async def _pin(env: Environment, namespace_id: str, execution: Execution) -> BatchTarget:
    """Name the current run now, or a repeat might reach the run that follows it."""
    workflow_id = execution.business_id
    if execution.run_id:
        return BatchTarget(workflow_id=workflow_id, run_id=execution.run_id)
    try:
        described = await env.history.call(
            history.DESCRIBE_WORKFLOW,
            Target(namespace_id, workflow_id),
            api.DescribeWorkflowExecutionRequest(),
        )
    except (NotFound, DataLoss, CorruptData):
        return BatchTarget(workflow_id=workflow_id)
    info = described.workflow_execution_info
    return BatchTarget(
        workflow_id=workflow_id, run_id=info.execution.run_id, first_run_id=info.first_run_id
    )
