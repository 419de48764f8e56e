"""No worker is given a task of a workflow that is pinned to another version.

The pins are worked out from the histories and from what clients were told, and not from the state
that the engine keeps.
"""

from collections.abc import AsyncIterator, Iterable

from temporalio.api.enums.v1.workflow_pb2 import VERSIONING_BEHAVIOR_PINNED
from temporalio.api.history.v1 import HistoryEvent

from simulation.checkers.evidence import Evidence
from tt_persist._api.versions import version_id


async def check(evidence: Evidence) -> AsyncIterator[str]:
    pins_by_run = {run.run_id: _pins_after(run.events) for run in evidence.workflow_runs}
    for given in evidence.client.given_tasks:
        # The task was started at some time after the event that it follows.
        possible = set(pins_by_run[given.run_id][given.after_event_id - 1 :])
        pin = evidence.client.pins.get(given.workflow_id)
        if pin is not None and pin.acknowledged_at < given.polled_at:
            possible = {pin.version}
        if possible and possible.isdisjoint(("", given.version)):
            worker, pins = given.version or "an unversioned worker", " or ".join(sorted(possible))
            yield f"{given.workflow_id} is pinned to {pins}, and its {given.what} went to {worker}"


def _pins_after(events: Iterable[HistoryEvent]) -> list[str]:
    """For each event, the version to which the run is then pinned, or nothing."""
    pins, declared, override = [], "", None
    for event in events:
        found = getattr(event, event.WhichOneof("attributes") or "")
        if event.HasField("workflow_execution_started_event_attributes"):
            declared = version_id(found.inherited_pinned_version)
        elif event.HasField("workflow_task_completed_event_attributes"):
            is_pinned = found.versioning_behavior == VERSIONING_BEHAVIOR_PINNED
            declared = version_id(found.deployment_version) if is_pinned else ""
        if hasattr(found, "versioning_override") and found.HasField("versioning_override"):
            override = version_id(found.versioning_override.pinned.version)
        pins.append(declared if override is None else override)
    return pins
