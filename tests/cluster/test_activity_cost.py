"""What one standalone activity costs, counted as `test_workflow_cost.py` counts a workflow's."""

import asyncio
import functools

import pytest

from tests.cluster.nodes import ALL_ROLES
from tests.cluster.test_workflow_cost import (
    QUEUE,
    TOLERANCE,
    WORKFLOWS,
    act_like_the_sdk,
    cost_on,
)
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands
from tt_persist.backends.memory.visibility import MemoryVisibilityStore


async def run_activity(application, name):
    started = await application.call(
        "StartActivityExecution",
        activity_id=name,
        activity_type={"name": "Job"},
        task_queue=QUEUE,
        input=commands.payloads(1),
        start_to_close_timeout=commands.MINUTE,
        request_id=name,
    )
    polled = await application.call(
        "PollActivityExecution", activity_id=name, run_id=started.run_id
    )
    assert polled.outcome.HasField("result")
    await asyncio.sleep(0.5)  # Its visibility record is written meanwhile.


activity_cost_on = functools.partial(cost_on, loops=[act_like_the_sdk], run=run_activity)


@in_virtual_time
async def test_an_activity_costs_what_is_recorded_here():
    python_calls, commits, between_roles = await activity_cost_on(ALL_ROLES)
    assert commits == 2
    assert between_roles == {("frontend", "history"): 3, ("frontend", "matching"): 1}
    assert python_calls == pytest.approx(503, abs=TOLERANCE)


@in_virtual_time
async def test_an_activity_costs_more_when_each_role_has_a_process():
    python_calls, commits, between_roles = await activity_cost_on(
        ["frontend"], ["history"], ["matching"]
    )
    assert commits == 3
    assert between_roles == {
        ("frontend", "history"): 3,
        ("frontend", "matching"): 1,
        ("history", "matching"): 1,
        ("matching", "history"): 1,
    }
    assert python_calls == pytest.approx(666, abs=TOLERANCE)


@in_virtual_time
async def test_a_short_activity_is_listed_once(monkeypatch):
    closed, write = [], MemoryVisibilityStore.write

    def note_and_write(store, records):
        closed.extend(record.close_time_ns is not None for record in records)
        return write(store, records)

    monkeypatch.setattr(MemoryVisibilityStore, "write", note_and_write)
    await activity_cost_on(ALL_ROLES)
    assert closed == [True] * (1 + WORKFLOWS)
