"""What a reset does to a workflow's own streams.

Their logs are not rewound, since others may have read them. What the workflow appended after the
reset point is superseded instead, and an activity that runs again is a retry of its producer.
"""

from collections.abc import Mapping

from tt_persist.api.errors import FailedPrecondition
from tt_persist.feeds import producers, streams, superseding
from tt_persist.feeds.holdings import producers_of, streams_of, within
from tt_persist.proto.feed_pb2 import StoredStream
from tt_persist.workflow.feed_state import FindUndoneAppends
from tt_persist.workflow.run import WorkflowRun


def rewind(run: WorkflowRun, base: WorkflowRun, point: int, origin: str) -> None:
    """Undo in `run`, which holds the streams, what followed the event `point` of `base`."""
    if not streams_of(run):
        return
    question = FindUndoneAppends(base.run_id, point, base.events.next_id)
    undone_from: Mapping[str, int] = run.step.ask(question)
    for name, _ in streams_of(run).items():
        stream = streams.open_stream(run, name)
        uid, in_base = stream.info.stream_uid, streams_of(base).get(name)
        if in_base is None or in_base.info.stream_uid != uid:
            in_base = StoredStream()
        else:
            _recall_activities(run, base, stream)
        _undo_activities(run, stream, point, origin)
        if _finisher_runs_again(run, stream, in_base, origin):
            streams.reopen(stream)
        from_offset = undone_from.get(uid, in_base.info.to_offset)
        _require_standing(run, stream, in_base, from_offset)
        has_appended = uid in undone_from or stream.owner_to_offset > from_offset
        if has_appended or (stream.finished_by_owner and stream.info.to_offset > from_offset):
            streams.reopen(stream)
            superseding.supersede(run, stream, from_offset=from_offset)


def _recall_activities(run: WorkflowRun, base: WorkflowRun, stream: StoredStream) -> None:
    """Bring back the producers of the base's activities, which a continue-as-new leaves behind."""
    known, prefix = producers_of(run), within(stream.info.stream, "")
    for key, producer in producers_of(base).items():
        if key.startswith(prefix) and producer.HasField("activity") and key not in known:
            known.put(key, producer)


def _undo_activities(run: WorkflowRun, stream: StoredStream, point: int, origin: str) -> None:
    known, prefix = producers_of(run), within(stream.info.stream, "")
    for key, producer in known.items():
        activity = producer.activity
        is_undone = activity.event_id >= point or activity.event_id in run.activities
        if key.startswith(prefix) and activity.run_id == origin and is_undone:
            # The replaced run's execution may still be writing, and is shut out.
            producer.is_undone, producer.handle_digest = True, b""
            known.put(key, producer)


def _finisher_runs_again(
    run: WorkflowRun, stream: StoredStream, in_base: StoredStream, origin: str
) -> bool:
    finisher = producers_of(run).get(producers.key_of(stream, stream.finished_by))
    if finisher is None or not finisher.HasField("activity"):
        return False
    is_of_later_run = finisher.activity.run_id != origin and not in_base.info.finished
    return finisher.is_undone or is_of_later_run


def _require_standing(
    run: WorkflowRun, stream: StoredStream, in_base: StoredStream, from_offset: int
) -> None:
    """Refuse a history that counts on records which an earlier reset has superseded."""
    for notice in superseding.notices_after(run, stream.info, in_base.info.to_offset - 1):
        if not notice.producer_id and notice.superseded_from_offset < from_offset:
            raise FailedPrecondition(
                "The run cannot be reset to this point: an earlier reset has superseded what it "
                f"had appended to the stream {stream.info.stream!r} from offset "
                f"{notice.superseded_from_offset}. Reset it to a point before that append."
            )
