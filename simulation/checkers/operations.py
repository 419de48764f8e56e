"""Each Nexus operation completes its caller exactly once, and with its own result.

The workloads' handlers answer with the request's ID, and their callers complete only after all
their operations.
"""

from collections.abc import AsyncIterator

from simulation.checkers.evidence import Evidence
from simulation.flow import by_kind
from tests.scenarios.commands import payload

_ENDINGS = ("completed", "failed", "canceled", "timed_out")


async def check(evidence: Evidence) -> AsyncIterator[str]:
    for run in evidence.workflow_runs:
        events = by_kind(run.events)
        for event_id, scheduled in events["nexus_operation_scheduled"]:
            name = f"operation {event_id} of {run.key.workflow_id}"
            own = [
                (kind, each)
                for kind in ("started", *_ENDINGS)
                for _, each in events[f"nexus_operation_{kind}"]
                if each.scheduled_event_id == event_id
            ]
            kinds = [kind for kind, _ in own]
            endings = len(kinds) - kinds.count("started")
            least = 1 if events["workflow_execution_completed"] else 0
            if kinds.count("started") > 1 or not least <= endings <= 1:
                yield f"{name} has the events {kinds}"
            for kind, each in own:
                if kind == "completed" and each.result != payload(scheduled.request_id):
                    yield f"{name} has been given the result of another"
                elif kind in ("failed", "timed_out"):
                    yield f"{name} has lost its result: {each.failure.cause.message}"
