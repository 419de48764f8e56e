"""A run that is open while its source is edited gives the right result, or fails its task."""

import re
from datetime import timedelta

import pytest
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.worker import WorkerDeploymentConfig

from tests.grove.support import (
    HOSTILE,
    PROBE,
    Probe,
    events,
    load,
    reaches,
    running,
    serving,
    until,
)
from tt_persist import grove

SOURCE = (
    PROBE
    + """
signal note { payload: String }
signal go {}
workflow main v1 {
  output: [String]
  step a = call act::v1 { name: "A" }
  step b = call act::v1 { name: "B" }
  step first = wait note
  step second = wait note
  step end = wait go after a, b, first, second
  return [a, b, first, second]
}
"""
)
RESULT = ["A", "B", "1", "2"]
CONTINUING = SOURCE.replace("output: [String]", "output: [String] max_history: 1")


def renamed(source, **names):
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), source)


async def opened(client, registry):
    async with serving(client, registry):
        # The SDK reports a task's failure once, and lets later attempts time out.
        handle = await client.start_workflow(
            "app.main.main.v1", id="w", task_queue="app.main", task_timeout=timedelta(seconds=2)
        )
        await handle.signal("note", "1")
        await handle.signal("note", "2")
        await reaches(handle, "end")
    await handle.signal("go")
    return handle


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        (SOURCE, lambda text: renamed(text, a="z")),
        (SOURCE, lambda text: renamed(text, a="b", b="a")),
        (SOURCE, lambda text: renamed(text, first="third")),
        (CONTINUING, lambda text: renamed(text, a="z")),
        (CONTINUING, lambda text: renamed(text, a="b", b="a")),
        (
            CONTINUING,
            lambda text: text.replace("String", "Int").replace("name: Int", "name: String"),
        ),
    ],
    ids=["rename", "swap", "rename a wait", "continued rename", "continued swap", "continued type"],
)
async def test_an_edit_fails_the_task_until_it_is_taken_back(client, tmp_path, source, edit):
    original, probe = load(tmp_path, source), Probe()
    handle = await opened(client, original)

    async def failed_or_closed():
        failed = await events(handle, "workflow_task_failed")
        return failed or (await handle.describe()).close_time

    async with serving(client, load(tmp_path, edit(source))):
        await until(failed_or_closed)
    (failed, *_) = await events(handle, "workflow_task_failed")
    message = failed.workflow_task_failed_event_attributes.failure.message
    assert "app.main.main.v1 was edited while this run was open" in message
    async with serving(client, original):
        assert await handle.result() == RESULT
    assert sorted(probe.calls) == ["A", "B"]


@pytest.mark.parametrize("source", [SOURCE, CONTINUING], ids=["one run", "continued"])
async def test_order_settings_and_optional_fields_may_change(client, tmp_path, source):
    Probe()
    handle = await opened(client, load(tmp_path, source))
    steps = re.findall(r"  step .*\n", source)
    edited = source.replace("".join(steps), "// Upside down.\n" + "".join(reversed(steps)))
    edited = edited.replace("max_attempts: 3", "max_attempts: 4").replace("a, b, f", "b, a, f", 1)
    edited = edited.replace("  python:", "  timeout: 5s python:")
    edited = edited.replace("signal go {}", "signal go { payload: { by: String? } }")
    async with serving(client, load(tmp_path, edited)):
        assert await handle.result() == RESULT


def test_fingerprints_are_a_stored_format():
    (code,) = grove.load(HOSTILE).generate().values()
    assert 'fingerprint="ff060fe03ffd76ed"' in code


async def test_a_pinned_run_keeps_its_steps_while_a_new_build_edits_them(client, tmp_path):
    Probe()

    async def start_on(build_id):
        await client.workflow_service.set_worker_deployment_current_version(
            SetWorkerDeploymentCurrentVersionRequest(
                namespace="default", deployment_name="app", build_id=build_id, allow_no_pollers=True
            )
        )
        handle = await client.start_workflow("app.main.main.v1", id=build_id, task_queue="app.main")
        await handle.signal("note", "1")
        await handle.signal("note", "2")
        await reaches(handle, "end")
        return handle

    async def worker(build_id, source):
        config = WorkerDeploymentConfig(
            version=WorkerDeploymentVersion("app", build_id),
            use_worker_versioning=True,
            default_versioning_behavior=VersioningBehavior.PINNED,
        )
        return await load(tmp_path, source).worker(client, "main", deployment_config=config)

    edited = renamed(SOURCE, a="z", A="Z")
    async with running(await worker("old", SOURCE), await worker("new", edited)):
        old, new = await start_on("old"), await start_on("new")
        for handle in (old, new):
            await handle.signal("go")
        assert (await old.result(), await new.result()) == (RESULT, ["Z", *RESULT[1:]])
