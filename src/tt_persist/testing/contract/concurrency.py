"""The contract suite's tests of concurrency."""

import asyncio

from tt_persist.errors import AlreadyRunning, OwnershipLost, VersionConflict
from tt_persist.execution import Commit, Queue
from tt_persist.stores import Stores
from tt_persist.testing.contract.base import StoreContract
from tt_persist.testing.contract.samples import (
    KEY,
    RUN_A,
    key_in,
    start,
    step,
    task_id,
    together,
    uuid_of,
    with_everything,
)


class ConcurrencyContract(StoreContract):
    """The tests of an execution store's writes that are in flight together."""

    async def test_one_of_many_starts_wins(self, stores: Stores) -> None:
        store = stores.executions
        lease = await store.take_shard(1, "a")
        outcomes = await together(*(store.commit(start(lease, uuid_of(n))) for n in range(8)))
        winner = uuid_of(outcomes.index(None))
        assert [e.run_id for e in outcomes if isinstance(e, AlreadyRunning)] == [winner] * 7
        assert await store.list_runs(1, None, 9) == [(KEY, winner)]

    async def test_one_of_many_updates_wins(self, stores: Stores) -> None:
        store = stores.executions
        lease = await store.take_shard(1, "a")
        await store.commit(start(lease))
        commits = [with_everything(step(lease, 2), n) for n in range(8)]
        outcomes = await together(*map(store.commit, commits))
        assert sum(isinstance(outcome, VersionConflict) for outcome in outcomes) == 7
        assert await store.read_timers(1, None, 9) == commits[outcomes.index(None)].timers

    async def test_writes_to_one_workflow_apply_in_order(self, stores: Stores) -> None:
        store = stores.executions
        lease = await store.take_shard(1, "a")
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
        store = stores.executions
        lease = await store.take_shard(1, "a")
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
