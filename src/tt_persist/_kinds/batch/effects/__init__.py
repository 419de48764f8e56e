"""History's handlers for batch operations, and the loop over their pages."""

import contextlib
import logging

from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import AlreadyExists, NotFound
from tt_persist._cluster.calls import Handlers, Target
from tt_persist._kinds.batch import calls as methods
from tt_persist._kinds.batch import machine as batch
from tt_persist._kinds.batch.batch_pb2 import (
    BatchIntent,
    BatchPage,
    BatchProgress,
    ListingLag,
    ListingLagRequest,
)
from tt_persist._kinds.batch.effects import listing_lag
from tt_persist._kinds.batch.effects.operations import Operation
from tt_persist._kinds.batch.effects.pages import choose_page
from tt_persist._kinds.batch.machine import BatchRun
from tt_persist._roles.history.controller import ShardController
from tt_persist._roles.history.environment import RunKind
from tt_persist._roles.history.session import Session
from tt_persist.execution import Kind, WorkflowKey
from tt_persist.visibility import BadQuery

_log = logging.getLogger(__name__)


def install(shards: ShardController) -> Handlers:
    batches = _Batches(shards)
    shards.env.kinds[Kind.BATCH] = RunKind(
        kind=Kind.BATCH,
        run_type=BatchRun,
        wake=batch.wake,
        intent_type=BatchIntent,
        deliver=batches.deliver,
        visibility_record=batch.visibility_record,
    )
    return {
        methods.START: batches.start,
        methods.STOP: batches.stop,
        methods.DESCRIBE: batches.describe,
        methods.FIND_LISTING_LAG: batches.find_listing_lag,
    }


class _Batches:
    def __init__(self, shards: ShardController) -> None:
        self._shards = shards
        self._env = shards.env

    async def start(
        self, target: Target, request: api.StartBatchOperationRequest
    ) -> api.StartBatchOperationResponse:
        cursor = None
        if not request.target_executions:
            cursor = await listing_lag.first_cursor(self._env, target.namespace_id)
        async with self._open(target) as session:
            if await session.current() is not None:
                raise AlreadyExists(f"Batch operation {request.job_id} already exists.")
            await session.apply(session.new_run(), batch.start, request, cursor)
        return api.StartBatchOperationResponse()

    async def stop(
        self, target: Target, request: api.StopBatchOperationRequest
    ) -> api.StopBatchOperationResponse:
        async with self._open(target) as session:
            await session.apply(await session.load(""), batch.stop)
        stopped = {"job_id": target.name, "reason": request.reason, "identity": request.identity}
        _log.info("a batch operation was stopped", extra=stopped)
        return api.StopBatchOperationResponse()

    async def describe(
        self, target: Target, request: api.DescribeBatchOperationRequest
    ) -> api.DescribeBatchOperationResponse:
        async with self._open(target) as session:
            return await session.read(await session.load(""), batch.describe)

    async def find_listing_lag(self, target: Target, request: ListingLagRequest) -> ListingLag:
        # Leaving the session confirms the lease: a deposed owner knows nothing of later tasks.
        async with self._open(target) as session:
            return listing_lag.lag_of(session.shard, request)

    async def deliver(self, key: WorkflowKey, run_id: str, intent: BatchIntent) -> None:
        """Do one page. No lock is held meanwhile, so the batch can be described and stopped."""
        with contextlib.suppress(NotFound):
            async with self._open(key) as session:
                run = await session.load(run_id)
                if not run.is_at(intent.page_number):
                    return
                request, progress = run.request, BatchProgress()
                progress.CopyFrom(run.state)
            if unlisted := progress.cursor.unlisted:
                left = await listing_lag.still_unlisted(self._env, key.namespace_id, unlisted)
                async with self._open(key) as session:
                    await session.apply(await session.load(run_id), batch.await_listings, left)
                return
            page = await self._stored_page(key, run_id, request, progress)
            if page is None:
                return
            operation = Operation(self._env.history, key.namespace_id, run_id, request)
            failed = await operation.apply_to_all(page.targets)
            async with self._open(key) as session:
                run = await session.load(run_id)
                await session.apply(run, batch.count_page, intent.page_number, failed)

    async def _stored_page(
        self,
        key: WorkflowKey,
        run_id: str,
        request: api.StartBatchOperationRequest,
        progress: BatchProgress,
    ) -> BatchPage | None:
        if progress.HasField("page"):
            return progress.page
        try:
            page, total = await choose_page(self._env, key.namespace_id, request, progress)
        except BadQuery as error:
            # One of its search attributes has been removed.
            failed = {"job_id": key.workflow_id, "error": str(error)}
            _log.warning("a batch operation's query is no longer valid", extra=failed)
            async with self._open(key) as session:
                await session.apply(await session.load(run_id), batch.stop)
            return None
        async with self._open(key) as session:
            run = await session.load(run_id)
            return await session.apply(run, batch.keep_page, progress.page_number, page, total)

    def _open(self, target: Target | WorkflowKey) -> Session[BatchRun]:
        return self._shards.open(self._env.kinds[Kind.BATCH], target)
