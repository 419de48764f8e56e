"""Each run is listed as it ended, and a deleted one is not listed."""

from collections.abc import AsyncIterator

from simulation.checkers.evidence import Evidence


async def check(evidence: Evidence) -> AsyncIterator[str]:
    for run in evidence.workflow_runs:
        record = await evidence.stores.visibility.get(run.key.namespace_id, run.run_id)
        if run.deleted:
            if record is not None:
                yield f"{run.key.workflow_id} is deleted, and still listed"
        elif record is None:
            yield f"{run.key.workflow_id} is not listed"
        elif not run.is_open and (
            record.close_time_ns is None
            or record.history_length != run.batches[-1].next_event_id - 1
        ):
            yield f"{run.key.workflow_id} has closed, and is listed as {record}"
