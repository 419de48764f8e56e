"""Measures how late timers are, beside Temporal's tuned server."""

import asyncio
import time

import pytest

from benchmarks.driver import Driver, repeating
from benchmarks.scale import scaled
from benchmarks.servers import temporal_on_sqlite, tt_persist_server
from benchmarks.tables import table
from benchmarks.timing import percentiles_ms, timed
from tests.scenarios import commands

pytestmark = pytest.mark.timeout(600)

TIMERS_PER_SECOND = 100
TIMERS = max(scaled(1000), 100)
MEASURES = ["Fired, p50", "Fired, p99", "At the worker, p50", "At the worker, p99"]


async def timer_lateness(server):
    """Return percentiles of how late timers are recorded as fired, and reach a worker."""
    driver, fired, heard = Driver(server.client), [], []
    # By then the slower server has set every timer, and is idle again.
    first_due = time.time() + 5 + TIMERS / 50
    due_times = (first_due + number / TIMERS_PER_SECOND for number in range(TIMERS))

    async def set_timer():
        wait = commands.duration(next(due_times) - time.time())
        await driver.start_with(commands.timer(after=wait))

    async def finish_next():
        task = await driver.next_workflow_task()
        now_ns = time.time_ns()
        started, ended = (e for e in task.history.events if "timer" in e.WhichOneof("attributes"))
        wait = started.timer_started_event_attributes.start_to_fire_timeout
        due_ns = started.event_time.ToNanoseconds() + wait.ToNanoseconds()
        await driver.decide(task, commands.complete())
        fired.append((ended.event_time.ToNanoseconds() - due_ns) / 1e9)
        heard.append((now_ns - due_ns) / 1e9)

    await timed(set_timer, TIMERS, 8)
    assert time.time() < first_due
    async with repeating(finish_next):
        while len(heard) < TIMERS:
            await asyncio.sleep(0.5)
    return dict(zip(MEASURES, [*percentiles_ms(fired), *percentiles_ms(heard)], strict=True))


async def test_measure_timer_lateness(tmp_path, report):
    async with temporal_on_sqlite(tmp_path / "temporal.db") as server:
        theirs = await timer_lateness(server)
    async with tt_persist_server(f"sqlite:///{tmp_path / 'tt-persist.db'}") as server:
        ours = await timer_lateness(server)
    report(table("Timer lateness, ms", {"tt-persist": [ours], "Temporal": [theirs]}, MEASURES))
