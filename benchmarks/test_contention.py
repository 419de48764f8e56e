"""Measures the engines on Postgres while leases are stolen and hosts are killed."""

import asyncio
import contextlib
import itertools
import random
import signal
import statistics
import time

import pytest

from benchmarks.engine_load import EngineLoad
from benchmarks.scale import SCALE
from tests.cluster.wired import WiredCluster
from tests.rpc.waiting import eventually
from tests.server.processes import spawn
from tt_persist import open_stores

uvloop = pytest.importorskip("uvloop")

SHARDS = 16
WORKFLOWS_IN_FLIGHT = 64
THEFT_INTERVAL_SECONDS = 0.1
ROUNDS = 5
ROUND_SECONDS = 5 * SCALE
KILLS = max(1, round(5 * SCALE))


async def throughput(load):
    """Return the workflows completed each second, over one round."""
    before, began = load.completed, time.perf_counter()
    await asyncio.sleep(ROUND_SECONDS)
    return (load.completed - before) / (time.perf_counter() - began)


async def steal_for_a_round(load, thief, shard_ids):
    """Return, for each theft, the time until the shard acknowledges a write again."""

    async def steal(shard_id):
        began = time.perf_counter()
        await thief.take_shard(shard_id, "thief")
        await load.seconds_to_write(shard_id)
        return time.perf_counter() - began

    began, thefts = time.perf_counter(), []
    for number in range(round(ROUND_SECONDS / THEFT_INTERVAL_SECONDS)):
        await asyncio.sleep(began + number * THEFT_INTERVAL_SECONDS - time.perf_counter())
        thefts.append(asyncio.create_task(steal(next(shard_ids))))
    return await asyncio.gather(*thefts)


async def contend(url, shard_ids):
    calm, contended, take_over_seconds = [], [], []
    async with (
        WiredCluster(url, frontend=0, history=2, shards=SHARDS, heartbeats=True) as cluster,
        open_stores(url) as thief,
        asyncio.TaskGroup() as group,
    ):
        load = EngineLoad(cluster)
        loops = [group.create_task(loop) for loop in load.loops(WORKFLOWS_IN_FLIGHT)]
        await asyncio.sleep(2)
        # The two take turns, so that both meet the same noise and the same size of database.
        for _ in range(ROUNDS):
            calm.append(await throughput(load))
            rate, seconds = await asyncio.gather(
                throughput(load), steal_for_a_round(load, thief.executions, shard_ids)
            )
            contended.append(rate)
            take_over_seconds += seconds
        for loop in loops:
            loop.cancel()
    return statistics.mean(calm), statistics.mean(contended), take_over_seconds


@pytest.mark.parametrize(
    ("victim", "shard_ids"),
    [("each shard in turn", range(1, SHARDS + 1)), ("always the same shard", [1])],
)
def test_measure_throughput_while_shards_are_stolen(postgres_url, report, victim, shard_ids):
    calm, contended, seconds = uvloop.run(contend(postgres_url, itertools.cycle(shard_ids)))
    percentiles = statistics.quantiles(seconds, n=100, method="inclusive")
    report(
        f"engines, {victim} stolen every {THEFT_INTERVAL_SECONDS * 1000:.0f} ms: "
        f"{contended:,.0f} workflows/s, {contended / calm:.2f}x calm ({calm:,.0f}/s);"
        f" {len(seconds)} take-overs, p50 {percentiles[49] * 1000:.0f} ms, "
        f"p99 {percentiles[98] * 1000:.0f} ms"
    )


async def kill_hosts(url):
    """Return, for each `kill -9`, the time until every shard acknowledges a write again."""
    options = {"frontend": 0, "history": 0, "heartbeats": True, "grpc": True}
    async with WiredCluster(url, shards=SHARDS, **options) as cluster:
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
                writes = map(load.seconds_to_write, range(1, SHARDS + 1))
                recovery_seconds.append(max(await asyncio.gather(*writes)))
    return recovery_seconds


def test_measure_recovery_from_a_killed_host(postgres_url, report):
    seconds = uvloop.run(kill_hosts(postgres_url))
    report(
        f"engines, one of two History processes killed {len(seconds)} times: every shard writes "
        f"again after {statistics.median(seconds):.1f} s, at worst {max(seconds):.1f} s"
    )
