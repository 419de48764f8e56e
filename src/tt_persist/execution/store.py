"""The execution store's contract."""

from typing import Protocol

from tt_persist.execution.records import (
    Commit,
    CurrentRun,
    EventBatch,
    Queue,
    QueueTask,
    RecordBatch,
    ShardLease,
    StoredRun,
    TimerKey,
    TimerTask,
    WorkflowKey,
)


class ExecutionStore(Protocol):
    """Runs, their histories and their task intents, in shards that one owner writes at a time.

    Every write names a lease and raises `OwnershipLost` unless its range ID is the stored one,
    `OutcomeUnknown` if the connection is lost, or `StoreUnavailable` if it could not be made. A
    write that returns is durable. A cancelled caller's write may still commit, and disturbs no
    other. Reads see only durable data.

    Namespace and run IDs are UUIDs in lower case with hyphens. Workflow IDs, owners and entry keys
    are anything up to 2,000 bytes. A look-up by any other text finds nothing. A kind is any number
    from 0 to 32,767, built in or not. A value of the wrong type is an `InvalidRequest`.
    """

    @property
    def shard_count(self) -> int:
        """The number of shards, which is stored with the data. Shard IDs run from 1 to it."""

    async def take_shard(self, shard_id: int, owner: str) -> ShardLease:
        """Raise the shard's range ID by one.

        Once this returns, no write under an older range ID can commit, and every write
        acknowledged before is visible.
        """

    async def confirm_lease(self, lease: ShardLease) -> None:
        """Raise `OwnershipLost` if the shard has been taken since. Writes nothing."""

    async def commit(self, commit: Commit) -> None:
        """Store all of the commit or none of it.

        Raises, in this order of precedence: `InvalidRequest` for a malformed commit, or one for a
        key that `shard_of` puts in another shard; `OwnershipLost`; `AlreadyRunning` if the pointer
        would leave an open run that the commit does not close; `VersionConflict` if the pointer, a
        version or the end of a history is not as expected, a task or a timer with the same key is
        stored, or the request that it consumes no longer waits.

        Commits to one workflow ID apply in the order in which they were begun.
        """

    async def current_run(self, shard_id: int, key: WorkflowKey) -> CurrentRun | None:
        """Return the run that the workflow ID's pointer names, or None if it has no pointer."""

    async def load_run(self, shard_id: int, key: WorkflowKey, run_id: str) -> StoredRun | None:
        """Return the run with all its entries, as of one moment; None unless it belongs to `key`.

        Raises `CorruptData` if a checksum fails.
        """

    async def list_runs(
        self, shard_id: int, after_run_id: str | None, limit: int
    ) -> list[tuple[WorkflowKey, str]]:
        """Return up to `limit` keys and run IDs after this one, in run ID order."""

    async def list_pointers(
        self, shard_id: int, after: WorkflowKey | None, limit: int
    ) -> list[tuple[WorkflowKey, str]]:
        """Return keys and current run IDs, by namespace ID, kind and the ID's UTF-8 bytes."""

    async def read_history(
        self,
        shard_id: int,
        run_id: str,
        first_event_id: int,
        next_event_id: int,
        max_bytes: int | None = None,
        from_the_end: bool = False,
    ) -> list[EventBatch]:
        """Return the batches, whole and in order, that overlap this half-open range of event IDs.

        Counted from the range's start, or else `from_the_end`, they stop with the one that brings
        their data to `max_bytes`.

        Raises `CorruptData` on a gap between batches or a failed checksum.
        """

    async def read_stream(
        self, shard_id: int, stream_uid: str, from_offset: int, to_offset: int, max_bytes: int
    ) -> list[RecordBatch]:
        """Return the batches, whole and in order, that overlap this half-open range of offsets.

        They stop with the one that brings their data to `max_bytes`. Raises `CorruptData` on a
        gap between batches or a failed checksum.
        """

    async def read_tasks(
        self,
        shard_id: int,
        queue: Queue,
        after_task_id: int,
        limit: int,
        max_bytes: int | None = None,
    ) -> list[QueueTask]:
        """Return up to `limit` tasks above `after_task_id`, in ID order.

        They stop with the one that brings their data to `max_bytes`.
        """

    async def acknowledge_tasks(
        self, lease: ShardLease, queue: Queue, through_task_id: int
    ) -> None:
        """Remove the queue's tasks up to and including this ID."""

    async def read_timers(
        self, shard_id: int, after: TimerKey | None, limit: int
    ) -> list[TimerTask]:
        """Return up to `limit` timers after this key, in key order."""
