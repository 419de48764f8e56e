"""What one workflow with one activity costs, from the frontend's dispatcher to a memory store.

The counts repeat exactly, since time is virtual. A change that raises one must raise it here, where
a reviewer sees it. A change that lowers one must lower it here, so that the gain is kept.
"""

import asyncio
import dataclasses
import gc
import sys
from collections import Counter
from pathlib import Path

import pytest

import tt_persist
from tests.cluster.wired import WiredCluster
from tests.history.rig import AlarmClock
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands
from tt_persist._cluster.transport import Transport

PYTHON_CALLS = 2380
COMMITS = 7
CALLS_BETWEEN_HOSTS = {
    ("frontend", "history"): 5,
    ("frontend", "matching"): 3,
    ("history", "matching"): 3,
    ("matching", "history"): 3,
}

# The count is that of the Python that CI runs. Later ones inline comprehensions.
TOLERANCE = 1 if sys.version_info < (3, 12) else PYTHON_CALLS // 10

PACKAGE = str(Path(tt_persist.__file__).parent)
WORKFLOWS = 20
QUEUE = {"name": "cost"}


class CountingTransport(Transport):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def send(self, source, address, *call):
        self.calls[source.partition("-")[0], address.partition("-")[0]] += 1
        return super().send(source, address, *call)


class CountingStore:
    """An execution store that counts the calls of each of its methods."""

    def __init__(self, store, calls):
        self._store, self._calls, self.shard_count = store, calls, store.shard_count

    def __getattr__(self, name):
        self._calls[name] += 1
        return getattr(self._store, name)


class Application:
    """A client and a worker, whose polls are always waiting."""

    def __init__(self, dispatcher):
        self._dispatcher = dispatcher
        self._rpcs = {rpc.name: rpc for rpc in dispatcher.rpcs.values()}

    def invocation_metadata(self):
        return ()

    def time_remaining(self):
        return 70.0

    def call(self, name, **fields):
        rpc = self._rpcs[name]
        return self._dispatcher.call(rpc, rpc.request_type(namespace="default", **fields), self)

    async def run_workflow(self, name):
        await self.call(
            "StartWorkflowExecution",
            workflow_id=name,
            workflow_type={"name": "OneActivity"},
            task_queue=QUEUE,
            request_id=name,
        )
        page = await self.call(
            "GetWorkflowExecutionHistory",
            execution={"workflow_id": name},
            wait_new_event=True,
            history_event_filter_type="HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT",
        )
        assert page.history.events[0].HasField("workflow_execution_completed_event_attributes")
        await asyncio.sleep(0.5)  # Its visibility record is written meanwhile.

    async def decide(self):
        while task := await self.call("PollWorkflowTaskQueue", task_queue=QUEUE):
            is_first = not task.previous_started_event_id
            command = commands.activity(task_queue=QUEUE) if is_first else commands.complete()
            await self.call(
                "RespondWorkflowTaskCompleted", task_token=task.task_token, commands=[command]
            )

    async def act(self):
        while task := await self.call("PollActivityTaskQueue", task_queue=QUEUE):
            await self.call("RespondActivityTaskCompleted", task_token=task.task_token)


async def python_calls_during(work):
    """Count the package's functions, and those that it calls directly, but no library's inside."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        if event == "call":
            files = frame.f_code.co_filename, frame.f_back.f_code.co_filename
            count += files[0].startswith(PACKAGE) or files[1].startswith(PACKAGE)

    gc.disable()  # It would call the finalisers of other tests' objects.
    sys.setprofile(note)
    try:
        await work
    finally:
        sys.setprofile(None)
        gc.enable()
    return count


@in_virtual_time
async def test_a_workflow_costs_what_is_recorded_here():
    transport, store_calls = CountingTransport(), Counter()

    def count_store(role, stores):
        return dataclasses.replace(stores, executions=CountingStore(stores.executions, store_calls))

    async with WiredCluster(
        shards=1, transport=transport, wrap_stores=count_store, clock=AlarmClock()
    ) as cluster:
        (frontend,) = cluster._running[cluster.hosts("frontend")[0]].node.frontends.values()
        application = Application(frontend.dispatcher)
        workers = [asyncio.create_task(loop()) for loop in (application.decide, application.act)]
        await application.run_workflow("warm-up")
        transport.calls.clear()
        store_calls.clear()

        async def run_all():
            for number in range(WORKFLOWS):
                await application.run_workflow(f"workflow-{number}")

        python_calls = await python_calls_during(run_all()) / WORKFLOWS
        between_hosts = {pair: count / WORKFLOWS for pair, count in transport.calls.items()}
        per_workflow = {name: count / WORKFLOWS for name, count in store_calls.items()}
        for worker in workers:
            worker.cancel()

    assert per_workflow["commit"] == COMMITS
    assert between_hosts == CALLS_BETWEEN_HOSTS
    assert python_calls == pytest.approx(PYTHON_CALLS, abs=TOLERANCE)
