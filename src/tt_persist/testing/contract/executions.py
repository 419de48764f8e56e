"""The execution store's part of the contract suite."""

import asyncio
import random

from tt_persist.errors import AlreadyRunning, InvalidRequest, OwnershipLost, VersionConflict
from tt_persist.execution import (
    Commit,
    CurrentRun,
    EventBatch,
    Kind,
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
    shard_of,
)
from tt_persist.execution.records import MAX_KIND
from tt_persist.stores import Stores
from tt_persist.testing.contract.base import StoreContract, raises, refuses_wrong_types
from tt_persist.testing.contract.samples import (
    AWKWARD_IDS,
    EVERYTHING,
    KEY,
    RUN_A,
    RUN_B,
    RUN_C,
    first_shard,
    key_in,
    run_write,
    shard_contents,
    start,
    step,
    task_id,
    together,
    uuid_of,
    with_everything,
)
from tt_persist.testing.contract.streams import StreamRecordsContract

OTHER_KEY = key_in(1, "other")


def _malformed(lease: ShardLease) -> list[Commit]:
    good, run = start(lease), run_write(RUN_A, 1)
    task = QueueTask(Queue.TRANSFER, task_id(lease, 0), KEY, RUN_A, b"")
    timer = TimerTask(5, task_id(lease, 0), KEY, RUN_A)
    bad_runs = [
        run._replace(version=0),
        run._replace(version=1 << 63),
        run._replace(next_event_id=4),
        run._replace(state="text"),  # type: ignore[arg-type]
        run._replace(events=[]),
        run._replace(events=[EventBatch(2, 3, b"")]),
        run._replace(events=[EventBatch(1, 1, b""), EventBatch(1, 3, b"")]),
        run._replace(events=[EventBatch(1, 2, b""), EventBatch(3, 4, b"")], next_event_id=4),
        run._replace(entries=[(b"k" * 2001, b"")]),
    ]
    return [
        *(good._replace(runs=[bad]) for bad in bad_runs),
        start(lease, "not a UUID"),
        start(lease, RUN_A.upper()),
        start(lease, after="not a UUID"),
        start(lease._replace(shard_id=0)),
        start(lease._replace(shard_id=1 << 40)),
        start(lease._replace(range_id=0)),
        start(lease, key=KEY._replace(namespace_id="default")),
        start(lease, key=KEY._replace(workflow_id="x" * 2001)),
        start(lease, key=KEY._replace(workflow_id="\ud800")),
        good._replace(consumes=1.0),  # type: ignore[arg-type]
        good._replace(runs=[run, run]),
        good._replace(runs=[run, run_write(RUN_B, 1), run_write(RUN_C, 1)]),
        good._replace(delete=RunDelete(RUN_A, 1)),
        good._replace(pointer=PointerMove(RUN_B, None)),
        good._replace(tasks=[task._replace(task_id=task_id(lease, -1))]),
        good._replace(tasks=[task._replace(task_id=task_id(lease, 1 << 20))]),
        good._replace(tasks=[task, task]),
        good._replace(timers=[timer._replace(task_id=task_id(lease, -1))]),
        good._replace(timers=[timer._replace(fire_at_ns=1 << 63)]),
        good._replace(timers=[timer, timer]),
        good._replace(timers=[timer], spent_timers=[TimerKey(*timer[:2])]),
    ]


def _conflicting(lease: ShardLease) -> list[Commit]:
    return [
        step(lease, 2),
        step(lease, 4),
        start(lease),
        start(lease, RUN_A, OTHER_KEY),
        step(lease, 3)._replace(key=OTHER_KEY),
        start(lease, RUN_B, OTHER_KEY, after=RUN_A),
        Commit(lease, KEY, [run_write(RUN_B, 2)]),
        Commit(lease, KEY, [run_write(RUN_A, 4)._replace(version=3)]),
        Commit(lease, KEY, [RunWrite(RUN_A, 3, True, 3, b"")]),
        Commit(lease, KEY, [run_write(RUN_B, 1), run_write(RUN_A, 2)]),
        Commit(lease, KEY, delete=RunDelete(RUN_A, 1)),
        Commit(lease, KEY, delete=RunDelete(RUN_B, 1)),
        Commit(lease, OTHER_KEY, delete=RunDelete(RUN_A, 2)),
    ]


class ExecutionStoreContract(StreamRecordsContract):
    """The tests of what one caller of an execution store sees."""

    async def test_taking_a_shard_raises_its_range_by_one(self, stores: Stores) -> None:
        store, first = await first_shard(stores)
        await store.confirm_lease(first)
        assert first == ShardLease(1, 1, "a")
        assert await store.take_shard(1, "b\0é") == ShardLease(1, 2, "b\0é")
        assert await store.take_shard(2, "a") == ShardLease(2, 1, "a")
        assert (await raises(OwnershipLost, store.confirm_lease(first))).owner == "b\0é"
        await raises(InvalidRequest, store.take_shard(store.shard_count + 1, "a"))

    async def test_concurrent_calls_about_shards_each_get_their_own_answer(
        self, stores: Stores
    ) -> None:
        store = stores.executions
        old, other, again = await asyncio.gather(
            store.take_shard(1, "a"), store.take_shard(2, "b"), store.take_shard(1, "c")
        )
        old, new = sorted([old, again])
        assert (old[:2], new[:2], other) == ((1, 1), (1, 2), ShardLease(2, 1, "b"))
        lost, *_ = await asyncio.gather(
            raises(OwnershipLost, store.confirm_lease(old)),
            store.confirm_lease(new),
            store.confirm_lease(other),
        )
        assert lost.owner == new.owner

        commits = [with_everything(Commit(new, KEY), offset) for offset in (1, 2, 3)]
        for commit in commits:
            await store.commit(commit)
        tasks = [commit.tasks[Queue.TRANSFER] for commit in commits]
        timers = [commit.timers[0] for commit in commits]
        pages = await asyncio.gather(
            store.read_tasks(1, Queue.TRANSFER, 0, 2),
            store.read_tasks(2, Queue.TRANSFER, 0, 9),
            store.read_tasks(1, Queue.TRANSFER, tasks[0].task_id, 9, max_bytes=1),
            store.read_timers(2, None, 9),
            store.read_timers(1, None, 1),
            store.read_timers(1, TimerKey(*timers[0][:2]), 9),
        )
        assert list(pages) == [tasks[:2], [], tasks[1:2], [], timers[:1], timers[1:]]

    async def test_a_commit_stores_all_of_its_parts(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        commit = with_everything(start(lease), 7)
        await store.commit(commit)
        run = StoredRun(KEY, RUN_A, 1, True, 3, b"state 1", {b"entry": b"7"})
        assert await shard_contents(store) == {
            KEY: CurrentRun(RUN_A, True),
            RUN_A: (run, [EventBatch(1, 3, b"events 1")]),
            Queue.TRANSFER: [commit.tasks[0]],
            Queue.VISIBILITY: [commit.tasks[1]],
            "timers": commit.timers,
        }
        assert not any((await shard_contents(store, 2)).values())
        for key in (OTHER_KEY, KEY._replace(kind=Kind.SCHEDULE), KEY._replace(namespace_id="x")):
            assert await store.current_run(1, key) is None
            assert await store.load_run(1, key, RUN_A) is None
        for run_id in (RUN_B, RUN_A.upper(), "not a UUID"):
            assert await store.load_run(1, KEY, run_id) is None
            assert await store.read_history(1, run_id, 1, 9) == []

    async def test_every_write_is_fenced(self, stores: Stores) -> None:
        store = stores.executions
        old = await store.take_shard(1, "old")
        await store.commit(with_everything(start(old), 1))
        await store.take_shard(1, "new")
        before = await shard_contents(store)
        for write in (
            store.commit(with_everything(step(old, 2), 2)),
            store.commit(step(old, 9)),
            store.commit(start(old, RUN_B)),
            store.commit(start(old, RUN_B, OTHER_KEY)),
            store.commit(Commit(old, KEY)),
            store.commit(Commit(old, KEY, spent_timers=[TimerKey(1, task_id(old, 1))])),
            store.commit(Commit(old, KEY, delete=RunDelete(RUN_A, 1))),
            store.commit(step(old._replace(range_id=3), 2)),
            store.acknowledge_tasks(old, Queue.TRANSFER, EVERYTHING),
        ):
            assert (await raises(OwnershipLost, write)).owner == "new"
        assert await shard_contents(store) == before

    async def test_a_malformed_commit_is_invalid_whatever_its_lease(self, stores: Stores) -> None:
        store = stores.executions
        stale, lease = await store.take_shard(1, "a"), await store.take_shard(1, "a")
        for commit in _malformed(stale) + _malformed(lease):
            await raises(InvalidRequest, store.commit(commit))
        assert not any((await shard_contents(store)).values())

    async def test_a_conflict_leaves_nothing(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        await store.commit(with_everything(start(lease), 1))
        await store.commit(step(lease, 2))
        before = await shard_contents(store)
        reusing_ids, spent = with_everything(step(lease, 3), 1), [TimerKey(2, task_id(lease, 1))]
        for commit in (
            *(with_everything(conflict, 2) for conflict in _conflicting(lease)),
            reusing_ids._replace(tasks=[]),
            reusing_ids._replace(timers=[]),
        ):
            await raises(VersionConflict, store.commit(commit._replace(spent_timers=spent)))
        assert await shard_contents(store) == before
        assert await store.read_history(1, RUN_B, 1, EVERYTHING) == []

    async def test_the_pointer_leaves_only_a_closed_run(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        await store.commit(start(lease))
        moving = start(lease, RUN_B, after=RUN_A)
        still_open = moving._replace(runs=[run_write(RUN_A, 2), *moving.runs])
        for commit in (start(lease, RUN_B), moving, still_open):
            assert (await raises(AlreadyRunning, store.commit(commit))).run_id == RUN_A

        closing = run_write(RUN_A, 2, is_open=False)
        await store.commit(moving._replace(runs=[closing, *moving.runs]))
        await store.commit(step(lease, 3, is_open=False))
        assert await store.current_run(1, KEY) == CurrentRun(RUN_B, True)

        await store.commit(Commit(lease, KEY, [run_write(RUN_B, 2, is_open=False)]))
        assert await store.current_run(1, KEY) == CurrentRun(RUN_B, False)
        for expected in (None, RUN_A):
            await raises(VersionConflict, store.commit(start(lease, RUN_C, after=expected)))
        await store.commit(start(lease, RUN_C, after=RUN_B))
        assert await store.current_run(1, KEY) == CurrentRun(RUN_C, True)

    async def test_a_delete_removes_the_run_and_its_own_pointer(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        await store.commit(with_everything(start(lease), 1))
        await store.commit(start(lease, RUN_B, after=RUN_A)._replace(delete=RunDelete(RUN_A, 1)))
        assert await store.read_history(1, RUN_A, 1, 9) == []
        await store.commit(Commit(lease, KEY, [run_write(RUN_A, 1, is_open=False)]))
        reborn = await store.load_run(1, KEY, RUN_A)
        assert reborn is not None and reborn.entries == {}

        await store.commit(with_everything(Commit(lease, KEY, delete=RunDelete(RUN_A, 1)), 2))
        assert await store.current_run(1, KEY) == CurrentRun(RUN_B, True)
        assert len(await store.read_tasks(1, Queue.VISIBILITY, 0, 9)) == 2
        await store.commit(Commit(lease, KEY, delete=RunDelete(RUN_B, 1)))
        assert await store.current_run(1, KEY) is None
        assert await store.list_runs(1, None, 9) == []

    async def test_entries_change_one_by_one(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        changes: list[list[tuple[bytes, bytes | None]]] = [
            [(b"z", b"1"), (b"", b""), (b"gone", b"1"), (b"never", None), (b"\0", b"1")],
            [(b"gone", b"2"), (b"gone", None), (b"z", None), (b"z", b"2"), (b"a", b"2")],
        ]
        for version, entries in enumerate(changes, 1):
            run = RunWrite(RUN_A, version, True, 1, b"", entries=entries)
            await store.commit(Commit(lease, KEY, [run]))
        stored = await store.load_run(1, KEY, RUN_A)
        assert stored is not None
        assert [*stored.entries.items()] == [(b"", b""), (b"\0", b"1"), (b"a", b"2"), (b"z", b"2")]

    async def test_history_is_read_in_whole_batches(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        batches = [EventBatch(1, 3, b""), EventBatch(3, 4, b"\0"), EventBatch(4, 7, b"c")]
        await store.commit(Commit(lease, KEY, [RunWrite(RUN_A, 1, True, 7, b"", batches)]))
        bounds = (-(1 << 70), *range(9), 1 << 70)
        for first in bounds:
            for end in bounds:
                overlapping = [b for b in batches if max(first, b[0]) < min(end, b[1])]
                assert await store.read_history(1, RUN_A, first, end) == overlapping

    async def test_reads_of_history_and_tasks_stop_at_a_size(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        data = b"ten bytes."
        batches = [EventBatch(n, n + 1, data) for n in range(1, 7)]
        tasks = [QueueTask(Queue.TRANSFER, task_id(lease, n), KEY, RUN_A, data) for n in range(4)]
        run = RunWrite(RUN_A, 1, True, 7, b"", batches)
        await store.commit(Commit(lease, KEY, [run], tasks=tasks))
        for max_bytes, count in ((0, 1), (10, 1), (11, 2), (30, 3), (1 << 70, 4)):
            assert await store.read_history(1, RUN_A, 2, 6, max_bytes) == batches[1:5][:count]
            from_the_end = await store.read_history(1, RUN_A, 2, 6, max_bytes, True)
            assert from_the_end == batches[1:5][-count:]
            assert await store.read_tasks(1, Queue.TRANSFER, 0, 9, max_bytes) == tasks[:count]

    async def test_a_commit_may_hold_a_whole_long_history(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        batches = [EventBatch(n, n + 1, b"%d" % n) for n in range(1, 7000)]
        batches.append(EventBatch(7000, 7001, random.Random(1).randbytes(5 << 20)))
        await store.commit(Commit(lease, KEY, [RunWrite(RUN_A, 1, True, 7001, b"", batches)]))
        assert await store.read_history(1, RUN_A, 1, 7001) == batches

    async def test_tasks_are_read_and_acknowledged_in_order(self, stores: Stores) -> None:
        store = stores.executions
        lease, neighbour = await store.take_shard(1, "a"), await store.take_shard(2, "a")
        for offset in (3, 0, (1 << 20) - 1, 1):
            await store.commit(with_everything(Commit(lease, KEY), offset))
        await store.commit(with_everything(Commit(neighbour, key_in(2, "next door")), 0))
        ids = [task_id(lease, offset) for offset in (0, 1, 3, (1 << 20) - 1)]

        async def read(queue: Queue, after: int, limit: int) -> list[int]:
            return [task.task_id for task in await store.read_tasks(1, queue, after, limit)]

        assert await read(Queue.TRANSFER, ids[0], 2) == ids[1:3]
        assert await read(Queue.TRANSFER, 0, 0) == []
        await store.acknowledge_tasks(await store.take_shard(1, "b"), Queue.TRANSFER, ids[1])
        assert await read(Queue.TRANSFER, 0, 9) == ids[2:]
        assert await read(Queue.VISIBILITY, 0, 9) == ids
        assert len(await store.read_tasks(2, Queue.TRANSFER, 0, 9)) == 1

    async def test_timers_keep_their_nanoseconds_and_order(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        now_ns = 1_800_000_000_123_456_789
        keys = [(-1, 4), (now_ns, 2), (now_ns, 3), (now_ns + 1, 1), ((1 << 63) - 1, 0)]
        timers = [TimerTask(at, task_id(lease, n), OTHER_KEY, RUN_B) for at, n in keys]
        await store.commit(Commit(lease, KEY, timers=timers[::-1]))
        assert await store.read_timers(1, None, 9) == timers
        assert await store.read_timers(1, TimerKey(*timers[1][:2]), 2) == timers[2:4]
        spent = [TimerKey(*timers[2][:2]), TimerKey(0, 0)]
        await store.commit(Commit(await store.take_shard(1, "b"), KEY, spent_timers=spent))
        assert await store.read_timers(1, None, 9) == timers[:2] + timers[3:]

    async def test_any_workflow_id_is_its_own(self, stores: Stores) -> None:
        store = stores.executions
        keys = [KEY._replace(workflow_id=text) for text in AWKWARD_IDS]
        homes = [shard_of(key.namespace_id, key.workflow_id, store.shard_count) for key in keys]
        for n, (key, home) in enumerate(zip(keys, homes, strict=True)):
            await store.commit(start(await store.take_shard(home, "a"), uuid_of(n), key))
        for n, (key, home) in enumerate(zip(keys, homes, strict=True)):
            assert await store.current_run(home, key) == CurrentRun(uuid_of(n), True)
            assert (key, uuid_of(n)) in await store.list_pointers(home, None, 99)

    async def test_a_workflow_id_is_written_only_in_its_own_shard(self, stores: Stores) -> None:
        store = stores.executions
        await store.commit(start(await store.take_shard(1, "a")))
        other, its_own = await store.take_shard(2, "a"), key_in(2, "next door")
        traces = with_everything(Commit(other, KEY), 1)
        for commit in (
            start(other, RUN_B),
            traces,
            Commit(other, its_own, tasks=traces.tasks),
            Commit(other, its_own, timers=traces.timers),
            Commit(other, KEY, streams=[StreamWrite(RUN_B, RecordBatch(0, 1, b""))]),
            Commit(other, KEY, consumes=1),
        ):
            await raises(InvalidRequest, store.commit(commit))
        assert not any((await shard_contents(store, 2)).values())

    async def test_runs_and_pointers_are_listed_in_order(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        keys = [key_in(1, text) for text in AWKWARD_IDS]
        keys += [KEY._replace(kind=kind) for kind in (*Kind, 100, MAX_KIND)]
        runs = [(key, uuid_of(n << 123)) for n, key in enumerate(keys)]
        for n, (key, run_id) in reversed(list(enumerate(runs))):
            await store.commit(with_everything(start(lease, run_id, key), n))
        assert await store.list_runs(1, None, 99) == runs
        assert await store.list_runs(1, runs[2][1], 3) == runs[3:6]
        pointers = sorted(runs, key=lambda run: (run[0].kind, run[0].workflow_id))
        assert await store.list_pointers(1, None, 99) == pointers
        assert await store.list_pointers(1, pointers[5][0], 9) == pointers[6:15]
        assert [timer.key for timer in await store.read_timers(1, None, 99)] == keys
        assert [task.key for task in await store.read_tasks(1, Queue.TRANSFER, 0, 99)] == keys
        for key, run_id in runs:
            assert await store.current_run(1, key) == CurrentRun(run_id, True)
            assert await store.load_run(1, key, run_id) is not None

    async def test_execution_methods_refuse_values_of_the_wrong_type(self, stores: Stores) -> None:
        store = stores.executions
        await refuses_wrong_types(store.take_shard, 1, "a")
        lease = await store.take_shard(1, "a")
        assert lease.range_id == 2
        await store.commit(start(lease, RUN_B))
        commit = with_everything(start(lease, after=RUN_B), 1)._replace(
            spent_timers=[TimerKey(0, 0)],
            delete=RunDelete(RUN_B, 1),
            streams=[StreamWrite(RUN_C, RecordBatch(0, 1, b"record"))],
        )
        await refuses_wrong_types(store.commit, commit)
        await refuses_wrong_types(store.confirm_lease, lease)
        await refuses_wrong_types(store.current_run, 1, KEY)
        await refuses_wrong_types(store.load_run, 1, KEY, RUN_A)
        await refuses_wrong_types(store.list_runs, 1, RUN_A, 9)
        await refuses_wrong_types(store.list_pointers, 1, KEY, 9)
        await refuses_wrong_types(store.read_history, 1, RUN_A, 1, 3, 99, False)
        await refuses_wrong_types(store.read_history, 1, RUN_A, 3, 3, 99, True)
        await refuses_wrong_types(store.read_stream, 1, RUN_C, 0, 1, 99)
        await refuses_wrong_types(store.read_stream, 1, RUN_C, 1, 1, 99)
        await refuses_wrong_types(store.read_tasks, 1, Queue.TRANSFER, 0, 9, 99)
        await refuses_wrong_types(store.read_timers, 1, TimerKey(0, 0), 9)
        await refuses_wrong_types(store.acknowledge_tasks, lease, Queue.TRANSFER, 1)


class ConcurrencyContract(StoreContract):
    """The tests of an execution store's writes that are in flight together."""

    async def test_one_of_many_starts_wins(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        outcomes = await together(*(store.commit(start(lease, uuid_of(n))) for n in range(8)))
        winner = uuid_of(outcomes.index(None))
        assert [e.run_id for e in outcomes if isinstance(e, AlreadyRunning)] == [winner] * 7
        assert await store.list_runs(1, None, 9) == [(KEY, winner)]

    async def test_one_of_many_updates_wins(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        await store.commit(start(lease))
        commits = [with_everything(step(lease, 2), n) for n in range(8)]
        outcomes = await together(*map(store.commit, commits))
        assert sum(isinstance(outcome, VersionConflict) for outcome in outcomes) == 7
        assert await store.read_timers(1, None, 9) == commits[outcomes.index(None)].timers

    async def test_writes_to_one_workflow_apply_in_order(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        commits = [start(lease), *(step(lease, version) for version in range(2, 9))]
        assert await together(*map(store.commit, commits)) == [None] * 8
        assert len(await store.read_history(1, RUN_A, 1, 99)) == 8

    async def test_a_refused_commit_fails_no_neighbour(self, stores: Stores) -> None:
        store = stores.executions
        stale, lease = await store.take_shard(1, "a"), await store.take_shard(1, "a")
        await store.commit(with_everything(start(lease, uuid_of(100)), 100))

        def fresh(n: int, offset: int | None = None) -> Commit:
            commit = start(lease, uuid_of(n), key_in(1, n))
            return with_everything(commit, n if offset is None else offset)

        commits = [fresh(n) for n in range(12)]
        commits[1] = with_everything(commits[1]._replace(lease=stale), 1)
        commits[3] = commits[3]._replace(key=KEY)
        commits[5] = commits[5]._replace(runs=step(lease, 2).runs, pointer=None)
        commits[7] = fresh(7, offset=100)
        commits[9] = fresh(8, offset=9)._replace(key=commits[9].key)
        outcomes = await together(*map(store.commit, commits))
        refusals = {1: OwnershipLost, 3: AlreadyRunning}
        refusals |= dict.fromkeys((5, 7, 9), VersionConflict)
        for n, outcome in enumerate(outcomes):
            assert isinstance(outcome, refusals.get(n, type(None)))
        kept = [n for n in (*range(12), 100) if n not in refusals]
        assert [run_id for _, run_id in await store.list_runs(1, None, 99)] == [*map(uuid_of, kept)]
        tasks = await store.read_tasks(1, Queue.TRANSFER, 0, 99)
        assert [task.task_id for task in tasks] == [task_id(lease, n) for n in kept]

    async def test_a_cancelled_caller_disturbs_no_other(self, stores: Stores) -> None:
        store, lease = await first_shard(stores)
        commits = [start(lease, uuid_of(n), key_in(1, n)) for n in range(20)]
        callers = [asyncio.create_task(store.commit(commit)) for commit in commits]
        for caller in callers[::2]:
            await asyncio.sleep(0)
            caller.cancel()
        await asyncio.gather(*callers[1::2])
        await store.take_shard(1, "b")
        for n, commit in enumerate(commits):
            parts = (
                await store.current_run(1, commit.key),
                await store.load_run(1, commit.key, uuid_of(n)),
                await store.read_history(1, uuid_of(n), 1, 9),
            )
            assert all(parts) or (n % 2 == 0 and not any(parts))

    async def test_concurrent_takers_get_distinct_ranges(self, stores: Stores) -> None:
        leases = await together(*(stores.executions.take_shard(1, str(n)) for n in range(8)))
        assert sorted(lease.range_id for lease in leases) == list(range(1, 9))
