"""Histories and generated code that release 0.1.0 made. Never make these files again."""

import gzip
import json
import runpy
from contextlib import suppress
from pathlib import Path

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import WorkflowHistory
from temporalio.common import RawValue
from temporalio.exceptions import CancelledError
from temporalio.service import RPCError
from temporalio.worker import Replayer, Worker

from tests.grove.support import Probe, events, failure_of, load, reaches, running, serving, until
from tt_persist import grove

KEPT = Path(__file__).with_name("kept") / "0.1.0"
CHAINS = json.loads(gzip.decompress((KEPT / "histories.json.gz").read_bytes()))


def generated_then():
    return runpy.run_path(str(KEPT / "app_kept_worker.py.txt"))["MODULE"]


def generated_now():
    return grove.load(KEPT)._compile("app.kept")


@pytest.mark.parametrize("module", [generated_then, generated_now])
async def test_histories_replay(module):
    replayer = Replayer(workflows=list(module().workflows))
    for workflow_id, runs in CHAINS.items():
        for run in runs:
            await replayer.replay_workflow(WorkflowHistory.from_json(workflow_id, run))


@workflow.defn(name="app.kept.order.v1", sandboxed=False)
class HandOver:
    """Stands for a run's last task on a 0.1.0 worker."""

    @workflow.run
    async def run(self, checkpoint: RawValue) -> None:
        workflow.continue_as_new(checkpoint, task_queue="app.kept")


async def hand_over(client):
    started = WorkflowHistory.from_json("w", CHAINS["completed"][1]).events[0]
    (checkpoint,) = started.workflow_execution_started_event_attributes.input.payloads
    async with Worker(client, task_queue="old", workflows=[HandOver]):
        handle = await client.start_workflow(
            "app.kept.order.v1", RawValue(checkpoint), id="w", task_queue="old"
        )

        async def has_continued():
            return (await handle.describe()).task_queue != "old"

        await until(has_continued)
    await handle.signal("go", "S")
    return handle


@pytest.mark.parametrize("module", [generated_then, generated_now])
async def test_a_checkpoint_resumes(client, module):
    probe = Probe()
    handle = await hand_over(client)
    async with running(await module().worker(client)):
        assert await handle.result() == ["A", "B", "S"]
    assert probe.calls == ["S"]


async def test_a_checkpoint_resumes_after_the_run_that_wrote_it_is_gone(client):
    Probe()
    handle = await hand_over(client)
    first = WorkflowExecution(workflow_id="w", run_id=handle.first_execution_run_id)
    await client.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=first)
    )

    async def is_gone():
        with suppress(RPCError):
            return not await client.get_workflow_handle("w", run_id=first.run_id).describe()
        return True

    await until(is_gone)
    async with running(await generated_now().worker(client)):
        assert await client.get_workflow_handle("w").result() == ["A", "B", "S"]


async def test_a_checkpoint_is_compensated_if_it_is_cancelled_before_it_resumes(client):
    probe = Probe()
    handle = await hand_over(client)
    await handle.cancel()
    async with running(await generated_now().worker(client)):
        assert isinstance(await failure_of(handle), CancelledError)
    assert probe.calls == ["undo A"]


async def test_a_checkpoint_is_not_resumed_by_renamed_steps(client, tmp_path):
    probe = Probe()
    source = (KEPT / "kept.grove").read_text().replace("step b ", "step z ").replace("a, b", "a, z")
    handle = await hand_over(client)
    async with serving(client, load(tmp_path, source)):
        (failed, *_) = await until(lambda: events(handle, "workflow_task_failed"))
    assert "it has no step 'b'" in failed.workflow_task_failed_event_attributes.failure.message
    assert probe.calls == []


async def test_a_run_of_old_generated_code_survives_a_recompile(client):
    probe = Probe()
    async with running(await generated_then().worker(client)):
        handle = await grove.load(KEPT).start(client, "order", {"id": "1"})
        await reaches(handle, "word")
    await handle.signal("go", "S")
    async with running(await generated_now().worker(client)):
        assert await handle.result() == ["A", "B", "S"]
    assert sorted(probe.calls) == ["A", "B", "S"]
