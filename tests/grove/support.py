"""Workers, histories, and an activity that tests can watch and hold."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from temporalio import activity
from temporalio.api.enums.v1 import EventType
from temporalio.client import WorkflowFailureError
from temporalio.exceptions import ApplicationError

from tt_persist import grove

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "grove" / "acme"
HOSTILE = Path(__file__).with_name("hostile.grove")

PROBE = """
activity act v1 {
  input: { name: String, hold: Bool?, failures: Int?, size: Int? }
  output: String
  python: tests.grove.support.act
  retry_policy { max_attempts: 3, backoff: 10ms }
}
"""


class Probe:
    current = None

    def __init__(self):
        self.calls = []
        self.gates = defaultdict(asyncio.Event)
        Probe.current = self

    async def sees(self, *names):
        await until(lambda: set(names) <= set(self.calls))

    def release(self, name):
        self.gates[name].set()


async def act(name, hold, failures, size):
    probe = Probe.current
    probe.calls.append(name)
    if hold:
        await probe.gates[name].wait()
    if activity.info().attempt <= (failures or 0):
        raise ApplicationError(f"{name} broke")
    return name * (size or 1)


def load(folder, text, name="main"):
    path = folder / "app" / f"{name}.grove"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return grove.load(path.parent)


@asynccontextmanager
async def running(*workers):
    runs = [asyncio.create_task(worker.run()) for worker in workers]
    try:
        yield
    finally:
        await asyncio.gather(*runs, *(worker.shutdown() for worker in workers))


@asynccontextmanager
async def serving(client, registry, *others):
    workers = [await registry.worker(client, queue) for queue in registry.task_queues]
    async with running(*workers, *others):
        yield


async def until(condition):
    async with asyncio.timeout(60):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)


async def reaches(handle, *steps):
    async def arrived():
        return await handle.query("running_steps") == sorted(steps)

    await until(arrived)


async def events(handle, kind):
    wanted = EventType.Value(f"EVENT_TYPE_{kind.upper()}")
    history = await handle.fetch_history()
    return [event for event in history.events if event.event_type == wanted]


async def scheduled(handle):
    found = await events(handle, "activity_task_scheduled")
    return [event.activity_task_scheduled_event_attributes for event in found]


async def runs_of(client, handle):
    """A handle for each run of the workflow so far, oldest first."""
    runs, run_id = [], handle.first_execution_run_id
    while run_id:
        runs.append(client.get_workflow_handle(handle.id, run_id=run_id))
        ends = await events(runs[-1], "workflow_execution_continued_as_new")
        run_id = (
            ends
            and ends[0].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        )
    return runs


async def failure_of(handle):
    with pytest.raises(WorkflowFailureError) as caught:
        await handle.result()
    return caught.value.cause


async def found_by(client, query):
    async def search():
        return [each.id async for each in client.list_workflows(query)]

    return await until(search)
