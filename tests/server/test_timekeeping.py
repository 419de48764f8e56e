"""Workflow time when clocks are set, hosts disagree, and servers restart."""

import asyncio
import contextlib
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.backends.raw import run_raw
from tests.rpc.waiting import eventually
from tt_persist import Server, open_stores, snapshot
from tt_persist._runtime import clock
from tt_persist.backends.maintenance import copying
from tt_persist.backends.sql import presence
from tt_persist.hosts import ClockRecord, Host
from tt_persist.ownership import _timekeeping
from tt_persist.testing import Cluster
from tt_persist.testing._environment import SkippingEnvironment

SECOND_NS = 10**9
HOUR_NS = 3600 * SECOND_NS
PATIENCE_SECONDS = 30


class WallClock:
    """Sets the wall clock as this process sees it."""

    def __init__(self, monkeypatch):
        self.error_ns = 0
        true_ns = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: true_ns() + self.error_ns)


@pytest.fixture
def wall(monkeypatch):
    return WallClock(monkeypatch)


@workflow.defn
class Nap:
    @workflow.run
    async def run(self, seconds: float) -> float:
        began = workflow.now()
        await workflow.sleep(seconds)
        return (workflow.now() - began).total_seconds()


@workflow.defn
class NapWhenTold:
    told = False

    @workflow.run
    async def run(self) -> float:
        await workflow.wait_condition(lambda: self.told)
        await workflow.sleep(0.01)
        return 0.01

    @workflow.signal
    def tell(self) -> None:
        self.told = True

    @workflow.query
    def is_told(self) -> bool:
        return self.told


@contextlib.asynccontextmanager
async def working(server):
    async with server:
        client = await Client.connect(server.address)
        runner = UnsandboxedWorkflowRunner()
        async with Worker(
            client,
            task_queue="q",
            workflows=[Nap, NapWhenTold],
            workflow_runner=runner,
            max_cached_workflows=0,
        ):
            yield client


async def start_nap(client, seconds, name="nap"):
    """Returns once the timer is stored."""
    handle = await client.start_workflow(Nap.run, seconds, id=name, task_queue="q")

    async def has_timer():
        return (await handle.describe()).history_length >= 5

    await eventually(has_timer)


async def nap_seconds(client, name="nap"):
    return await asyncio.wait_for(client.get_workflow_handle(name).result(), PATIENCE_SECONDS)


@pytest.mark.parametrize("time_skipping", [False, True])
@pytest.mark.parametrize("ending", ["stopped", "killed", "restored"])
async def test_skipped_time_outlives_the_server(sqlite_url, tmp_path, ending, time_skipping):
    copy = tmp_path / "copy.db"
    async with working(Server(sqlite_url, time_skipping=True)) as client:
        await SkippingEnvironment(client).sleep(timedelta(days=30))
        await start_nap(client, 1)
        if ending == "killed":
            for suffix in ("", "-wal"):
                shutil.copy(sqlite_url.removeprefix("sqlite:///") + suffix, f"{copy}{suffix}")
        elif ending == "restored":
            await copying.back_up(sqlite_url, copy)
    url = sqlite_url if ending == "stopped" else f"sqlite:///{copy}"
    async with working(Server(url, time_skipping=time_skipping)) as client:
        assert 1 <= await nap_seconds(client) < 3600


@pytest.mark.parametrize("time_skipping", [False, True])
async def test_timers_take_their_time_when_the_wall_clock_is_set_back(wall, time_skipping):
    async with working(Server("memory://", time_skipping=time_skipping)) as client:
        began = time.monotonic()
        await start_nap(client, 0.5, "before")
        wall.error_ns = -HOUR_NS
        await start_nap(client, 0.5, "after")
        for name in ("before", "after"):
            assert 0.5 <= await nap_seconds(client, name) < 3000
            assert time.monotonic() - began >= 0.5


async def test_a_timer_is_not_early_when_the_wall_clock_is_put_right_again(wall):
    async with working(Server("memory://")) as client:
        await start_nap(client, 0.01, "first")
        wall.error_ns = -HOUR_NS
        await start_nap(client, 600, "long")
        wall.error_ns = 0
        await start_nap(client, 0.01)
        await nap_seconds(client)
        assert (await client.get_workflow_handle("long").describe()).history_length == 5


async def test_new_timers_fire_after_a_step_too_long_to_make_up_for(wall):
    async with working(Server("memory://")) as client:
        await start_nap(client, 0.01, "first")
        await nap_seconds(client, "first")
        wall.error_ns = -365 * 24 * HOUR_NS
        await start_nap(client, 0.01)
        assert 0.01 <= await nap_seconds(client) < 3000


async def test_a_timer_fires_on_a_server_that_starts_with_its_clock_behind(sql_url, wall):
    async with working(Server(sql_url)) as client:
        await start_nap(client, 1)
    wall.error_ns = -HOUR_NS
    async with working(Server(sql_url)) as client:
        assert 1 <= await nap_seconds(client) < 3000


async def test_a_cluster_in_one_process_carries_on_skipped_time(sqlite_url):
    async with working(Server(sqlite_url, time_skipping=True)) as client:
        await SkippingEnvironment(client).sleep(timedelta(days=30))
        await start_nap(client, 1)
    async with working(Cluster(sqlite_url)) as client:
        assert 1 <= await nap_seconds(client) < 3600


async def test_a_host_whose_clock_is_ahead_fires_nothing_early(postgres_url, wall):
    async with working(Server(postgres_url, shards=1)) as client:
        await start_nap(client, 600, "long")
    wall.error_ns = HOUR_NS
    async with working(Server(postgres_url)) as client:
        await start_nap(client, 0.01)
        await nap_seconds(client)
        assert (await client.get_workflow_handle("long").describe()).history_length == 5


async def test_a_database_whose_clock_was_set_back_delays_no_timer_and_no_take_over(postgres_url):
    async with open_stores(postgres_url) as stores:
        # What a cluster leaves when the database's clock is an hour ahead.
        database_ns, _, record = await stores.clock.read()
        await stores.clock.write(record._replace(reference_ns=database_ns + HOUR_NS))
        await stores.hosts.heartbeat([Host("history", "127.0.0.1:1")], 3603)
    async with working(Server(postgres_url)) as client:
        await start_nap(client, 0.01)
        await nap_seconds(client)
        started_at = (await client.get_workflow_handle("nap").describe()).start_time
        assert started_at - datetime.now(UTC) > timedelta(minutes=50)


async def test_a_host_that_died_idle_before_a_step_back_delays_no_take_over(postgres_url):
    async with open_stores(postgres_url) as stores:
        dead = [Host("history", "127.0.0.1:1"), Host(presence.SERVER.role, "killed")]
        await stores.hosts.heartbeat(dead, 3603)
    async with working(Server(postgres_url)) as client:
        await start_nap(client, 0.01)
        await nap_seconds(client)


@pytest.fixture
def short_period(monkeypatch):
    monkeypatch.setattr(_timekeeping, "_PERIOD_SECONDS", 0.02)


async def record_in(stores):
    return (await stores.clock.read()).record


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_recorded_lead_hastens_no_timer_once_the_clock_is_put_right(
    sqlite_url, wall, short_period, restarts
):
    async def has_lead():
        async with open_stores(sqlite_url) as stores:
            return (await record_in(stores)).lead_ns

    async def is_pending(client):
        await asyncio.sleep(0.1)
        await start_nap(client, 0.01)
        await nap_seconds(client)
        return (await client.get_workflow_handle("long").describe()).history_length == 5

    async with working(Server(sqlite_url)) as client:
        await start_nap(client, 600, "long")
        wall.error_ns = -HOUR_NS
        await eventually(has_lead)
        if not restarts:
            wall.error_ns = 0
            assert await is_pending(client)
    if restarts:
        wall.error_ns = 0
        async with working(Server(sqlite_url)) as client:
            assert await is_pending(client)


async def test_the_time_is_recorded_after_commits_and_not_while_idle(sql_url, short_period):
    async with open_stores(sql_url) as stores, Server(sql_url) as server:
        await asyncio.sleep(0.2)
        assert await record_in(stores) == ClockRecord()
        client = await Client.connect(server.address)
        handle = await client.start_workflow(Nap.run, 1, id="nap", task_queue="unserved")
        started_ns = (await handle.describe()).start_time.timestamp() * 1e9

        async def covers_the_start():
            return (await record_in(stores)).reference_ns >= started_ns

        await eventually(covers_the_start)
        record = await record_in(stores)
        await asyncio.sleep(0.2)
        assert await record_in(stores) == record


async def test_a_copy_keeps_the_record(sqlite_url, postgres_url):
    record = ClockRecord(2**62, 2, 3)
    async with open_stores(sqlite_url) as stores:
        await stores.clock.write(record)
    assert (await copying.copy(sqlite_url, postgres_url)).counts["tt_clock"] == 1
    assert (await snapshot(postgres_url))["clock"] == [record._asdict()]


async def test_new_timers_fire_in_a_file_whose_skips_were_never_recorded(sqlite_url):
    """Release 0.1.0 left such files."""
    async with working(Server(sqlite_url, time_skipping=True)) as client:
        await SkippingEnvironment(client).sleep(timedelta(days=30))
        await client.start_workflow(NapWhenTold.run, id="open", task_queue="q")
        await client.get_workflow_handle("open").query(NapWhenTold.is_told)
    run_raw(sqlite_url, "DELETE FROM tt_clock")
    async with working(Server(sqlite_url)) as client:
        await client.get_workflow_handle("open").signal(NapWhenTold.tell)
        await start_nap(client, 0.01)
        assert await nap_seconds(client, "open") == 0.01 <= await nap_seconds(client)


class Machine:
    """Stands in for the `time` module."""

    def __init__(self):
        self.passed_ns, self.wall_offset_ns = 0, 1000 * HOUR_NS

    def monotonic_ns(self):
        return self.passed_ns

    def time_ns(self):
        return self.passed_ns + self.wall_offset_ns


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(clock, "time", Machine())
    return clock.time


def test_the_wall_clock_catches_up_with_an_hours_lead_in_ten_hours(machine):
    first = clock.WorkflowTime()
    first.now_ns()
    machine.wall_offset_ns -= HOUR_NS
    for lead_minutes in (54, 48, 42, 36, 30, 24, 18, 12, 6, 0, 0):
        machine.passed_ns += HOUR_NS - 5 * SECOND_NS
        reading = first.read()
        machine.passed_ns += 5 * SECOND_NS
        restarted = clock.WorkflowTime()
        restarted.carry_on(*reading)
        expected_ns = machine.time_ns() + lead_minutes * 60 * SECOND_NS
        assert first.now_ns() == restarted.now_ns() == expected_ns


def test_a_slow_answer_from_the_database_does_not_move_the_time(machine):
    workflow_time = clock.WorkflowTime()
    workflow_time.follow(HOUR_NS, asked_at_monotonic_ns=0)
    machine.passed_ns += 20 * SECOND_NS
    workflow_time.follow(HOUR_NS + 7 * SECOND_NS, asked_at_monotonic_ns=5 * SECOND_NS)
    assert workflow_time.read() == (HOUR_NS + 20 * SECOND_NS, 0)
