"""Past retention, nothing is left of a workflow, an activity, a batch or a finished schedule."""

from collections.abc import AsyncIterator

from simulation.checkers.evidence import Evidence
from tt_persist.execution import Kind, shard_of

_EXPIRING = (Kind.WORKFLOW, Kind.ACTIVITY, Kind.SCHEDULE, Kind.BATCH)


async def check(evidence: Evidence) -> AsyncIterator[str]:
    executions, visibility = evidence.stores.executions, evidence.stores.visibility
    for run in evidence.ledger.runs.values():
        key = run.key
        if key.kind not in _EXPIRING:
            continue
        shard_id = shard_of(key.namespace_id, key.workflow_id, executions.shard_count)
        remains = {
            "state": await executions.load_run(shard_id, key, run.run_id),
            "current run": await executions.current_run(shard_id, key),
            "listing": await visibility.get(key.namespace_id, run.run_id),
        }
        for what in filter(remains.get, remains):
            yield f"{key.workflow_id} still has its {what}"
