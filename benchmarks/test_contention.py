"""Measures the engines on Postgres while leases are stolen and hosts are killed."""

import asyncio
import contextlib
import gc
import itertools
import json
import random
import signal
import statistics
import sys
import time
from asyncio.subprocess import PIPE

import pytest

from benchmarks.engine_load import EngineLoad
from benchmarks.scale import scaled
from benchmarks.timing import timed
from tests.cluster.wired import WiredCluster
from tests.rpc.waiting import eventually
from tests.server.processes import spawn
from tt_persist._cluster import matching
from tt_persist._cluster.matching_pb2 import AddTaskRequest, QueuedTask
from tt_persist._server.cli.foreground import tune_garbage_collector
from tt_persist.backends.postgres.opening import DEFAULT_SHARD_COUNT
from tt_persist.tasks import TaskQueueKey, TaskType
from tt_persist.testing.contract.samples import key_in

FEW_SHARDS = 16
QUEUES = 16
IN_FLIGHT = 64
THEFT_INTERVAL_SECONDS = 0.1
ROUNDS = scaled(12)
WORKFLOWS_PER_ROUND = scaled(1000)
TASKS_PER_ROUND = scaled(10_000)
KILLS = scaled(5)

pytestmark = pytest.mark.benchmark(group="the engines under contention")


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
    command = (sys.executable, "-m", "benchmarks.thief")
    thief = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)
    try:
        thief.stdin.write(f"{url}\n".encode())
        assert await thief.stdout.readline() == b"ready\n"
        yield thief
    finally:
        thief.stdin.close()
        await thief.wait()


class Contest:
    """A load on two hosts of one engine, whose leases another process steals at an interval."""

    def __init__(self, cluster, thief, victims):
        self.load, self.thief, self.victims = EngineLoad(cluster), thief, victims
        self.namespace_id = cluster.namespace.id
        self.take_over_seconds = []

    async def run(self, *, stealing):
        began = time.perf_counter()
        async with asyncio.TaskGroup() as group:
            working = group.create_task(self.work())
            for number in itertools.count(1):
                victim = next(self.victims)
                # A calm round also bears the cost of the writes by which take-overs are timed.
                stolen_at = await self.steal(victim) if stealing else None
                group.create_task(self.time_a_write(victim, stolen_at))
                next_at = began + number * THEFT_INTERVAL_SECONDS
                await asyncio.wait([working], timeout=next_at - time.perf_counter())
                if working.done():
                    break
        return working.result()

    async def steal(self, victim):
        self.thief.stdin.write(f"{json.dumps(victim)}\n".encode())
        return float(await self.thief.stdout.readline())

    async def time_a_write(self, victim, stolen_at):
        await self.write(victim)
        if stolen_at is not None:
            self.take_over_seconds.append(time.time() - stolen_at)


class HistoryContest(Contest):
    """Whole workflows, which stay in flight from one round to the next."""

    @contextlib.asynccontextmanager
    async def loaded(self):
        self.loops = asyncio.gather(*self.load.loops(IN_FLIGHT))
        yield
        self.loops.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self.loops

    async def work(self):
        before = self.load.completed
        while self.load.completed < before + WORKFLOWS_PER_ROUND:
            assert not self.loops.done(), self.loops.exception()
            await asyncio.sleep(0.005)
        return self.load.completed - before

    async def write(self, shard_id):
        key = key_in(shard_id, time.time_ns(), self.namespace_id)
        await self.load.start(key.workflow_id, {"name": "unserved"})


class MatchingContest(Contest):
    """Tasks for queues that nobody polls. A task that meets a poller would need no lease."""

    async def work(self):
        queues = itertools.cycle(queue_keys(self.namespace_id))
        await timed(lambda: self.write(next(queues)), TASKS_PER_ROUND, IN_FLIGHT)
        return TASKS_PER_ROUND

    async def write(self, key):
        task = QueuedTask(workflow_id="bench", run_id=self.namespace_id, scheduled_event_id=5)
        request = AddTaskRequest(task_type=key.task_type, task=task)
        await self.load.call(matching.ADD_TASK, key.name, request)


def queue_keys(namespace_id):
    return [TaskQueueKey(namespace_id, f"queue {n}", TaskType.ACTIVITY) for n in range(QUEUES)]


def in_order(victims, order):
    return itertools.cycle(victims if order == "each in turn" else victims[:1])


@pytest.mark.usefixtures("collector_as_in_a_server")
@pytest.mark.parametrize("shards", [DEFAULT_SHARD_COUNT, FEW_SHARDS])
@pytest.mark.parametrize("order", ["each in turn", "always the same"])
def test_measure_history_while_shards_are_stolen(
    benchmark, postgres_url, bench, report, order, shards
):
    options = {"frontend": 0, "history": 2, "shards": shards, "heartbeats": True}
    cluster = bench.enter(WiredCluster(postgres_url, **options))
    thief = bench.enter(thief_process(postgres_url))
    contest = HistoryContest(cluster, thief, in_order(range(1, shards + 1), order))
    bench.enter(contest.loaded())
    figures = bench.contend(benchmark, contest, ROUNDS, "workflows")
    report(f"History, one of {shards:,} shards stolen, {order}: {figures}")


@pytest.mark.usefixtures("collector_as_in_a_server")
@pytest.mark.parametrize("order", ["each in turn", "always the same"])
def test_measure_matching_while_task_queues_are_stolen(
    benchmark, postgres_url, bench, report, order
):
    options = {"frontend": 0, "matching": 2, "shards": FEW_SHARDS, "heartbeats": True}
    cluster = bench.enter(WiredCluster(postgres_url, **options))
    thief = bench.enter(thief_process(postgres_url))
    contest = MatchingContest(cluster, thief, in_order(queue_keys(cluster.namespace.id), order))
    figures = bench.contend(benchmark, contest, ROUNDS, "tasks")
    report(f"Matching, one of {QUEUES} task queues stolen, {order}: {figures}")


def test_measure_recovery_from_a_killed_host(benchmark, postgres_url, bench, report):
    """A round lasts from `kill -9` until every shard has acknowledged a write again."""
    options = {"frontend": 0, "history": 0, "heartbeats": True, "grpc": True}
    cluster = bench.enter(WiredCluster(postgres_url, shards=DEFAULT_SHARD_COUNT, **options))
    load, seconds = EngineLoad(cluster), []

    async def shards_are_shared():
        roster = await cluster.stores.hosts.heartbeat((), 1)
        owners = {host.address for host in roster.hosts if host.role == "history"}
        return len(owners) == 2 and {lease.owner for lease in roster.leases} == owners

    async def add_host():
        command = ("serve", "--db", postgres_url, "--service", "history", "--port", 0)
        host = bench.stack.enter_context(spawn(*command))
        await host.serving()
        return host

    async def add_victim():
        victim = await add_host()
        await eventually(shards_are_shared)
        # The kill comes at any point between two heartbeats.
        await asyncio.sleep(1 + random.random())
        return victim

    async def kill(victim):
        victim.popen.send_signal(signal.SIGKILL)
        killed_at, namespace_id = time.perf_counter(), cluster.namespace.id
        keys = [key_in(n + 1, killed_at, namespace_id) for n in range(DEFAULT_SHARD_COUNT)]
        await asyncio.gather(*(load.start(key.workflow_id, {"name": "unserved"}) for key in keys))
        seconds.append(time.perf_counter() - killed_at)

    bench.run(add_host())
    benchmark.pedantic(
        lambda victim: bench.run(kill(victim)),
        setup=lambda: ((bench.run(add_victim()),), {}),
        rounds=KILLS,
    )
    report(
        f"engines, one of two History processes killed {len(seconds)} times: every shard writes "
        f"again after {statistics.median(seconds):.1f} s, at worst {max(seconds):.1f} s"
    )
