"""Races for a shard: take-overs against every part of a commit, and against acknowledgements."""

from collections.abc import Awaitable, Callable, Iterator

from tt_persist.execution import (
    Commit,
    EventBatch,
    PointerMove,
    Queue,
    QueueTask,
    RecordBatch,
    RunDelete,
    RunWrite,
    ShardLease,
    StoredRun,
    StreamWrite,
    TimerKey,
    TimerTask,
)
from tt_persist.stores import Stores
from tt_persist.testing.contract.races.history import History, Operation, read
from tt_persist.testing.contract.races.plans import Move, duels
from tt_persist.testing.contract.races.shard_model import ShardModel
from tt_persist.testing.contract.races.subject import Subject
from tt_persist.testing.contract.samples import EVERYTHING, key_in, task_id, uuid_of

_SHARD_ID = 1
_STAYS_OPEN, _CLOSES_THE_LAST = 1, 2
"""The bits of a start's `choice`."""
_MAX_LATE_TAKES = 2
"""How many take-overs of earlier examples may yet land. Each doubles the orders to be tried."""


class Shard(Subject[ShardModel]):
    """One workflow ID in a shard, with its runs, tasks, timers and streams, and an outbox request.

    Two connections may hold the same lease, as an owner's do when it has given up on one of them.
    """

    actions = ("take", "step", "touch", "start", "delete", "acknowledge", "consume", "fail")
    rivals = ("take",)
    fixed_plans = (
        *duels(
            *(("take", write) for write in ("step", "start", "delete", "acknowledge", "consume")),
            ("touch", "start", "delete"),
            ("step", "delete"),
            ("consume", "fail"),
        ),
        [[Move("start", choice=_STAYS_OPEN)], [Move("start")]],
        [[Move("delete", 0, is_held=True), Move("start", 1, is_held=True)]],
    )

    def __init__(self, stores: Stores, add_request: Callable[[], Awaitable[int | None]]) -> None:
        super().__init__(stores)
        self._add_request = add_request
        self._taking: Operation[ShardModel] = Operation("take", self._take, ShardModel.take)
        self._takes_begun = 0

    async def begin(self) -> None:
        self._example = next(self.numbers)
        self._key = key_in(_SHARD_ID, self._example)
        self._run_ids: list[str] = []
        self._request_id = await self._add_request()

        # This fences every write that an earlier example left in flight, but for a take-over.
        self._leases = [await self.stores.executions.take_shard(_SHARD_ID, "first")]
        self._takes_begun += 1
        range_id = self._leases[0].range_id
        self._ids_from = task_id(self._leases[0], 0)
        requests = frozenset(() if self._request_id is None else [self._request_id])
        self.history = History(ShardModel(range_id, requests=requests))
        for _ in range(min(self._takes_begun - range_id, _MAX_LATE_TAKES)):
            self.history.inherit(self._taking)

        await self.set_up(self._taking)
        run = RunWrite(self._new_run_id(), 1, False, 2, b"", [EventBatch(1, 2, b"first")])
        first = Commit(self._leases[-1], self._key, pointer=PointerMove(run.run_id, None))
        self._first = self._with_everything(first, run)
        await self.set_up(_committing("start", self._first))

    def plan(self, move: Move, state: ShardModel) -> Operation[ShardModel]:
        lease = sorted(self._leases)[-2 if move.is_deposed else -1]
        # An owner must not remove a task or a timer that is in flight. The first ones never are.
        queue, through, *_ = self._first.tasks[move.choice % len(Queue)]
        spent = [TimerKey(*self._first.timers[0][:2])]
        commit, current = Commit(lease, self._key), state.pointers.get(self._key)
        lost = StoredRun(self._key, self._run_ids[0], 1, False, 2, b"", {})
        run = state.runs.get(current or "", lost)
        touched = RunWrite(
            run.run_id, run.version + 1, run.is_open, run.next_event_id, self._mark()
        )
        request_id = self._request_id or 0

        match move.action:
            case "take":
                return self._taking
            case "acknowledge":
                return Operation(
                    f"acknowledge {queue.name} under range {lease.range_id}",
                    lambda stores: stores.executions.acknowledge_tasks(lease, queue, through),
                    lambda shard: shard.acknowledge(lease, queue, through),
                )
            case "fail":
                return Operation(
                    "fail the request", self._fail, lambda s: s.fail_request(request_id)
                )
            case "consume":
                commit = commit._replace(consumes=request_id)
            case "touch":
                commit = commit._replace(runs=[touched._replace(is_open=False)])
            case "step":
                event = EventBatch(run.next_event_id, run.next_event_id + 1, self._mark())
                stepped = touched._replace(next_event_id=event.next_event_id, events=[event])
                commit = self._with_everything(commit, stepped)._replace(spent_timers=spent)
            case "start":
                is_open = bool(move.choice & _STAYS_OPEN)
                runs = [RunWrite(self._new_run_id(), 1, is_open, 1, self._mark())]
                if current and move.choice & _CLOSES_THE_LAST:
                    runs.append(touched._replace(is_open=False))
                commit = commit._replace(runs=runs, pointer=PointerMove(runs[0].run_id, current))
            case "delete":
                commit = commit._replace(delete=RunDelete(run.run_id, run.version))
        return _committing(move.action, commit)

    def reads(self) -> Iterator[Operation[ShardModel]]:
        key, before_timers = self._key, TimerKey(self._example, 0)
        yield read(
            "read the pointer",
            lambda stores: stores.executions.current_run(_SHARD_ID, key),
            lambda shard: shard.current_run(key),
        )
        yield read(
            "read the timers",
            lambda stores: stores.executions.read_timers(_SHARD_ID, before_timers, EVERYTHING),
            lambda shard: sorted(shard.timers),
        )
        yield read("read the outbox", self._waiting, lambda shard: shard.requests)
        yield from map(self._reading_tasks, Queue)
        yield from map(_confirming, self._leases)
        for run_id in self._run_ids:
            yield from self._reading_run(run_id)

    def _with_everything(self, commit: Commit, run: RunWrite) -> Commit:
        """Add a run's write, with a row for every other table and the removal of its last rows."""
        number, version = task_id(commit.lease, next(self.numbers)), run.version
        entries = [(b"%d" % version, self._mark()), (b"%d" % (version - 1), None)]
        batch = RecordBatch(version - 1, version, self._mark())
        return commit._replace(
            runs=[run._replace(entries=entries)],
            tasks=[QueueTask(queue, number, self._key, run.run_id, b"") for queue in Queue],
            timers=[TimerTask(self._example, number, self._key, run.run_id)],
            streams=[StreamWrite(run.run_id, batch, keep_from=version - 1)],
        )

    def _mark(self) -> bytes:
        """Return bytes that no other write has."""
        return b"%d" % next(self.numbers)

    def _new_run_id(self) -> str:
        self._run_ids.append(uuid_of(next(self.numbers)))
        return self._run_ids[-1]

    async def _take(self, stores: Stores) -> int:
        self._takes_begun += 1
        lease = await stores.executions.take_shard(_SHARD_ID, f"owner {self._takes_begun}")
        self._leases.append(lease)
        return lease.range_id

    async def _fail(self, stores: Stores) -> bool:
        return stores.outbox is not None and await stores.outbox.fail(self._request_id or 0, "no")

    async def _waiting(self, stores: Stores) -> set[int]:
        if stores.outbox is None or self._request_id is None:
            return set()
        rows = await stores.outbox.list_after(self._request_id - 1, 1, failed=False)
        return {row.id for row in rows}

    def _reading_tasks(self, queue: Queue) -> Operation[ShardModel]:
        after = self._ids_from
        return read(
            f"read {queue.name}",
            lambda stores: stores.executions.read_tasks(_SHARD_ID, queue, after, EVERYTHING),
            lambda shard: shard.tasks_in(queue),
        )

    def _reading_run(self, run_id: str) -> Iterator[Operation[ShardModel]]:
        yield read(
            f"load run {run_id}",
            lambda stores: stores.executions.load_run(_SHARD_ID, self._key, run_id),
            lambda shard: shard.runs.get(run_id),
        )
        yield read(
            f"read the history of {run_id}",
            lambda stores: stores.executions.read_history(_SHARD_ID, run_id, 1, EVERYTHING),
            lambda shard: shard.histories.get(run_id, []),
        )
        yield read(
            f"read the stream of {run_id}",
            lambda stores: stores.executions.read_stream(_SHARD_ID, run_id, 0, 1000, EVERYTHING),
            lambda shard: shard.records_of(run_id),
        )


def _committing(action: str, commit: Commit) -> Operation[ShardModel]:
    changes: list[RunWrite | RunDelete] = [*commit.runs, *filter(None, [commit.delete])]
    runs = "".join(f", run {each.run_id[-4:]} version {each.version}" for each in changes)
    return Operation(
        f"commit ({action}{runs}) under range {commit.lease.range_id}",
        lambda stores: stores.executions.commit(commit),
        lambda shard: shard.commit(commit),
    )


def _confirming(lease: ShardLease) -> Operation[ShardModel]:
    return read(
        f"confirm range {lease.range_id}",
        lambda stores: stores.executions.confirm_lease(lease),
        lambda shard: shard.fence(lease),
    )
