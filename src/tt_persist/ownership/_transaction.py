"""The transaction in which an engine reads one key's runs, and builds the commit to them."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from tt_persist._runtime.background import uninterrupted
from tt_persist.errors import InvalidRequest
from tt_persist.execution import (
    Commit,
    EventBatch,
    ExecutionStore,
    PointerMove,
    Queue,
    QueueTask,
    RunDelete,
    RunWrite,
    StoredRun,
    StreamWrite,
    TimerKey,
    TimerTask,
    WorkflowKey,
)
from tt_persist.ownership._arguments import check_fire_time, check_type
from tt_persist.ownership._errors import TimerSpent
from tt_persist.ownership._lease import Lease

_NO_ENTRIES: Mapping[bytes, bytes] = MappingProxyType({})


class Transaction:
    """Changes to one key, which commit together or not at all. `OwnedShard.transaction` gives one.

    It changes at most two runs, each once. `load` does not see its changes.
    """

    def __init__(
        self,
        lease: Lease,
        store: ExecutionStore,
        key: WorkflowKey,
        is_unspent: Callable[[TimerTask], bool],
    ) -> None:
        self._lease, self._store, self._key, self._is_unspent = lease, store, key, is_unspent
        self._runs: list[RunWrite] = []
        self._delete: RunDelete | None = None
        self._tasks: list[QueueTask] = []
        self._timers: list[TimerTask] = []
        self._spent_timers: list[TimerKey] = []
        self._streams: list[StreamWrite] = []
        self._task_ids: list[int] = []
        self._current_run_id: str | None = None
        self._knows_current = self._has_ended = False

    async def load(self, run_id: str | None = None) -> StoredRun | None:
        """Return one of the key's runs, by default the one created last, or None."""
        self._require_open()
        if run_id is None and (run_id := await self._read_current_run_id()) is None:
            return None
        return await self._store.load_run(self._lease.held.shard_id, self._key, run_id)

    def create(
        self,
        run_id: str,
        state: bytes,
        *,
        is_open: bool = True,
        events: Sequence[bytes] = (),
        entries: Mapping[bytes, bytes] = _NO_ENTRIES,
    ) -> None:
        """Start a run, whose ID is a UUID. If another stays open, that is `AlreadyRunning`."""
        nothing = StoredRun(self._key, run_id, 0, is_open, 1, state, _NO_ENTRIES)
        self.update(nothing, events=events, entries=entries)

    def update(
        self,
        run: StoredRun,
        state: bytes | None = None,
        *,
        is_open: bool | None = None,
        events: Sequence[bytes] = (),
        entries: Mapping[bytes, bytes | None] = _NO_ENTRIES,
    ) -> None:
        """Write the next version of a run: add events, and set or, with None, remove entries."""
        self._require_own(run)
        if isinstance(events, bytes):
            raise InvalidRequest("the events must be a list of bytes, one item for each")
        numbered = enumerate(events, run.next_event_id)
        write = RunWrite(
            run_id=run.run_id,
            version=run.version + 1,
            is_open=run.is_open if is_open is None else is_open,
            next_event_id=run.next_event_id + len(events),
            state=run.state if state is None else state,
            events=[EventBatch(event_id, event_id + 1, data) for event_id, data in numbered],
            entries=list(entries.items()),
        )
        self._runs.append(write)

    def delete(self, run: StoredRun) -> None:
        """Remove a run with its entries and events. Its tasks and timers are still delivered."""
        self._require_own(run)
        if self._delete is not None:
            raise InvalidRequest("a transaction deletes at most one run")
        self._delete = RunDelete(run.run_id, run.version)

    def add_task(self, queue: Queue, run_id: str, data: bytes = b"") -> int:
        """Add a task, which `OwnedShard.tasks` delivers after the commit, and return its ID."""
        task_id = self._new_task_id()
        self._tasks.append(QueueTask(queue, task_id, self._key, run_id, data))
        return task_id

    def add_timer(self, fire_at_ns: int, run_id: str) -> TimerKey:
        """Add a timer for a Unix time, and return the key by which it can be spent early."""
        check_fire_time(fire_at_ns)
        timer = TimerKey(fire_at_ns, self._new_task_id())
        self._timers.append(TimerTask(*timer, self._key, run_id))
        return timer

    def spend_timer(self, timer: TimerKey | TimerTask) -> None:
        """Remove a timer of this key. Once that has committed, it is never delivered again.

        A `TimerKey` is removed if it is still there, due or not. A timer that was delivered raises
        `VersionConflict` if it has been spent since, so that its effect does not commit.
        """
        self._require_open()
        if isinstance(timer, TimerTask):
            if timer.key != self._key:
                raise InvalidRequest(f"the timer belongs to {timer.key}, and not to {self._key}")
            self._lease.require_held()
            if not self._is_unspent(timer):
                raise TimerSpent("the timer has been spent, or is not being delivered")
        else:
            check_type(timer, TimerKey, "a timer that was not delivered")
        self._spent_timers.append(TimerKey(timer.fire_at_ns, timer.task_id))

    def write_stream(self, write: StreamWrite) -> None:
        """Add to a stream, or trim it."""
        self._require_open()
        self._streams.append(write)

    def _require_open(self) -> None:
        if self._has_ended:
            raise RuntimeError("the transaction has ended: use it inside its `async with`")

    def _require_own(self, run: StoredRun) -> None:
        self._require_open()
        check_type(run, StoredRun, "the run to change")
        if run.key != self._key:
            raise InvalidRequest(f"the run belongs to {run.key}, and not to {self._key}")

    def _new_task_id(self) -> int:
        self._require_open()
        self._task_ids.append(self._lease.reserve_task_ids(1))
        return self._task_ids[-1]

    async def _read_current_run_id(self) -> str | None:
        if not self._knows_current:
            pointer = await self._store.current_run(self._lease.held.shard_id, self._key)
            self._knows_current, self._current_run_id = True, pointer.run_id if pointer else None
        return self._current_run_id

    async def _commit(self) -> None:
        self._has_ended = True
        changes = (self._runs, self._delete, self._task_ids, self._spent_timers, self._streams)
        if not any(changes):
            return
        pointer = None
        if created := [write.run_id for write in self._runs if write.version == 1]:
            pointer = PointerMove(created[-1], await self._read_current_run_id())
        self._lease.require_held()
        commit = Commit(
            self._lease.held,
            self._key,
            runs=self._runs,
            pointer=pointer,
            tasks=self._tasks,
            timers=self._timers,
            spent_timers=self._spent_timers,
            delete=self._delete,
            streams=self._streams,
        )
        # A commit that was cancelled would have an unknown outcome, and cost the shard its lease.
        await uninterrupted(self._lease.commit(commit))

    def _end(self) -> None:
        self._has_ended = True
        for task_id in self._task_ids:
            self._lease.release_task_ids(task_id)
