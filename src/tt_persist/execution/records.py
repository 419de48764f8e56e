"""What the execution store keeps. Payloads are opaque bytes; times are Unix nanoseconds."""

import enum
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

TASK_ID_RANGE_BITS = 20
"""The size of a lease's range of task IDs, in bits. The range starts at `range_id << 20`."""

MAX_KIND = 32767
"""The highest number that a kind of run can have. The lowest is 0."""


class Kind(enum.IntEnum):
    """The numbers of the built-in kinds of run. A store takes any number from 0 to 32,767."""

    WORKFLOW = 0
    SCHEDULE = 1
    BATCH = 2
    STREAM = 3
    CHANNEL = 4
    DEPLOYMENT = 5
    ACTIVITY = 6
    NEXUS_REGISTRY = 7


class Queue(enum.IntEnum):
    """A shard's queues that are read in task ID order. Timers have a queue of their own."""

    TRANSFER = 0
    VISIBILITY = 1


class ShardLease(NamedTuple):
    """The right to write to a shard, which lasts until the shard's range ID is raised again."""

    shard_id: int
    range_id: int
    owner: str


class WorkflowKey(NamedTuple):
    """The name of a chain of runs. `namespace_id` is a UUID. Each kind has its own workflow IDs."""

    namespace_id: str
    workflow_id: str
    kind: int = Kind.WORKFLOW


class CurrentRun(NamedTuple):
    """The run that a workflow ID's pointer names, and whether it is still open."""

    run_id: str
    is_open: bool


class EventBatch(NamedTuple):
    """The events from `first_event_id` up to, and not including, `next_event_id`."""

    first_event_id: int
    next_event_id: int
    data: bytes


class StoredRun(NamedTuple):
    """A run as it was last committed, with all of its entries and without its history."""

    key: WorkflowKey
    run_id: str
    version: int
    is_open: bool
    next_event_id: int
    state: bytes
    entries: Mapping[bytes, bytes]


class RunWrite(NamedTuple):
    """The next version of one run.

    Version 1 creates the run; any other must follow the stored version by one. `events` must
    continue the stored history, which starts at event 1, without a gap, and end at
    `next_event_id`. `state` is replaced whole. `entries` are keyed parts of the state, so that a
    large run rewrites only what changed: each pair sets its key, or removes it if the value is
    None.
    """

    run_id: str
    version: int
    is_open: bool
    next_event_id: int
    state: bytes
    events: Sequence[EventBatch] = ()
    entries: Sequence[tuple[bytes, bytes | None]] = ()


class RunDelete(NamedTuple):
    """The removal of a run at this version: state, entries, history, and any pointer to it."""

    run_id: str
    version: int


class PointerMove(NamedTuple):
    """A move of the pointer from `expected_run_id` to `run_id`, which the commit must write."""

    run_id: str
    expected_run_id: str | None


class QueueTask(NamedTuple):
    """A transfer task or a visibility task, which is stored until it is acknowledged."""

    queue: Queue
    task_id: int
    key: WorkflowKey
    run_id: str
    data: bytes


class TimerKey(NamedTuple):
    """A timer's place in its shard's queue: its time, and then its task ID."""

    fire_at_ns: int
    task_id: int


class TimerTask(NamedTuple):
    """A timer of a run, which is stored until a commit names it in `spent_timers`."""

    fire_at_ns: int
    task_id: int
    key: WorkflowKey
    run_id: str


class RecordBatch(NamedTuple):
    """A stream's records from `from_offset` up to, and not including, `to_offset`."""

    from_offset: int
    to_offset: int
    data: bytes


class StreamWrite(NamedTuple):
    """A batch to add to a stream, and the removal of those that end at or before `keep_from`.

    `stream_uid` is a UUID. Where a stream ends is kept in the state of a run, whose version is what
    guards this write. A commit must not remove a batch that it adds.
    """

    stream_uid: str
    batch: RecordBatch | None = None
    keep_from: int = 0


class Commit(NamedTuple):
    """The changes to at most two runs of one workflow ID, stored all together or not at all.

    The IDs of `tasks` and `timers` lie in the lease's range. `spent_timers` are removed, if they
    are stored. `consumes` is the ID of a request that waits in the outbox, which the commit
    removes.
    """

    lease: ShardLease
    key: WorkflowKey
    runs: Sequence[RunWrite] = ()
    pointer: PointerMove | None = None
    tasks: Sequence[QueueTask] = ()
    timers: Sequence[TimerTask] = ()
    spent_timers: Sequence[TimerKey] = ()
    delete: RunDelete | None = None
    consumes: int | None = None
    streams: Sequence[StreamWrite] = ()


def shard_of(namespace_id: str, workflow_id: str, shard_count: int) -> int:
    """Return a workflow ID's shard, from 1 to `shard_count`. This is part of the stored format."""
    return zlib.crc32(f"{namespace_id}_{workflow_id}".encode()) % shard_count + 1
