"""History's handlers for batch operations, and the loop over their pages."""

import contextlib
import logging

from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import AlreadyExists, NotFound
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.batch import machine as batch
from tt_persist._kinds.batch.api import START, STOP
from tt_persist._kinds.batch.batch_pb2 import BatchIntent, BatchPage, BatchProgress
from tt_persist._kinds.batch.effects import visibility_lag
from tt_persist._kinds.batch.effects.operations import Operation
from tt_persist._kinds.batch.effects.pages import choose_page
from tt_persist._kinds.batch.machine import BatchRun
from tt_persist.execution import WorkflowKey
from tt_persist.visibility import BadQuery

_log = logging.getLogger(__name__)


@handles(START)
async def start(
    engine: Engine, target: Target, request: api.StartBatchOperationRequest
) -> api.StartBatchOperationResponse:
    cursor = None
    if not request.target_executions:
        cursor = await visibility_lag.first_cursor(engine.deps, target.namespace_id)
    async with engine.open(BatchRun, target) as session:
        if await session.current() is not None:
            raise AlreadyExists(f"Batch operation {request.job_id} already exists.")
        await session.apply(session.new_run(), batch.start, request, cursor)
    return api.StartBatchOperationResponse()


@handles(STOP)
async def stop(
    engine: Engine, target: Target, request: api.StopBatchOperationRequest
) -> api.StopBatchOperationResponse:
    async with engine.open(BatchRun, target) as session:
        await session.apply(await session.load(), batch.stop)
    stopped = {"job_id": target.name, "reason": request.reason, "identity": request.identity}
    _log.info("a batch operation was stopped", extra=stopped)
    return api.StopBatchOperationResponse()


async def deliver(engine: Engine, key: WorkflowKey, run_id: str, intent: BatchIntent) -> None:
    """Act on one page. No lock is held meanwhile, so the batch can be described and stopped."""
    with contextlib.suppress(NotFound):
        async with engine.open(BatchRun, key) as session:
            run = await session.load(run_id)
            if not run.is_at(intent.page_number):
                return
            request, progress = run.request, BatchProgress()
            progress.CopyFrom(run.state)
        if lagging_shards := progress.cursor.lagging_shards:
            left = await visibility_lag.still_lagging(engine.deps, key.namespace_id, lagging_shards)
            async with engine.open(BatchRun, key) as session:
                await session.apply(await session.load(run_id), batch.await_visibility, left)
            return
        page = await _stored_page(engine, key, run_id, request, progress)
        if page is None:
            return
        operation = Operation(engine.deps.history, key.namespace_id, run_id, request)
        failed = await operation.apply_to_all(page.targets)
        async with engine.open(BatchRun, key) as session:
            run = await session.load(run_id)
            await session.apply(run, batch.count_page, intent.page_number, failed)


async def _stored_page(
    engine: Engine,
    key: WorkflowKey,
    run_id: str,
    request: api.StartBatchOperationRequest,
    progress: BatchProgress,
) -> BatchPage | None:
    if progress.HasField("page"):
        return progress.page
    try:
        page, total = await choose_page(engine.deps, key.namespace_id, request, progress)
    except BadQuery as error:
        # One of its search attributes has been removed.
        failed = {"job_id": key.workflow_id, "error": str(error)}
        _log.warning("a batch operation's query is no longer valid", extra=failed)
        async with engine.open(BatchRun, key) as session:
            await session.apply(await session.load(run_id), batch.stop)
        return None
    async with engine.open(BatchRun, key) as session:
        run = await session.load(run_id)
        return await session.apply(run, batch.keep_page, progress.page_number, page, total)
