"""Scenarios whose worker is the stock SDK's. Their histories must also replay."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WorkflowFailureError, WorkflowHistory
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from tests.scenarios.catalogue import Scenario
from tests.scenarios.stage import IDENTITY, event_name

MOMENT = timedelta(milliseconds=50)
SECOND = timedelta(seconds=1)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)


@activity.defn
async def shout(text: str) -> str:
    return text.upper()


@workflow.defn
class Echo:
    @workflow.run
    async def run(self, text: str) -> str:
        return text


@workflow.defn
class Gate:
    """Waits for a signal, so that the scenario decides the order of events."""

    def __init__(self):
        self.word = None

    @workflow.run
    async def run(self) -> str:
        await workflow.wait_condition(lambda: self.word is not None)
        if self.word == "fail":
            raise ApplicationError("told to fail", type="Told")
        if self.word == "continue":
            workflow.continue_as_new()
        return self.word

    @workflow.signal
    def open(self, word: str):
        self.word = word

    @workflow.query
    def peek(self) -> str | None:
        return self.word


def sdk_scenario(*workflows, activities=(), **worker_options):
    def define(script):
        async def play(stage):
            with ThreadPoolExecutor(1) as executor:
                shared = {
                    "workflows": [Echo, Gate, *workflows],
                    "workflow_runner": UnsandboxedWorkflowRunner(),
                    "workflow_task_executor": executor,
                    "build_id": "build",
                    "debug_mode": True,  # A busy machine is not a deadlock.
                }
                async with Worker(
                    stage.client,
                    task_queue=stage.name,
                    activities=[shout, *activities],
                    sticky_queue_schedule_to_start_timeout=MINUTE,
                    **shared | worker_options,
                ):
                    await script(stage)
                    histories = await stage.record_runs()
                await _replay(Replayer(identity=IDENTITY, **shared), histories)

        return Scenario.named_after(script, play)

    return define


async def _replay(replayer, histories):
    replayable = [
        WorkflowHistory(run.workflow_id, events)
        for run, events in histories
        if any(event_name(event) == "TaskCompleted" for event in events)
    ]
    assert replayable, "no workflow code ran"
    for history in replayable:
        await replayer.replay_workflow(history)


def start_options(stage, **options):
    return {"id": stage.name, "task_queue": stage.name, "task_timeout": MINUTE} | options


async def start(stage, definition, *args, **options):
    """Returns the SDK's handle, which follows the chain, and the first run."""
    handle = await stage.client.start_workflow(
        definition.run, args=args, **start_options(stage, **options)
    )
    return handle, stage.track(stage.run(handle.id, handle.result_run_id))


async def start_idle(stage, definition, *args, **options):
    handle, run = await start(stage, definition, *args, **options)
    await run.handled()
    return handle, run


async def failure_of(handle):
    with pytest.raises(WorkflowFailureError) as caught:
        await handle.result()
    return caught.value.cause


async def forever():
    await asyncio.Future()


@contextlib.contextmanager
def rpc_error(stage, code):
    with pytest.raises(RPCError) as caught:
        yield
    assert caught.value.status.name == code
    status = caught.value.grpc_status
    status.code, status.message = caught.value.status, caught.value.message
    stage.note("error", status)
