import asyncio
import random

import pytest

from tests.history.rig import NAMESPACE_ID, SHARD, AlarmClock, delayed, failing, key, running, sleep
from tests.matching.virtual_time import in_virtual_time
from tests.rpc.waiting import eventually
from tt_persist import open_stores
from tt_persist._api.errors import Unavailable
from tt_persist._runtime.clock import SkippingClock
from tt_persist._runtime.gate import Gate
from tt_persist.errors import StoreUnavailable
from tt_persist.execution import Commit, TimerKey, TimerTask
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._retries import RetryPolicy
from tt_persist.ownership._shard_queues import timer_queue
from tt_persist.ownership._shard_queues.timer_queue import TimerProcessor, TimerQueue

HELD = 40


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    monkeypatch.setattr(timer_queue, "_MAX_HELD_TIMERS", HELD)
    monkeypatch.setattr(timer_queue, "_PAGE_TIMERS", 10)


def timers_of(rig):
    return rig.host._queues.timers


@in_virtual_time
async def test_timers_beyond_memory_fire_once_and_on_time():
    dice, due_ns = random.Random(1), {}
    async with running(cached_workflows=5) as rig:
        # Sleepers outnumber memory many times over, and some change their minds.
        for _ in range(1500):
            name, seconds = str(dice.randrange(1000)), dice.uniform(20, 500)
            due_ns[name] = AlarmClock().now_ns() + int(seconds * 1e9)
            await rig.apply(name, sleep, seconds)
            await asyncio.sleep(0.01)
            assert len(timers_of(rig)._shards[SHARD].held) <= HELD
        assert len(await rig.stored_timers()) == len(due_ns)
        await asyncio.sleep(200)
        await rig.move_to("second")
        await asyncio.sleep(400)
        assert sorted(name for name, _ in rig.woken) == sorted(due_ns)
        assert all(0 <= at_ns - due_ns[name] < 5e6 for name, at_ns in rig.woken)
        assert await rig.stored_timers() == []


@in_virtual_time
async def test_sleepers_cost_no_call_until_they_are_due():
    async with running() as rig:
        for number in range(5 * HELD):
            await rig.apply(number, sleep, 86_400)
        rig.store.calls.clear()
        await asyncio.sleep(86_000)
        assert not rig.store.calls
        await asyncio.sleep(401)
        assert len(rig.woken) == 5 * HELD


@in_virtual_time
async def test_a_timer_that_keeps_moving_leaves_nothing_behind():
    async with running() as rig:
        await rig.apply("first", sleep, 1)
        for number in range(20 * HELD):
            await rig.apply("restless", sleep, 100 + number)
        assert len(await rig.stored_timers()) == 2
        assert sum(len(each.heap) for each in timers_of(rig)._timelines) <= 2 * HELD


@pytest.mark.parametrize("fault", [delayed(before_seconds=2), delayed(after_seconds=2)])
@in_virtual_time
async def test_timers_that_change_during_a_read_are_neither_lost_nor_revived(fault):
    async with running() as rig:
        for number in range(15):
            await rig.apply(number, sleep, 10 + number)
        rig.store.faults["read_timers"] = [fault]
        await rig.move_to("second")
        for name, seconds in (("early", 5), ("late", 50), (0, 60)):
            await rig.apply(name, sleep, seconds)
        await asyncio.sleep(100)
        assert [name for name, _ in rig.woken] == ["early", *map(str, range(1, 15)), "late", "0"]
        assert await rig.stored_timers() == []


@in_virtual_time
async def test_runs_that_cannot_wake_hold_up_no_other(monkeypatch):
    monkeypatch.setattr(timer_queue, "_CONCURRENCY", 2)

    def refuse(name):
        if name != "healthy":
            raise Unavailable("away")

    async with running() as rig:
        rig.before_wake = refuse
        for name, seconds in (("a", 1), ("b", 1), ("healthy", 2)):
            await rig.apply(name, sleep, seconds)
        await asyncio.sleep(30)
        assert [name for name, _ in rig.woken] == ["healthy"]
        rig.before_wake = None
        await asyncio.sleep(30)
        assert len(rig.woken) == 3


@in_virtual_time
async def test_a_database_that_takes_no_writes_does_not_draw_every_timer_into_memory(monkeypatch):
    monkeypatch.setattr(timer_queue, "_CONCURRENCY", 4)
    monkeypatch.setattr(timer_queue, "_MAX_DISPLACED", 6)
    async with running() as rig:
        for number in range(100):
            await rig.apply(number, sleep, 1)
        idle_tasks = len(asyncio.all_tasks())
        rig.store.faults["commit"] = [failing(StoreUnavailable("the disk is full"))] * 5000
        await asyncio.sleep(200)
        assert len(asyncio.all_tasks()) - idle_tasks <= 2 * (4 + 6)
        rig.store.faults.clear()
        await asyncio.sleep(10)
        assert len(rig.woken) == 100


@in_virtual_time
async def test_any_number_of_runs_that_are_at_fault_hold_up_no_other(monkeypatch, caplog):
    monkeypatch.setattr(timer_queue, "_CONCURRENCY", 2)
    monkeypatch.setattr(timer_queue, "_MAX_DISPLACED", 3)

    def break_down(name):
        if name != "healthy":
            raise ValueError("a bug")

    async with running() as rig:
        rig.before_wake = break_down
        for name, seconds in (*((number, 1) for number in range(20)), ("healthy", 2)):
            await rig.apply(name, sleep, seconds)
        await asyncio.sleep(2.1)
        assert [name for name, _ in rig.woken] == ["healthy"]
        assert {record.workflow_id for record in caplog.records} == set(map(str, range(20)))
        rig.before_wake = None
        await asyncio.sleep(70)
        assert (len(rig.woken), await rig.stored_timers()) == (21, [])


@pytest.mark.parametrize("retention_timers", [1, 3 * HELD])
async def test_time_is_skipped_for_work_behind_retention_and_not_for_a_removed_timer(
    retention_timers,
):
    async def fire(timer):
        fired.append((timer.fire_at_ns - began_ns) // day_ns)
        await commit([], [TimerKey(*timer[:2])])

    async def add(days, *, housekeeping):
        timer = TimerTask(began_ns + days * day_ns, lease.first_id + days, key("a"), NAMESPACE_ID)
        await commit([(timer, housekeeping)], [])
        return TimerKey(*timer[:2])

    async def commit(added, removed):
        timers = [timer for timer, _ in added]
        retention = [timer.task_id for timer, housekeeping in added if housekeeping]
        change = Commit(lease.held, key("a"), timers=timers, spent_timers=removed)
        await lease.commit(change, housekeeping=retention)

    def follow(lease, change, parsed, housekeeping):
        queue.update(lease, change.timers, change.spent_timers, housekeeping)

    clock, fired, day_ns = SkippingClock(), [], 86_400 * 10**9
    began_ns = clock.now_ns()
    async with open_stores("memory://", shard_count=1) as stores:
        store = stores.executions
        lease = Lease(await store.take_shard(SHARD, "host"), store, follow, lambda *ended: None)
        queue = TimerQueue(TimerProcessor(fire), RetryPolicy(), store, clock, Gate())
        queue.open(lease)
        await commit([], [await add(1000, housekeeping=False)])
        clock.note_run("a", False, 0)
        clock.unlock()
        await asyncio.sleep(0.05)
        assert clock.now_ns() - began_ns < day_ns

        clock.lock()
        for days in range(1, retention_timers + 1):
            await add(days, housekeeping=True)
        await add(500, housekeeping=False)
        clock.unlock()
        await eventually(lambda: len(fired) > retention_timers)
        assert sorted(fired) == [*range(1, retention_timers + 1), 500]
        await queue.stop()
        clock.close()
