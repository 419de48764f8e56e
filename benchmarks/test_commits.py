"""Measures fenced commits through the store API. `BENCH_SCALE=0.1` makes a quick run."""

import asyncio
import contextlib
import gc
import itertools
import statistics
import time

import pytest

from benchmarks.bare_writes import bare_commits_per_second
from benchmarks.commit_workload import COMMITS_PER_WORKFLOW, stop_grouping, workflow_commits
from benchmarks.scale import SCALE
from tt_persist import open_stores
from tt_persist.errors import OwnershipLost
from tt_persist.testing.contract.samples import shard_contents

ROUNDS = 5
SHARDS = 16
THEFT_INTERVAL_SECONDS = 0.02


class Bench:
    """One event loop for a whole benchmark, since pytest-benchmark calls plain functions."""

    def __init__(self, url, runner):
        self.url = url
        self.backend = url.partition(":")[0]
        self.run = runner.run
        self.stack = contextlib.AsyncExitStack()

    def open(self):
        return self.run(self.stack.enter_async_context(open_stores(self.url, shard_count=SHARDS)))


@pytest.fixture
def bench(db_url):
    uvloop = pytest.importorskip("uvloop")
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        bench = Bench(db_url, runner)
        yield bench
        runner.run(bench.stack.aclose())
    gc.unfreeze()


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
def test_measure_commit_rates(benchmark, bench, report, writers):
    grouped, baseline = bench.open().executions, None
    if bench.backend != "memory":
        bench.run(stop_grouping(alone := bench.open()))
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
    line = f"{bench.backend:10} {writers:2} writers: {rate:7,.0f} commits/s"
    if baseline is not None:
        base = statistics.median(baseline_rates[-ROUNDS:])
        benchmark.extra_info["baseline_commits_per_second"] = base
        line += f", {rate / base:4.1f}x one transaction per commit ({base:,.0f}/s)"
    report(line)


@pytest.mark.parametrize("db_url", ["sqlite", "postgres"], indirect=True)
def test_measure_commits_against_a_bare_script(benchmark, bench, report):
    store, rates, bare_rates = bench.open().executions, [], []

    def prepare():
        bare_rates.append(bench.run(bare_commits_per_second(bench.url, next_plans())))
        return (next_plans(),), {}

    def next_plans():
        return bench.run(plan(store, 64, 13500))

    def measure(plans):
        rates.append(bench.run(commits_per_second(store, plans)))

    benchmark.pedantic(measure, setup=prepare, rounds=ROUNDS, warmup_rounds=1)
    rate, bare_rate = statistics.median(rates[-ROUNDS:]), statistics.median(bare_rates[-ROUNDS:])
    benchmark.extra_info.update(commits_per_second=rate, bare_commits_per_second=bare_rate)
    report(
        f"{bench.backend:10} 64 writers: {rate:7,.0f} commits/s, "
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
    """64 writers follow their shards from owner to owner. Each owner has its own connections."""

    def __init__(self, owners):
        self.owners = owners
        self.holders = {}
        self.take_seconds = []
        self.commits = self.refusals = 0

    async def take(self, shard_id, turn):
        store = self.owners[turn % len(self.owners)]
        started_at = time.perf_counter()
        self.holders[shard_id] = (store, await store.take_shard(shard_id, f"owner {turn}"))
        return time.perf_counter() - started_at

    async def run(self, seconds, *, stealing):
        for n in range(SHARDS):
            await self.take(n + 1, n)
        self.commits, started_at = 0, time.perf_counter()
        self.deadline = started_at + seconds
        writers = [self.write(n % SHARDS + 1) for n in range(64)]
        await asyncio.gather(*writers, *([self.steal()] if stealing else []))
        return self.commits / (time.perf_counter() - started_at)

    async def steal(self):
        for turn in itertools.count():
            await asyncio.sleep(THEFT_INTERVAL_SECONDS)
            seconds = await self.take(turn % SHARDS + 1, turn + turn // SHARDS + 1)
            self.take_seconds.append(seconds)
            if time.perf_counter() > self.deadline:
                return

    async def write(self, shard_id):
        resume = {}
        while time.perf_counter() < self.deadline:
            store, lease = self.holders[shard_id]
            try:
                for commit in workflow_commits(lease, **resume):
                    await store.commit(commit)
                    self.commits += 1
                resume = {}
            except OwnershipLost:
                self.refusals += 1
                run = commit.runs[0]
                resume = {"identity": run.run_id, "first_version": run.version}
            # The memory backend never yields by itself.
            await asyncio.sleep(0)


@pytest.mark.parametrize("owners", [2, 8])
def test_measure_commits_while_owners_contend(benchmark, bench, report, owners):
    if bench.backend == "memory":
        contest = Contest([bench.open().executions] * owners)
    else:
        contest = Contest([bench.open().executions for _ in range(owners)])
    calm, contended = [], []

    def prepare():
        calm.append(bench.run(contest.run(SCALE, stealing=False)))

    def measure():
        contended.append(bench.run(contest.run(SCALE, stealing=True)))

    benchmark.pedantic(measure, setup=prepare, rounds=3, warmup_rounds=1)
    rate, calm_rate = statistics.median(contended[-3:]), statistics.median(calm[-3:])
    takes_ms = sorted(seconds * 1000 for seconds in contest.take_seconds)
    p50, p99 = takes_ms[len(takes_ms) // 2], takes_ms[len(takes_ms) * 99 // 100]
    benchmark.extra_info.update(
        commits_per_second=rate, calm_commits_per_second=calm_rate, take_p50_ms=p50, take_p99_ms=p99
    )
    report(
        f"{bench.backend:10} {owners:2} owners:  {rate:7,.0f} commits/s, {rate / calm_rate:.2f}x "
        f"calm; {len(takes_ms)} take-overs, p50 {p50:.1f} ms, p99 {p99:.1f} ms; "
        f"{contest.refusals} commits fenced out"
    )
