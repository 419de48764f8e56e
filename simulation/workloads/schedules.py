"""Schedules: each time starts one workflow, and the overlap policy holds."""

import itertools
from datetime import datetime
from typing import Any

from simulation.client import TASK_QUEUE, TASK_TIMEOUT, Client
from simulation.ledger import Ledger, RecordedRun
from tests.scenarios.commands import SECOND, payloads

_ACTIONS = 3
_LONG_AGO_SECONDS = 1_700_000_000
_LOSSLESS_POLICIES = ("BUFFER_ALL", "ALLOW_ALL")
_POLICIES = (*_LOSSLESS_POLICIES, "SKIP", "BUFFER_ONE", "CANCEL_OTHER", "TERMINATE_OTHER")


async def schedules(client: Client, name: str) -> None:
    policy = client.random.choice(_POLICIES)
    state = {"limited_actions": True, "remaining_actions": _ACTIONS}
    await _create(client, name, policy, {"interval": [{"interval": SECOND}]}, state)
    await _await_actions(client, name, policy, _ACTIONS)

    def check(ledger: Ledger) -> None:
        workflow_ids = sorted(run.key.workflow_id for run in _started_by(ledger, name))
        times = [datetime.fromisoformat(each.removeprefix(f"{name}/-")) for each in workflow_ids]
        steps = {(later - earlier).total_seconds() for earlier, later in itertools.pairwise(times)}
        assert steps == {1}, f"{name} has missed or repeated a time: {workflow_ids}"

    if policy in _LOSSLESS_POLICIES:
        client.final_checks.append(check)


async def backfills(client: Client, name: str) -> None:
    policy = client.random.choice(_LOSSLESS_POLICIES)
    past = {
        "start_time": {"seconds": _LONG_AGO_SECONDS},
        "end_time": {"seconds": _LONG_AGO_SECONDS + _ACTIONS - 1},
    }
    await _create(client, name, policy, {"interval": [{"interval": SECOND}]} | past, {})
    for patch in ({"backfill_request": [past]}, {"trigger_immediately": {}}):
        await client.call(
            "PatchSchedule", schedule_id=name, patch=patch, request_id=client.new_id()
        )
    await _await_actions(client, name, policy, _ACTIONS + 1)


async def _create(client: Client, name: str, policy: str, spec: object, state: object) -> None:
    workflow = {
        "workflow_id": f"{name}/",
        "workflow_type": {"name": "sleep"},
        "task_queue": {"name": TASK_QUEUE},
        "input": payloads([client.random.uniform(0.01, 1.5)]),
        "workflow_task_timeout": TASK_TIMEOUT,
    }
    schedule = {
        "spec": spec,
        "action": {"start_workflow": workflow},
        "policies": {"overlap_policy": f"SCHEDULE_OVERLAP_POLICY_{policy}"},
        "state": state,
    }
    await client.call(
        "CreateSchedule", schedule_id=name, schedule=schedule, request_id=client.new_id()
    )


async def _await_actions(client: Client, name: str, policy: str, count: int) -> None:
    def is_done(described: Any) -> bool:
        info = described.info
        return info.action_count >= count and not info.running_workflows and not info.buffer_size

    info = (await client.call_until(is_done, "DescribeSchedule", schedule_id=name)).info
    assert info.action_count == count, f"{name} counts {info.action_count} actions, not {count}"

    def check(ledger: Ledger) -> None:
        runs = _started_by(ledger, name)
        reported = {action.start_workflow_result.run_id for action in info.recent_actions}
        assert {run.run_id for run in runs} == reported, f"{name} has started other runs"
        for earlier, later in itertools.pairwise(runs if policy != "ALLOW_ALL" else ()):
            assert earlier.closed_at < later.created_at, f"two workflows of {name} overlapped"

    client.final_checks.append(check)


def _started_by(ledger: Ledger, name: str) -> list[RecordedRun]:
    return [run for run in ledger.runs.values() if run.key.workflow_id.startswith(f"{name}/")]


PROGRAMS = ()
WORKLOADS = (schedules, backfills)
