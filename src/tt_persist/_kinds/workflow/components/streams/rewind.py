"""What a reset does to a workflow's own streams.

Their logs are not rewound, since others may have read them. Instead, the reset supersedes what the
workflow appended after its point, and all that the activities scheduled since have written. An
activity that was pending at the point runs again as a retry of its producer.
"""

import copy
import itertools
from typing import NamedTuple

from tt_persist._api.errors import FailedPrecondition
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.stream.machine import producers, streams, superseding
from tt_persist._kinds.stream.machine.streams import PRODUCERS, STREAMS
from tt_persist._kinds.stream.stream_pb2 import StoredProducer, StoredStream
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.components.streams.activities import key_before
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_ByKey = dict[str, StoredProducer]
ActivityProducers = dict[str, _ByKey]
"""The entries of activities' producers, by their stream's UID and then by their key."""


class Undone(NamedTuple):
    """What followed a reset's point, and must be superseded."""

    point: int
    """The first event of the base run that the reset drops."""
    from_offsets: dict[str, int]
    """The first offset that the base run appended from that event on, by stream UID."""
    activities: ActivityProducers
    """The activities of the base run, and of each run that its streams have passed to."""


def collect_activities(run: WorkflowRun, into: ActivityProducers) -> ActivityProducers:
    """Add the run's entries, in place of any that have the same keys."""
    uids = {name: stream.info.stream_uid for name, stream in STREAMS.of(run).items()}
    for key, producer in PRODUCERS.of(run).items():
        if producer.HasField("activity"):
            into.setdefault(uids[key.partition("\0")[0]], {})[key] = producer
    return into


def rewind(run: WorkflowRun, base: WorkflowRun, undone: Undone) -> None:
    """Supersede in `run`, which now holds the streams, what followed the reset point of `base`."""
    point, undone_from, since_base = undone
    origin = run.events.get(1).workflow_execution_started_event_attributes.original_execution_run_id
    of_base, of_run = collect_activities(base, {}), collect_activities(run, {})
    for name, _ in STREAMS.of(run).items():
        stream = streams.open_stream(run, name)
        uid, in_base = stream.info.stream_uid, STREAMS.of(base).get(name)
        base_end = in_base.info.to_offset if in_base and in_base.info.stream_uid == uid else 0
        from_offset = undone_from.get(uid, base_end)
        latest = since_base.get(uid, {}) | of_run.get(uid, {})
        in_history = list(of_base.get(uid, {}).values())
        known = {each.activity.producer_id for each in in_history}
        # An earlier reset can have brought back the activities of the runs before the base.
        in_history += [
            each
            for each in latest.values()
            if each.activity.producer_id not in known and each.from_offset < base_end
        ]
        kept = [
            each
            for each in in_history
            if each.activity.run_id != origin or each.activity.event_id < point
        ]
        ended = [each for each in kept if not _is_pending(run, each, origin)]
        _require_not_superseded(run, stream, base_end, from_offset, ended, known)
        notices = _undo_activities(run, stream, latest, kept, origin)
        has_appended = uid in undone_from or stream.owner_to_offset > from_offset
        if has_appended or (stream.finished_by_owner and stream.info.to_offset > from_offset):
            notices.append(wire.StreamRecord(superseded_from_offset=from_offset))
        if notices:
            streams.reopen(stream)
            superseding.supersede(run, stream, notices)


def _undo_activities(
    run: WorkflowRun, stream: StoredStream, latest: _ByKey, kept: list[StoredProducer], origin: str
) -> list[wire.StreamRecord]:
    """Take each producer back to its last activity in `kept`, and return notices for the rest."""
    entries, notices, kept_ids = PRODUCERS.of(run), [], set(map(_identity, kept))
    for key, last in sorted(latest.items()):
        id_digest = producers.digest_of(last.activity.producer_id)
        if key != producers.key_of(stream, id_digest):
            continue  # An earlier activity of the same ID, which is reached through the last.
        chain = _activities_under(key, latest)
        survivors = list(itertools.dropwhile(lambda each: _identity(each) not in kept_ids, chain))
        undone = chain[: len(chain) - len(survivors)]
        runs_again = bool(undone) or _is_pending(run, last, origin)
        if runs_again and stream.finished_by == id_digest:
            streams.reopen(stream)
        entries.remove(key)
        for each in undone:
            entries.remove(key_before(key, each))
        # A continue-as-new does not pass on all entries, so the survivors are put back.
        if survivors:
            entries.put(key, survivor := copy.deepcopy(survivors[0]))
            if runs_again:
                survivor.handle_digest = b""  # The replaced run's activity may still try to write.
        for later, earlier in itertools.pairwise(survivors):
            entries.put(key_before(key, later), earlier)
        if undone and last.last_sequence > undone[-1].base_sequence:
            notice = wire.StreamRecord(
                producer_id=last.activity.producer_id,
                sequence=undone[-1].base_sequence + 1,
                superseded_from_offset=undone[-1].from_offset,
            )
            notices.append(notice)
    return notices


def _activities_under(key: str, entries: _ByKey) -> list[StoredProducer]:
    """Return the entries of the activities that have had one ID, the last first."""
    chain = [entries[key]]
    while (earlier := entries.get(key_before(key, chain[-1]))) is not None:
        chain.append(earlier)
    return chain


def _identity(producer: StoredProducer) -> tuple[str, bytes]:
    """Name an activity across resets. Its event ID would not do, since resets reuse event IDs."""
    return producer.activity.producer_id, producer.activity.first_execution_digest


def _is_pending(run: WorkflowRun, producer: StoredProducer, origin: str) -> bool:
    return producer.activity.run_id == origin and producer.activity.event_id in ACTIVITIES.of(run)


def _require_not_superseded(
    run: WorkflowRun,
    stream: StoredStream,
    base_end: int,
    from_offset: int,
    ended: list[StoredProducer],
    known: set[str],
) -> None:
    """Refuse a history that counts on records which an earlier reset has superseded.

    It counts on the activities that have `ended`, and on those older than the `known` ones.
    """
    by_sequence = sorted(ended, key=lambda each: each.last_sequence)
    last_sequences = {each.activity.producer_id: each.last_sequence for each in by_sequence}
    for notice in superseding.notices_after(run, stream.info, base_end - 1):
        if not notice.producer_id:
            is_counted_on = notice.superseded_from_offset < from_offset
        elif notice.producer_id in known:
            is_counted_on = notice.sequence <= last_sequences.get(notice.producer_id, 0)
        else:
            is_of_activity = not notice.attempt or notice.producer_id in last_sequences
            is_counted_on = is_of_activity and notice.superseded_from_offset < base_end
        if is_counted_on:
            raise FailedPrecondition(
                "The run cannot be reset to this point: an earlier reset has superseded what it "
                f"had appended to the stream {stream.info.stream!r} from offset "
                f"{notice.superseded_from_offset}. Reset it to a point before that append."
            )
