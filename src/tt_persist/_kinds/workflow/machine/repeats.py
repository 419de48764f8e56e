"""A workflow ID's memory of the requests that it has applied, by which it knows a repeat.

A caller whose reply was lost sends its request again, by then perhaps to a later run. So each run
hands the memory to the next, with its own requests added. Only the current run holds it.
"""

import bisect
import enum
import hashlib
import struct
import uuid
from collections.abc import Iterator

from tt_persist._api.times import SECOND_NS
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import AppliedRequests

_RECENT_NS = 600 * SECOND_NS
_LATEST_REQUESTS = 1000
_SHARE_OF_STATE = 1 / 8
_KEY_BYTES = 16
_RECORD = struct.Struct(f">{_KEY_BYTES}s16sq")
"""One remembered request: its key, the UUID of the run that applied it, and when it was added."""


class Request(bytes, enum.Enum):
    """The kinds of request, each with its own space of IDs. The values are a stored format."""

    START = b"S"
    SIGNAL = b"s"
    UPDATE = b"u"
    CANCEL = b"c"
    RESET = b"R"
    PAUSE_ACTIVITY = b"p"
    CONTROL_ACTIVITIES = b"a"
    PAUSE = b"P"
    UNPAUSE = b"U"


APPLIED_REQUESTS = Collection("q", "applied_requests", AppliedRequests)
"""The memory, which is one entry under the empty key."""


def applied_by(run: WorkflowRun, kind: Request, request_id: str) -> str:
    """Return the ID of the run that applied a remembered request, or else an empty string."""
    records = _records(run) if request_id else b""
    offset = records.rfind(_key(kind, request_id)) if records else -1
    return "" if offset < 0 else str(uuid.UUID(bytes=_RECORD.unpack_from(records, offset)[1]))


def remember(run: WorkflowRun, kind: Request, request_id: str) -> None:
    """Note a request of which the run keeps no other record."""
    if request_id:
        _store(run, _latest_or_recent(run, _records(run) + _record(run, kind, request_id)))


def hand_over(run: WorkflowRun, successor: WorkflowRun) -> None:
    """Move the memory to the next run of the chain."""
    _store(successor, _latest_or_recent(run, _take(run)))


def hand_to_new_chain(run: WorkflowRun, successor: WorkflowRun) -> None:
    """Move the recent part of the memory to a workflow that uses the ID again."""
    records = _take(run)
    if run.state.closed_at_ns > run.step.now_ns - _RECENT_NS:
        _store(successor, _last(records, min(_recent_count(run, records), _LATEST_REQUESTS)))


def hand_to_reset(run: WorkflowRun, successor: WorkflowRun, base: WorkflowRun) -> None:
    """Move the memory to a run that was branched from `base`, less what the reset undoes.

    The new run knows from its own history what it has kept or reapplied. Anything else that came
    after the base started has had no effect on it, and may be sent again.
    """
    kept = b"".join(
        _RECORD.pack(key, run_id, at_ns)
        for key, run_id, at_ns in _RECORD.iter_unpack(_take(run))
        if at_ns <= base.state.started_at_ns or key[:1] in (Request.START, Request.RESET)
    )
    _store(successor, _latest_or_recent(run, kept))


def _take(run: WorkflowRun) -> bytes:
    """Remove the memory from the run, and return it with the run's own requests added."""
    records = _records(run) + b"".join(_record(run, *each) for each in _own_requests(run))
    APPLIED_REQUESTS.of(run).remove("")
    return records


def _own_requests(run: WorkflowRun) -> Iterator[tuple[bytes, str]]:
    """Yield the requests that the run's state records, oldest first as far as that is known."""
    state = run.state
    # A parent or a schedule chooses the run's ID, and knows its start again by that.
    if not state.first_run_id and not state.HasField("parent") and not state.schedule_id:
        yield Request.START, state.request_id
    if state.reset_request_id:
        yield Request.RESET, state.reset_request_id
    for request_id, _ in run.attached_requests.items():
        yield Request.START, request_id
    for component in run.components_in_use():
        if component.applied_requests:
            yield from component.applied_requests(run)


def _latest_or_recent(run: WorkflowRun, records: bytes) -> bytes:
    max_count = int(run.step.limits.state_bytes * _SHARE_OF_STATE) // _RECORD.size
    return _last(records, min(max(_recent_count(run, records), _LATEST_REQUESTS), max_count))


def _recent_count(run: WorkflowRun, records: bytes) -> int:
    offsets = range(0, len(records), _RECORD.size)
    since_ns = run.step.now_ns - _RECENT_NS
    return len(offsets) - bisect.bisect(
        offsets, since_ns, key=lambda offset: _RECORD.unpack_from(records, offset)[2]
    )


def _last(records: bytes, count: int) -> bytes:
    return records[max(len(records) - count * _RECORD.size, 0) :]


def _key(kind: bytes, request_id: str) -> bytes:
    # With 120 bits of digest, two keys are as unlikely to collide as two random UUIDs.
    return kind + hashlib.blake2b(request_id.encode(), digest_size=_KEY_BYTES - 1).digest()


def _record(run: WorkflowRun, kind: bytes, request_id: str) -> bytes:
    return _RECORD.pack(_key(kind, request_id), uuid.UUID(run.run_id).bytes, run.step.now_ns)


def _records(run: WorkflowRun) -> bytes:
    applied = APPLIED_REQUESTS.of(run).get("")
    return b"" if applied is None else applied.records


def _store(run: WorkflowRun, records: bytes) -> None:
    if records:
        APPLIED_REQUESTS.of(run).put("", AppliedRequests(records=records))
