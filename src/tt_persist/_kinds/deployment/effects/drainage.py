"""The search for the open workflows that are pinned to a draining version."""

import contextlib

from temporalio.api.enums.v1 import WorkflowExecutionStatus

from tt_persist._api.errors import NotFound
from tt_persist._api.times import MILLISECOND_NS
from tt_persist._kinds.base.engine import Engine, HistoryDependencies
from tt_persist._kinds.batch.effects import visibility_lag
from tt_persist._kinds.deployment.machine import drainage
from tt_persist._kinds.deployment.machine.run import DRAINAGE_CHECKS, DeploymentRun
from tt_persist.execution import WorkflowKey
from tt_persist.namespaces import AttributeType
from tt_persist.visibility.fields import CLOSE_TIME, STATUS, Field
from tt_persist.visibility.query import Condition, In, Query, Range, all_of, any_of

_VERSION = Field("TemporalWorkerDeploymentVersion", AttributeType.KEYWORD)
_IS_PINNED = In(Field("TemporalWorkflowVersioningBehavior", AttributeType.KEYWORD), ("Pinned",))
_IS_OPEN = In(
    STATUS,
    (
        WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING,
        WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_PAUSED,
    ),
)


async def check_drainage(engine: Engine, key: WorkflowKey, run_id: str, build_id: str) -> None:
    """Carry out a version's drainage check. No lock is held during the search."""
    async with engine.open(DeploymentRun, key) as session:
        run = await session.find(run_id)
        due = DRAINAGE_CHECKS.of(run).get(build_id) if run else None
    if due is None or not due.is_under_way:
        return
    is_drained = await _is_drained(engine.deps, key.namespace_id, f"{key.workflow_id}:{build_id}")
    with contextlib.suppress(NotFound):
        async with engine.open(DeploymentRun, key) as session:
            run = await session.load(run_id)
            await session.apply(run, drainage.record, build_id, due, is_drained)


async def _is_drained(deps: HistoryDependencies, namespace_id: str, version: str) -> bool:
    """Say whether no workflow is pinned to the version. In doubt, one is."""

    async def has_pinned(condition: Condition) -> bool:
        where = all_of(In(_VERSION, (version,)), _IS_PINNED, condition)
        return bool(await deps.visibility.select(Query(namespace_id, where), 1))

    # A workflow that has only just closed may have left a child, which is not listed yet.
    lately_ns = deps.clock.now_ns() - deps.limits.drainage_grace_ms * MILLISECOND_NS // 10
    return (
        not await has_pinned(_IS_OPEN)
        and await visibility_lag.catches_up(deps, namespace_id)
        and not await has_pinned(any_of(_IS_OPEN, Range(CLOSE_TIME, low=lately_ns)))
    )
