"""Each acknowledged standalone activity reaches exactly one outcome, and everyone is told that."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator

from simulation.checkers.evidence import Evidence
from simulation.client import Job
from simulation.ledger import RecordedRun
from tt_persist._kinds.activity.activity_pb2 import ActivityState
from tt_persist._kinds.base.run_pb2 import StoredState


async def check(evidence: Evidence) -> AsyncIterator[str]:
    runs = {run.run_id: run for run in evidence.activity_runs}
    for job in evidence.client.jobs:
        if (run := runs.get(job.run_id)) is None:
            yield f"{job.activity_id} was acknowledged, and never stored"
            continue
        completers = evidence.client.job_completers[job.run_id]
        for fault in _faults(job, _states_of(run), completers):
            yield f"{job.activity_id} {fault}"
    # Nothing remembers the start of a run that has been deleted.
    kept = [run for run in runs.values() if not run.deleted]
    starts = Counter((run.key.workflow_id, _states_of(run)[0].request_id) for run in kept)
    for (activity_id, _), count in starts.items():
        if count > 1:
            yield f"one start of {activity_id} has made {count} runs"


def _states_of(run: RecordedRun) -> list[ActivityState]:
    return [ActivityState.FromString(StoredState.FromString(each).body) for each in run.states]


def _faults(job: Job, states: list[ActivityState], completers: list[str]) -> Iterator[str]:
    last = states[-1]
    endings = [(s.status, s.closed_at_ns, s.outcome) for s in states if s.HasField("outcome")]
    if not last.HasField("outcome"):
        yield "has been reopened" if endings else "has no outcome"
    elif endings.count(endings[0]) != len(endings):
        yield "has had more than one outcome"
    elif any(seen != last.outcome for seen in job.seen_outcomes):
        yield "was seen with another outcome than it has"
    elif completers and (
        completers != [last.activity.identity] or not last.outcome.HasField("result")
    ):
        yield f"was completed by {completers}, and has the outcome of {last.activity.identity!r}"
