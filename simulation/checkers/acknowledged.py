"""No acknowledged write is lost, and no write is applied twice."""

from collections import Counter
from collections.abc import AsyncIterator

from simulation.checkers.evidence import Evidence
from simulation.flow import by_kind
from tt_persist._api.streams.signals import RESERVED_PREFIX

_UNIQUE_IN_A_RUN_BY = {
    "activity_task_completed": "scheduled_event_id",
    "child_workflow_execution_completed": "initiated_event_id",
    "child_workflow_execution_started": "initiated_event_id",
    "external_workflow_execution_signaled": "initiated_event_id",
    "timer_fired": "started_event_id",
    "workflow_task_completed": "scheduled_event_id",
}
# These come from outside, so a repeat may reach a later run than the first copy did.
_UNIQUE_ACROSS_RUNS_BY = {
    "workflow_execution_signaled": "signal_name",
    "workflow_execution_update_accepted": "protocol_instance_id",
}


async def check(evidence: Evidence) -> AsyncIterator[str]:
    events = {run.run_id: by_kind(run.events) for run in evidence.workflow_runs}
    for promise in evidence.client.promises:
        named = evidence.ledger.runs.get(promise.run_id)
        if named is not None and named.deleted:
            continue  # Its buffered events have gone with it.
        if not any(
            promise.matches(attributes)
            for run in evidence.ledger.runs_of(promise.workflow_id)
            if promise.run_id in ("", run.run_id) and run.run_id in events
            for _, attributes in events[run.run_id][promise.event]
        ):
            yield f"{promise.workflow_id} has lost {promise.what}"
    for run in evidence.workflow_runs:
        lineage = [run.run_id]
        # A run made by a reset begins with a copy of its base's start, and so skips the base.
        while started := events.get(lineage[-1], {}).get("workflow_execution_started"):
            lineage.append(started[0][1].continued_execution_run_id)
        for unique_by, run_ids in (
            (_UNIQUE_IN_A_RUN_BY, [run.run_id]),
            (_UNIQUE_ACROSS_RUNS_BY, lineage[:-1]),
        ):
            for kind, field in unique_by.items():
                counts = Counter(
                    getattr(each, field) for run_id in run_ids for _, each in events[run_id][kind]
                )
                for value, count in counts.items():
                    if count > 1 and not str(value).startswith(RESERVED_PREFIX):
                        yield f"{run.key.workflow_id} has {kind} {count} times for {value!r}"
