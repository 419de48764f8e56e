"""A run is given each record once and in order, and no notification twice. No body is stored."""

from collections.abc import AsyncIterator, Iterable

from temporalio.api.history.v1 import HistoryEvent

from simulation.checkers.evidence import Evidence
from tt_persist._api.streams.signals import is_delivery, stream_event_of


async def check(evidence: Evidence) -> AsyncIterator[str]:
    for run in evidence.workflow_runs:
        offsets: dict[str, int] = {}
        sequences: dict[str, int] = {}
        if as_stored(run.events) != run.events:
            yield f"the history of {run.key.workflow_id} holds records"
        for what in filter(None, map(stream_event_of, run.events)):
            if what.HasField("workflow_stream_subscribed"):
                start = what.workflow_stream_subscribed
                offsets[start.stream] = start.to_offset
            elif what.HasField("stream_slice"):
                span = what.stream_slice.range
                if offsets[span.stream] != span.from_offset:
                    yield f"{run.key.workflow_id} got {span} after {offsets[span.stream]}"
                offsets[span.stream] = span.to_offset
            elif what.HasField("notification"):
                heard = what.notification
                if heard.sequence <= sequences.get(heard.channel, 0):
                    yield f"{run.key.workflow_id} heard {heard.sequence} of {heard.channel} again"
                sequences[heard.channel] = heard.sequence


def as_stored(events: Iterable[HistoryEvent]) -> list[HistoryEvent]:
    """The events without the records that are filled in when they are served."""
    stored = list(events)
    for place, event in enumerate(stored):
        if is_delivery(event):
            stored[place] = bare = HistoryEvent.FromString(event.SerializeToString())
            del bare.workflow_execution_signaled_event_attributes.input.payloads[1:]
    return stored
