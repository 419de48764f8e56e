"""Deduplication of a schedule's updates and patches by their request IDs."""

import hashlib

from google.protobuf.wrappers_pb2 import BytesValue

from tt_persist._api.errors import concurrency_limit
from tt_persist._api.times import SECOND_NS
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.schedule.machine.run import ScheduleRun

MAX_PER_HOUR = 100_000
_LATEST_KEPT = 100
_OTHERS_KEPT_MINUTES = 60
_DIGEST_BYTES = 8

OLDER_REQUESTS = Collection("r", "older_requests", BytesValue)


def is_repeat(run: ScheduleRun, request_id: str) -> bool:
    """Say whether the schedule has seen this request ID, and remember an ID that is new.

    The latest requests stay in the state. Those that they displace are kept for another hour, in
    an entry for each minute, so that a commit rewrites few of them.
    """
    if not request_id:
        return False
    digest = hashlib.blake2b(request_id.encode(), digest_size=_DIGEST_BYTES).digest()
    latest, displaced = run.state.request_digests, OLDER_REQUESTS.of(run)
    by_minute = {minute: entry.value for minute, entry in displaced.numbered()}
    if digest in latest or any(digest in digests for digests in by_minute.values()):
        return True
    this_minute = run.step.now_ns // (60 * SECOND_NS)
    for minute in [each for each in by_minute if each < this_minute - _OTHERS_KEPT_MINUTES]:
        displaced.remove(minute)
        del by_minute[minute]
    if sum(map(len, by_minute.values())) >= MAX_PER_HOUR * _DIGEST_BYTES:
        raise concurrency_limit(
            f"A schedule takes at most {MAX_PER_HOUR:,} updates and patches an hour."
        )
    latest.append(digest)
    if len(latest) > _LATEST_KEPT:
        digests = by_minute.get(this_minute, b"") + latest.pop(0)
        displaced.put(this_minute, BytesValue(value=digests))
    return False
