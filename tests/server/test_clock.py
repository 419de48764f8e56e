import asyncio
import subprocess
import sys
import uuid

import pytest

from tests.rpc.waiting import eventually
from tt_persist._runtime.clock import SkippingClock, SystemClock
from tt_persist._runtime.deadlines import deadline
from tt_persist._server.ids import new_id

DAY_NS = 86_400 * 10**9


class Bench:
    def __init__(self):
        self.clock = SkippingClock()
        self.began_ns = self.clock.now_ns()
        self.rung = []

    @property
    def day(self):
        return (self.clock.now_ns() - self.began_ns) // DAY_NS

    def at(self, day):
        return self.began_ns + day * DAY_NS

    def alarm(self, day, **options):
        return self.clock.call_at(
            self.at(day), lambda: self.rung.append((day, self.day)), **options
        )

    async def rest(self):
        for _ in range(500):
            await asyncio.sleep(0)


@pytest.fixture
async def bench():
    bench = Bench()
    yield bench
    bench.clock.close()


async def test_time_is_skipped_from_alarm_to_alarm_only_when_unlocked(bench):
    bench.alarm(30)
    bench.alarm(2)
    bench.alarm(99).cancel()
    await bench.rest()
    assert bench.day == 0
    bench.clock.unlock()
    await bench.rest()
    assert (bench.rung, bench.day) == ([(2, 2), (30, 30)], 30)


async def test_work_that_an_alarm_starts_holds_the_clock(bench):
    async def work():
        await asyncio.sleep(0)
        bench.clock.set_busy("task", True)

    tasks = []
    bench.clock.call_at(bench.at(1), lambda: tasks.append(asyncio.create_task(work())))
    bench.alarm(2)
    bench.clock.unlock()
    await bench.rest()
    assert bench.day == 1
    bench.clock.set_busy("task", False)
    await bench.rest()
    assert bench.day == 2


async def test_a_background_alarm_causes_no_skip_and_rings_when_passed(bench):
    bench.alarm(1, background=True)
    bench.clock.unlock()
    await bench.rest()
    assert bench.day == 0
    bench.alarm(5)
    await bench.rest()
    assert bench.rung == [(1, 2), (5, 5)]


async def test_skipping_until_a_time_stops_there_and_locks_again(bench):
    bench.alarm(3)
    bench.alarm(11)
    await bench.clock.skip_until(bench.at(10))
    await bench.rest()
    assert (bench.rung, bench.day) == ([(3, 3)], 10)


async def test_a_cancelled_skip_locks_again(bench):
    bench.clock.set_busy("task", True)
    bench.alarm(1)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(bench.clock.skip_until(bench.at(10)), 0.01)
    bench.clock.set_busy("task", False)
    await bench.rest()
    assert bench.day == 0


async def test_sleeping_leaves_the_lock_alone_and_takes_real_time(bench):
    bench.alarm(1)
    until_ns = bench.clock.now_ns() + 20_000_000
    await bench.clock.sleep_until(until_ns)
    assert until_ns <= bench.clock.now_ns() < bench.at(1)


async def test_an_unlock_too_many_is_refused_unless_the_server_has_work(bench):
    bench.clock.unlock()
    with pytest.raises(ValueError, match="not locked"):
        bench.clock.unlock()
    bench.clock.set_busy("task", True)
    bench.clock.unlock()


async def test_nothing_is_skipped_while_a_lock_is_on_its_way(bench):
    bench.clock.unlock()
    bench.clock.await_lock(1000)
    bench.alarm(1)
    await bench.rest()
    assert bench.day == 0
    bench.clock.await_lock(0.01)
    await eventually(lambda: bench.day == 1)


async def test_an_endless_chain_of_alarms_stops_before_times_overflow(bench):
    def again():
        bench.clock.call_at(bench.clock.now_ns() + 20 * 365 * DAY_NS, again)

    again()
    bench.clock.unlock()
    await bench.rest()
    assert 0 <= SkippingClock.MAX_TIME_NS - bench.clock.now_ns() < 20 * 365 * DAY_NS
    with pytest.raises(ValueError, match="2160"):
        await bench.clock.sleep_until(2**63)


@pytest.mark.parametrize("clock_type", [SystemClock, SkippingClock])
async def test_an_alarm_does_not_inherit_the_deadline_of_the_call_that_set_it(clock_type):
    clock, seen = clock_type(), []
    deadline.set(1.0)
    clock.call_at(clock.now_ns(), lambda: seen.append(deadline.get()))
    assert await eventually(lambda: seen) == [None]


def test_ids_are_canonical_version_7_uuids_in_time_order():
    ids = [new_id() for _ in range(1000)]
    assert len(set(ids)) == 1000
    assert {(uuid.UUID(each).version, str(uuid.UUID(each)) == each) for each in ids} == {(7, True)}
    assert {each[19] for each in ids} == set("89ab")
    assert [each[:13] for each in ids] == sorted(each[:13] for each in ids)


def test_a_forked_process_does_not_repeat_its_parents_ids():
    program = """
import os
from tt_persist._server.ids import new_id
new_id()
if os.fork():
    os.wait()
print(new_id()[14:])
"""
    child, parent = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert child != parent
