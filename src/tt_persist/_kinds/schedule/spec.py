"""The specification of schedules."""

from collections.abc import AsyncIterator

from tt_persist._kinds.base.rpcs import Rpc, declared_in
from tt_persist._kinds.base.spec import KindHandler, KindSpec, OwedTask
from tt_persist._kinds.schedule import api, effects
from tt_persist._kinds.schedule.machine import describe
from tt_persist._kinds.schedule.machine.advance import advance
from tt_persist._kinds.schedule.machine.requests import OLDER_REQUESTS
from tt_persist._kinds.schedule.machine.run import DEFINITION, OUTCOME, ScheduleRun
from tt_persist._kinds.schedule.schedule_pb2 import ScheduleIntent
from tt_persist._kinds.workflow.effects.owed import find_chain
from tt_persist.execution import ExecutionStore, WorkflowKey


async def _owed_tasks(run: ScheduleRun, executions: ExecutionStore) -> AsyncIterator[OwedTask]:
    for launched in run.state.launched:
        execution = launched.execution
        if not launched.started:
            yield OwedTask(run, ScheduleIntent(start=execution))
            continue
        key = WorkflowKey(run.key.namespace_id, execution.workflow_id)
        chain = await find_chain(executions, key, execution.run_id)
        if chain is None:
            continue
        if chain.open_run is None:
            yield chain.owed_report(schedule_id=run.key.workflow_id)
        elif launched.terminate_sent and chain.has_missed_stop(terminate=True):
            yield OwedTask(run, ScheduleIntent(terminate=execution))
        elif launched.cancel_sent and chain.has_missed_stop(terminate=False):
            yield OwedTask(run, ScheduleIntent(cancel=execution))


SCHEDULE = KindSpec(
    run_type=ScheduleRun,
    collections=(DEFINITION, OUTCOME, OLDER_REQUESTS),
    rpcs=declared_in(Rpc, api),
    handlers=declared_in(KindHandler, effects),
    wake=advance,
    intent_type=ScheduleIntent,
    deliver=effects.deliver,
    visibility_record=describe.visibility_record,
    owed_tasks=_owed_tasks,
)
