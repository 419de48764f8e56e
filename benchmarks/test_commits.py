"""Measures fenced writes through the store API. `BENCH_SCALE=0.1` makes a quick run."""

import asyncio
import gc
import itertools
import statistics
import time

import pytest

from benchmarks.bare_writes import bare_commits_per_second
from benchmarks.commit_workload import (
    COMMITS_PER_WORKFLOW,
    NAMESPACE_ID,
    stop_grouping,
    workflow_commits,
)
from benchmarks.scale import SCALE, scaled
from tt_persist import open_stores
from tt_persist.errors import OwnershipLost
from tt_persist.execution import TASK_ID_RANGE_BITS
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskType
from tt_persist.testing.contract.samples import shard_contents, task_id

ROUNDS = 5
SHARDS = 16
WRITERS = 64
CONTENDED_WRITES = 13_500
THEFT_INTERVAL_SECONDS = 0.02


def backend_of(url):
    return url.partition(":")[0]


def opened(bench, url):
    return bench.enter(open_stores(url, shard_count=SHARDS))


async def plan(store, writers, commits):
    """Return each writer's commits, which are made before the clock starts."""
    leases = [await store.take_shard(n + 1, "bench") for n in range(SHARDS)]
    workflows = max(1, round(commits * SCALE / COMMITS_PER_WORKFLOW / writers))
    plans = [
        [commit for _ in range(workflows) for commit in workflow_commits(leases[n % SHARDS])]
        for n in range(writers)
    ]
    gc.freeze()  # Else the collector would walk all of them while the clock runs.
    return plans


async def commits_per_second(store, plans):
    async def writer(commits):
        for commit in commits:
            await store.commit(commit)

    started_at = time.perf_counter()
    await asyncio.gather(*map(writer, plans))
    return sum(map(len, plans)) / (time.perf_counter() - started_at)


@pytest.mark.parametrize("writers", [1, 64])
def test_measure_commit_rates(benchmark, db_url, bench, report, writers):
    grouped, baseline = opened(bench, db_url).executions, None
    if backend_of(db_url) != "memory":
        bench.run(stop_grouping(alone := opened(bench, db_url)))
        baseline = alone.executions
    rates, baseline_rates = [], []

    # The two take turns, so that both meet the same noise and the same size of database.
    def prepare():
        if baseline is not None:
            plans = bench.run(plan(baseline, writers, 1000 if writers == 1 else 2700))
            baseline_rates.append(bench.run(commits_per_second(baseline, plans)))
        return (bench.run(plan(grouped, writers, 1000 if writers == 1 else 13500)),), {}

    def measure(plans):
        rates.append(bench.run(commits_per_second(grouped, plans)))

    benchmark.pedantic(measure, setup=prepare, rounds=ROUNDS, warmup_rounds=1)
    rate = benchmark.extra_info["commits_per_second"] = statistics.median(rates[-ROUNDS:])
    line = f"{backend_of(db_url):10} {writers:2} writers: {rate:7,.0f} commits/s"
    if baseline is not None:
        base = statistics.median(baseline_rates[-ROUNDS:])
        benchmark.extra_info["baseline_commits_per_second"] = base
        line += f", {rate / base:4.1f}x one transaction per commit ({base:,.0f}/s)"
    report(line)


@pytest.mark.parametrize("db_url", ["sqlite", "postgres"], indirect=True)
def test_measure_commits_against_a_bare_script(benchmark, db_url, bench, report):
    store, rates, bare_rates = opened(bench, db_url).executions, [], []

    def prepare():
        bare_rates.append(bench.run(bare_commits_per_second(db_url, next_plans())))
        return (next_plans(),), {}

    def next_plans():
        return bench.run(plan(store, 64, 13500))

    def measure(plans):
        rates.append(bench.run(commits_per_second(store, plans)))

    benchmark.pedantic(measure, setup=prepare, rounds=ROUNDS, warmup_rounds=1)
    rate, bare_rate = statistics.median(rates[-ROUNDS:]), statistics.median(bare_rates[-ROUNDS:])
    benchmark.extra_info.update(commits_per_second=rate, bare_commits_per_second=bare_rate)
    report(
        f"{backend_of(db_url):10} 64 writers: {rate:7,.0f} commits/s, "
        f"{rate / bare_rate:.0%} of a bare script ({bare_rate:,.0f}/s)"
    )


async def test_the_bare_script_stores_what_the_commits_do(sql_url):
    async with (
        open_stores(sql_url, shard_count=SHARDS) as bare,
        open_stores("memory://", shard_count=SHARDS) as model,
    ):
        leases = [await model.executions.take_shard(n + 1, "bench") for n in range(SHARDS)]
        # The second workflow is left with a timer.
        plans = [workflow_commits(lease) + workflow_commits(lease)[:2] for lease in leases]
        await bare_commits_per_second(sql_url, plans)
        await commits_per_second(model.executions, plans)
        for shard_id in range(1, SHARDS + 1):
            stored = await shard_contents(bare.executions, shard_id)
            assert stored == await shard_contents(model.executions, shard_id)


class Contest:
    """64 writers follow 16 leases from owner to owner. Each owner has its own connections."""

    def __init__(self, owners):
        self.owners = owners
        self.holders = {}
        self.take_over_seconds = []
        self.refusals = 0

    async def run(self, *, stealing):
        for n in range(SHARDS):
            await self.hand_over(n, n)
        writers = asyncio.gather(*(self.write(n % SHARDS) for n in range(WRITERS)))
        if stealing:
            await self.steal(until=writers)
        return sum(await writers)

    async def hand_over(self, n, turn):
        stores = self.owners[turn % len(self.owners)]
        self.holders[n] = (stores, await self.take(stores, n, f"owner {turn}"))

    async def steal(self, until):
        for turn in itertools.count():
            started_at = time.perf_counter()
            await self.hand_over(turn % SHARDS, turn + turn // SHARDS + 1)
            self.take_over_seconds.append(time.perf_counter() - started_at)
            await asyncio.wait([until], timeout=THEFT_INTERVAL_SECONDS)
            if until.done():
                return


class ShardContest(Contest):
    unit = "commits"

    def take(self, stores, n, owner):
        return stores.executions.take_shard(n + 1, owner)

    async def write(self, n):
        workflows, resume = scaled(CONTENDED_WRITES / WRITERS / COMMITS_PER_WORKFLOW), {}
        for _ in range(workflows):
            while resume := await self.commit_until_fenced(n, resume):
                self.refusals += 1
        return workflows * COMMITS_PER_WORKFLOW

    async def commit_until_fenced(self, n, resume):
        """Commit the rest of a workflow, and return where to resume if the lease is lost."""
        # The memory backend never yields by itself.
        await asyncio.sleep(0)
        stores, lease = self.holders[n]
        for commit in workflow_commits(lease, **resume):
            try:
                await stores.executions.commit(commit)
            except OwnershipLost:
                return {"identity": commit.runs[0].run_id, "first_version": commit.runs[0].version}
        return {}


class QueueContest(Contest):
    """Each writer appends a task and acknowledges it, as a backlog that keeps up does."""

    unit = "tasks"
    numbers = itertools.count()

    async def take(self, stores, n, owner):
        key = TaskQueueKey(NAMESPACE_ID, f"queue {n}", TaskType.ACTIVITY)
        return (await stores.tasks.take_queue(key, owner)).lease

    async def write(self, n):
        wanted, done = scaled(CONTENDED_WRITES / WRITERS / 2), 0
        while done < wanted:
            await asyncio.sleep(0)
            stores, lease = self.holders[n]
            number = task_id(lease, next(self.numbers) % (1 << TASK_ID_RANGE_BITS))
            try:
                await stores.tasks.append(lease, [BacklogTask(3, number, bytes(100))])
                await stores.tasks.acknowledge(lease, 3, number, after_task_id=number - 1)
                done += 1
            except OwnershipLost:
                self.refusals += 1
        return done


@pytest.mark.benchmark(group="the stores under contention")
@pytest.mark.parametrize("owners", [2, 8])
@pytest.mark.parametrize("contest_type", [ShardContest, QueueContest], ids=["shards", "queues"])
def test_measure_writes_while_owners_contend(
    benchmark, db_url, bench, report, contest_type, owners
):
    if backend_of(db_url) == "memory":
        contest = contest_type([opened(bench, db_url)] * owners)
    else:
        contest = contest_type([opened(bench, db_url) for _ in range(owners)])
    figures = bench.contend(benchmark, contest, rounds=3, unit=contest.unit)
    report(f"{backend_of(db_url):10} {owners:2} owners:  {figures}; {contest.refusals} fenced out")
