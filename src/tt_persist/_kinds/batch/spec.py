"""The specification of batch operations."""

from collections.abc import AsyncIterator

from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import KindHandler, KindSpec, OwedTask
from tt_persist._kinds.batch import api, machine
from tt_persist._kinds.batch.batch_pb2 import BatchIntent
from tt_persist._kinds.batch.effects import handlers, visibility_lag
from tt_persist._kinds.batch.machine import BatchRun
from tt_persist.execution import ExecutionStore


async def _owed_tasks(run: BatchRun, executions: ExecutionStore) -> AsyncIterator[OwedTask]:
    if run.is_open and run.timer is None:
        yield OwedTask(run, BatchIntent(page_number=run.state.page_number))


BATCH = KindSpec(
    run_type=BatchRun,
    collections=(machine.REQUEST,),
    rpcs=declared_in(Rpc, api),
    handlers=declared_in(KindHandler, handlers, visibility_lag),
    wake=machine.wake,
    intent_type=BatchIntent,
    deliver=handlers.deliver,
    visibility_record=machine.visibility_record,
    owed_tasks=_owed_tasks,
)
