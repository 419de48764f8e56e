"""Histories have no gap or fork, nobody saw what was not stored, and no timer fired early."""

from collections.abc import AsyncIterator, Iterator

from simulation.checkers.deliveries import as_stored
from simulation.checkers.evidence import Evidence
from simulation.flow import by_kind
from simulation.ledger import RecordedRun
from tt_persist._roles.housekeeping.checks import check_shard
from tt_persist._roles.housekeeping.paging import Pace


async def check(evidence: Evidence) -> AsyncIterator[str]:
    for shard_id in evidence.shard_ids:
        async for finding in check_shard(evidence.stores.executions, shard_id, Pace()):
            yield f"{finding.key.workflow_id}: {finding.detail}"
    for run in evidence.workflow_runs:
        event_ids = [event.event_id for event in run.events]
        if event_ids != list(range(1, len(event_ids) + 1)):
            yield f"{run.key.workflow_id} has the events {event_ids}"
        else:
            for timer_id in _early_timers(run):
                yield f"the timer {timer_id} of {run.key.workflow_id} fired early"
    for reader, run_id, events in evidence.client.sightings:
        stored = evidence.ledger.runs.get(run_id)
        if stored is None:
            yield f"{reader} saw the run {run_id}, which was never stored"
        elif events:
            first = events[0].event_id - 1
            if as_stored(events) != stored.events[first : first + len(events)]:
                yield f"{reader} saw other events of {stored.key.workflow_id} than were stored"


def _early_timers(run: RecordedRun) -> Iterator[str]:
    for event_id, fired in by_kind(run.events)["timer_fired"]:
        started = run.events[fired.started_event_id - 1]
        wait_ns = started.timer_started_event_attributes.start_to_fire_timeout.ToNanoseconds()
        fired_at_ns = run.events[event_id - 1].event_time.ToNanoseconds()
        if fired_at_ns < started.event_time.ToNanoseconds() + wait_ns:
            yield fired.timer_id
