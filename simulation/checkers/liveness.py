"""Every workflow and every standalone activity ends."""

from collections.abc import AsyncIterator

from simulation.checkers.evidence import Evidence


async def check(evidence: Evidence) -> AsyncIterator[str]:
    for run in evidence.workflow_runs:
        if run.is_open:
            last_id = run.batches[-1].next_event_id - 1
            yield f"{run.key.workflow_id} is stuck after event {last_id} of run {run.run_id}"
    for run in evidence.activity_runs:
        if run.is_open:
            yield f"the activity {run.key.workflow_id} is stuck in run {run.run_id}"
