"""What one workflow with one activity costs, from the frontend's dispatcher to a memory store.

The counts repeat exactly, since time is virtual. A change that raises one must raise it here, where
a reviewer sees it. A change that lowers one must lower it here, so that the gain is kept.
"""

import asyncio
import functools
import gc
import sys
from pathlib import Path

import pytest

import tt_persist
from tests.cluster.nodes import ALL_ROLES, running
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands
from tt_persist._server import ids
from tt_persist.backends.memory.visibility import MemoryVisibilityStore

MAX_COMMITS = 4
MAX_PYTHON_CALLS = int(0.6 * 1815)
"""The hard limits for one process. Release 0.1.0 made 7 commits and 1,815 calls, counted so."""

# The counts are those of the Python that CI runs. Later ones inline comprehensions.
TOLERANCE = 1 if sys.version_info < (3, 12) else 150

PACKAGE = str(Path(tt_persist.__file__).parent)
WORKFLOWS = 20
QUEUE = {"name": "cost"}
STICKY_QUEUE = commands.sticky_queue("cost")
SDK_WORKER = {"identity": "1@host", "worker_instance_key": "6a0d1a6e-5d0b-4a39-9c51-0d2d0e7f3b11"}
SDK_BUILD = {"build_id": "0123456789abcdef" * 2}
"""The Python SDK always names its build, by default with a hash of its modules."""
SDK_POLL = SDK_WORKER | {"worker_version_capabilities": SDK_BUILD}


async def run_workflow(application, name):
    await application.call(
        "StartWorkflowExecution",
        workflow_id=name,
        workflow_type={"name": "OneActivity"},
        task_queue=QUEUE,
        request_id=name,
    )
    page = await application.call(
        "GetWorkflowExecutionHistory",
        execution={"workflow_id": name},
        wait_new_event=True,
        history_event_filter_type="HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT",
    )
    assert page.history.events[0].HasField("workflow_execution_completed_event_attributes")
    await asyncio.sleep(0.5)  # Its visibility record is written meanwhile.


async def decide(application):
    while task := await application.call("PollWorkflowTaskQueue", task_queue=QUEUE):
        is_first = not task.previous_started_event_id
        command = commands.activity(task_queue=QUEUE) if is_first else commands.complete()
        await application.call(
            "RespondWorkflowTaskCompleted", task_token=task.task_token, commands=[command]
        )


async def act(application):
    while task := await application.call("PollActivityTaskQueue", task_queue=QUEUE):
        await application.call("RespondActivityTaskCompleted", task_token=task.task_token)


async def decide_like_the_sdk(application, queue):
    sticky = {"worker_task_queue": STICKY_QUEUE, "schedule_to_start_timeout": {"seconds": 10}}
    while task := await application.call("PollWorkflowTaskQueue", task_queue=queue, **SDK_POLL):
        is_first = not task.previous_started_event_id
        await application.call(
            "RespondWorkflowTaskCompleted",
            task_token=task.task_token,
            commands=[commands.activity(task_queue=QUEUE) if is_first else commands.complete()],
            sticky_attributes=sticky,
            return_new_workflow_task=True,
            sdk_metadata={"sdk_name": "temporal-python"} if is_first else {},
            metering_metadata={},
            capabilities={"discard_speculative_workflow_task_with_events": True},
            worker_version_stamp=SDK_BUILD,
            **SDK_WORKER,
        )


async def act_like_the_sdk(application):
    while task := await application.call("PollActivityTaskQueue", task_queue=QUEUE, **SDK_POLL):
        await application.call(
            "RespondActivityTaskCompleted",
            task_token=task.task_token,
            identity="1@host",
            worker_version=SDK_BUILD,
        )


SDK_LOOPS = (
    functools.partial(decide_like_the_sdk, queue=QUEUE),
    functools.partial(decide_like_the_sdk, queue=STICKY_QUEUE),
    act_like_the_sdk,
)


async def python_calls_during(work):
    """Count the package's functions, and those that it calls directly, but no library's inside."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        if event == "call":
            files = frame.f_code.co_filename, frame.f_back.f_code.co_filename
            count += files[0].startswith(PACKAGE) or files[1].startswith(PACKAGE)

    ids._tails.clear()  # Earlier tests decide when the next batch of random IDs is drawn.
    gc.disable()  # It would call the finalisers of other tests' objects.
    sys.setprofile(note)
    try:
        await work
    finally:
        sys.setprofile(None)
        gc.enable()
    return count


async def cost_on(*processes, loops=(decide, act), run=run_workflow):
    """Return one run's Python calls, commits and calls between roles, with waiting polls."""
    async with running(*processes) as application:
        # There are two of each, so that one is waiting while the other replies.
        workers = [asyncio.create_task(loop(application)) for loop in loops * 2]
        await run(application, "warm-up")
        await asyncio.sleep(15)  # Matching checks its leases often while membership is new.
        application.forget_counts()

        async def run_all():
            for number in range(WORKFLOWS):
                await run(application, f"workflow-{number}")

        python_calls = await python_calls_during(run_all()) / WORKFLOWS
        between = {pair: n / WORKFLOWS for pair, n in application.transport.by_roles.items()}
        for worker in workers:
            worker.cancel()
        return python_calls, application.executions.commits / WORKFLOWS, between


@in_virtual_time
async def test_a_workflow_costs_what_is_recorded_here():
    python_calls, commits, between_roles = await cost_on(ALL_ROLES)
    assert commits <= MAX_COMMITS
    assert python_calls <= MAX_PYTHON_CALLS
    assert between_roles == {("frontend", "history"): 5, ("frontend", "matching"): 3}
    assert python_calls == pytest.approx(1073, abs=TOLERANCE)


@in_virtual_time
async def test_a_workflow_on_the_python_sdk_costs_what_is_recorded_here():
    python_calls, commits, _ = await cost_on(ALL_ROLES, loops=SDK_LOOPS)
    assert commits <= MAX_COMMITS
    assert python_calls == pytest.approx(1093, abs=TOLERANCE)


def test_the_count_repeats_exactly():
    counts = set()

    @in_virtual_time
    async def count():
        python_calls, _, _ = await cost_on(ALL_ROLES, loops=SDK_LOOPS)
        counts.add(python_calls)

    for _ in range(3):
        count()
    assert len(counts) == 1


@in_virtual_time
async def test_a_short_workflow_is_listed_once_with_its_build(monkeypatch):
    listed, write = [], MemoryVisibilityStore.write

    def note_and_write(store, records):
        listed.extend([each.name for each in record.attributes] for record in records)
        return write(store, records)

    monkeypatch.setattr(MemoryVisibilityStore, "write", note_and_write)
    await cost_on(ALL_ROLES, loops=SDK_LOOPS)
    assert listed == [["BuildIds"]] * (1 + WORKFLOWS)


@in_virtual_time
async def test_a_workflow_costs_more_when_each_role_has_a_process():
    python_calls, commits, between_roles = await cost_on(["frontend"], ["history"], ["matching"])
    assert commits == 7
    assert between_roles == {
        ("frontend", "history"): 5,
        ("frontend", "matching"): 3,
        ("history", "matching"): 3,
        ("matching", "history"): 3,
    }
    assert python_calls == pytest.approx(1521, abs=TOLERANCE)
