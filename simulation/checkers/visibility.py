"""Each run is listed as it ended, with its builds, and a deleted one is not listed."""

from collections.abc import AsyncIterator

from simulation.checkers.evidence import Evidence
from simulation.ledger import RecordedRun
from tt_persist.visibility import VisibilityRecord
from tt_persist.visibility.fields import BUILD_IDS
from tt_persist.visibility.values import values_of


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
        elif not run.is_open and (listed := _listed_builds(record)) != _builds_in(run):
            yield f"{run.key.workflow_id} is listed with the builds {listed}, not {_builds_in(run)}"
    for run in evidence.activity_runs:
        record = await evidence.stores.visibility.get(run.key.namespace_id, run.run_id)
        listed_as_open = None if record is None else record.close_time_ns is None
        if listed_as_open != (None if run.deleted else run.is_open):
            yield f"the activity {run.key.workflow_id} is listed as {record}"


def _builds_in(run: RecordedRun) -> list[str]:
    completions = (event.workflow_task_completed_event_attributes for event in run.events)
    return sorted({each.worker_version.build_id for each in completions} - {""})


def _listed_builds(record: VisibilityRecord) -> list[str]:
    prefix, items = "unversioned:", map(str, values_of(record, BUILD_IDS))
    return sorted(item.removeprefix(prefix) for item in items if item.startswith(prefix))
