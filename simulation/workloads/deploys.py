"""Workers of three versions, between which an operator moves workflows while they run."""

import asyncio
import contextlib
from typing import Any

from simulation.client import Client, Pin
from simulation.flow import Flow
from simulation.worker import Build, Worker
from simulation.workloads.endings import expect_endings
from simulation.workloads.messages import FINISH
from tt_persist._api.errors import FailedPrecondition

_BUILD_IDS = ("1", "2", "3")
_QUEUE_TYPES = ("TASK_QUEUE_TYPE_WORKFLOW", "TASK_QUEUE_TYPE_ACTIVITY")


def upgrading(flow: Flow) -> None:
    """Works in steps, continues as new once, and then waits to be told to finish."""
    if not (flow.activity("a", failures=1) and flow.timer("t", 0.3) and flow.activity("b")):
        return
    if flow.argument:
        flow.continue_as_new(flow.argument - 1)
    elif FINISH in flow.signals:
        flow.complete()


def pinned(flow: Flow) -> None:
    upgrading(flow)


_BEHAVIORS = {"pinned": "PINNED", "upgrading": "AUTO_UPGRADE"}


async def deploys(client: Client, name: str) -> None:
    """The deployment and its task queue have the workload's name."""
    programs, is_sticky = {each.__name__: each for each in PROGRAMS}, client.random.random() < 0.5
    for build in (None, *(Build(name, build_id, _BEHAVIORS) for build_id in _BUILD_IDS)):
        worker = Worker(client, programs, sticky=is_sticky, queue=name, build=build)
        worker.start(pollers=2)
    # An activity is pinned only once its version has polled for activities.
    for queue_type in _QUEUE_TYPES:
        fields = {"task_queue": {"name": name}, "task_queue_type": queue_type}
        await client.call_until(_has_every_build, "DescribeTaskQueue", **fields)
    if client.random.random() < 0.8:
        await _set_version(client, name, "Current", build_id="1")
    workflows = [_run(client, name, f"{name}-{number}") for number in range(3)]
    await asyncio.gather(_roll(client, name), *workflows)


def _has_every_build(described: Any) -> bool:
    return {poller.deployment_options.build_id for poller in described.pollers} >= {*_BUILD_IDS}


async def _roll(client: Client, name: str) -> None:
    random = client.random
    for _ in range(random.randint(2, 5)):
        await asyncio.sleep(random.random() / 2)
        build_id = random.choice(("", *_BUILD_IDS, *_BUILD_IDS))
        if random.random() < 0.5:
            await _set_version(client, name, "Current", build_id=build_id)
        else:
            percentage = random.choice((0, 50, 100))
            await _set_version(client, name, "Ramping", build_id=build_id, percentage=percentage)


async def _set_version(client: Client, name: str, which: str, **fields: object) -> None:
    # The current version cannot ramp too.
    with contextlib.suppress(FailedPrecondition):
        await client.call(
            f"SetWorkerDeployment{which}Version",
            deployment_name=name,
            identity="operator",
            ignore_missing_task_queues=True,
            **fields,
        )


async def _run(client: Client, name: str, workflow_id: str) -> None:
    random, execution = client.random, {"workflow_id": workflow_id}
    await client.dawdle()
    program = random.choice(("pinned", "pinned", "upgrading"))
    first_run_id = await client.start(workflow_id, program, 1, task_queue={"name": name})
    await asyncio.sleep(random.random())
    # There is at most one override, since a late copy of an earlier one would replace a later.
    if (choice := random.random()) < 0.3:
        version = {"deployment_name": name, "build_id": random.choice(_BUILD_IDS)}
        pinning = {"behavior": "PINNED_OVERRIDE_BEHAVIOR_PINNED", "version": version}
        await _override(client, execution, pinned=pinning)
        version_id = f"{name}:{version['build_id']}"
        client.pins[workflow_id] = Pin(version_id, asyncio.get_running_loop().time())
    elif choice < 0.45:
        await _override(client, execution, auto_upgrade=True)
    await client.call_when_ready("QueryWorkflow", execution=execution, query={"query_type": "q"})
    await client.read(workflow_id, first_run_id, follow=True)
    await client.signal(workflow_id, FINISH)
    expect_endings(client, workflow_id, "CONTINUED_AS_NEW", "COMPLETED")


async def _override(client: Client, execution: dict[str, str], **override: object) -> None:
    await client.call(
        "UpdateWorkflowExecutionOptions",
        workflow_execution=execution,
        workflow_execution_options={"versioning_override": override},
        update_mask={"paths": ["versioning_override"]},
    )


PROGRAMS = (pinned, upgrading)
WORKLOADS = (deploys,)
