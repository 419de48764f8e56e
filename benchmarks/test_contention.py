"""Measures the engines on Postgres while leases are stolen and hosts are killed."""

import asyncio
import contextlib
import gc
import itertools
import random
import signal
import statistics
import sys
import time
from asyncio.subprocess import PIPE

import pytest

from benchmarks.engine_load import EngineLoad
from benchmarks.scale import SCALE
from tests.cluster.wired import WiredCluster
from tests.rpc.waiting import eventually
from tests.server.processes import spawn
from tt_persist._server.cli.foreground import tune_garbage_collector
from tt_persist.backends.postgres.opening import DEFAULT_SHARD_COUNT
from tt_persist.testing.contract.samples import key_in

uvloop = pytest.importorskip("uvloop")

FEW_SHARDS = 16
WORKFLOWS_IN_FLIGHT = 64
THEFT_INTERVAL_SECONDS = 0.1
ROUNDS = max(1, round(12 * SCALE))
ROUND_SECONDS = 2
THEFTS_PER_ROUND = round(ROUND_SECONDS / THEFT_INTERVAL_SECONDS)
KILLS = max(1, round(5 * SCALE))


@pytest.fixture
def collector_as_in_a_server():
    """Otherwise a few full collections, and the rounds that they fall in, decide the figures."""
    thresholds = gc.get_threshold()
    tune_garbage_collector()
    yield
    gc.set_threshold(*thresholds)
    gc.unfreeze()


@contextlib.asynccontextmanager
async def thief_process(url):
    command = (sys.executable, "-m", "benchmarks.thief", str(THEFT_INTERVAL_SECONDS))
    thief = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    try:
        thief.stdin.write(f"{url}\n".encode())
        assert await thief.stdout.readline() == b"ready\n"
        yield thief
    finally:
        thief.stdin.close()
        await thief.wait()


async def one_round(load):
    """Return the workflows completed over one round, with its seconds of time and of CPU."""
    before, began, cpu_began = load.completed, time.perf_counter(), time.process_time()
    await asyncio.sleep(ROUND_SECONDS)
    return load.completed - before, time.perf_counter() - began, time.process_time() - cpu_began


async def seconds_until_written(load, shard_id, since):
    """Start a workflow on this shard, and return the time from `since` until it is acknowledged."""
    key = key_in(shard_id, since, load.cluster.namespace.id)
    await load.start(key.workflow_id, {"name": "unserved"})
    return time.time() - since


async def write_for_a_round(load, shard_ids):
    """Make the writes by which take-overs are timed, so that a calm round bears their cost too."""
    began = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for number, shard_id in enumerate(shard_ids):
            await asyncio.sleep(began + number * THEFT_INTERVAL_SECONDS - time.perf_counter())
            group.create_task(seconds_until_written(load, shard_id, time.time()))


async def steal_for_a_round(load, thief, victims):
    """Return, for each theft, the time until the shard acknowledges a write again."""
    thief.stdin.write(f"{' '.join(map(str, victims))}\n".encode())
    writes = []
    for _ in victims:
        shard_id, stolen_at = (await thief.stdout.readline()).split()
        write = seconds_until_written(load, int(shard_id), float(stolen_at))
        writes.append(asyncio.create_task(write))
    return await asyncio.gather(*writes)


async def contend(url, shards, shard_ids):
    """Return the sums of `one_round` when calm and when contended, and the take-overs' times."""
    calm, contended, take_over_seconds = [], [], []
    async with (
        WiredCluster(url, frontend=0, history=2, shards=shards, heartbeats=True) as cluster,
        thief_process(url) as thief,
        asyncio.TaskGroup() as group,
    ):
        load = EngineLoad(cluster)
        loops = [group.create_task(loop) for loop in load.loops(WORKFLOWS_IN_FLIGHT)]
        await asyncio.sleep(2)
        # The two take turns, so that both meet the same noise and the same size of database.
        for _ in range(ROUNDS):
            victims = list(itertools.islice(shard_ids, THEFTS_PER_ROUND))
            measured, _ = await asyncio.gather(one_round(load), write_for_a_round(load, victims))
            calm.append(measured)
            measured, seconds = await asyncio.gather(
                one_round(load), steal_for_a_round(load, thief, victims)
            )
            contended.append(measured)
            take_over_seconds += seconds
        for loop in loops:
            loop.cancel()
    sums = [list(map(sum, zip(*rounds, strict=True))) for rounds in (calm, contended)]
    return *sums, take_over_seconds


@pytest.mark.usefixtures("collector_as_in_a_server")
@pytest.mark.parametrize("shards", [DEFAULT_SHARD_COUNT, FEW_SHARDS])
@pytest.mark.parametrize("victim", ["each in turn", "always the same"])
def test_measure_throughput_while_shards_are_stolen(postgres_url, report, victim, shards):
    shard_ids = itertools.cycle(range(1, shards + 1) if victim == "each in turn" else [1])
    calm, contended, seconds = uvloop.run(contend(postgres_url, shards, shard_ids))
    calm_rate, rate = (count / elapsed for count, elapsed, _ in (calm, contended))
    calm_cpu, cpu = (cpu_seconds / count for count, _, cpu_seconds in (calm, contended))
    percentiles = statistics.quantiles(seconds, n=100, method="inclusive")
    report(
        f"engines, one of {shards:,} shards stolen every {THEFT_INTERVAL_SECONDS * 1000:.0f} ms, "
        f"{victim}: {rate:,.0f} workflows/s, {rate / calm_rate:.2f}x calm ({calm_rate:,.0f}/s), "
        f"at {cpu / calm_cpu:.2f}x its CPU ({calm_cpu * 1000:.2f} ms); {len(seconds)} take-overs, "
        f"p50 {percentiles[49] * 1000:.0f} ms, p99 {percentiles[98] * 1000:.0f} ms"
    )


async def kill_hosts(url):
    """Return, for each `kill -9`, the time until every shard acknowledges a write again."""
    options = {"frontend": 0, "history": 0, "heartbeats": True, "grpc": True}
    async with WiredCluster(url, shards=DEFAULT_SHARD_COUNT, **options) as cluster:
        load, recovery_seconds = EngineLoad(cluster), []

        async def shards_are_shared():
            roster = await cluster.stores.hosts.heartbeat((), 1)
            owners = {host.address for host in roster.hosts if host.role == "history"}
            return len(owners) == 2 and {lease.owner for lease in roster.leases} == owners

        with contextlib.ExitStack() as processes:
            command = ("serve", "--db", url, "--service", "history", "--port", 0)
            await processes.enter_context(spawn(*command)).serving()
            for _ in range(KILLS):
                victim = processes.enter_context(spawn(*command))
                await victim.serving()
                await eventually(shards_are_shared)
                # The kill comes at any point between two heartbeats.
                await asyncio.sleep(1 + random.random())
                victim.popen.send_signal(signal.SIGKILL)
                killed_at, namespace_id = time.perf_counter(), cluster.namespace.id
                keys = [key_in(n + 1, killed_at, namespace_id) for n in range(DEFAULT_SHARD_COUNT)]
                unserved = {"name": "unserved"}
                await asyncio.gather(*(load.start(key.workflow_id, unserved) for key in keys))
                recovery_seconds.append(time.perf_counter() - killed_at)
    return recovery_seconds


def test_measure_recovery_from_a_killed_host(postgres_url, report):
    seconds = uvloop.run(kill_hosts(postgres_url))
    report(
        f"engines, one of two History processes killed {len(seconds)} times: every shard writes "
        f"again after {statistics.median(seconds):.1f} s, at worst {max(seconds):.1f} s"
    )
