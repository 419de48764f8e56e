"""Real workflows on one shard, played by hand through History's and Matching's own calls."""

import asyncio
import contextlib
import dataclasses

from temporalio.api.workflowservice import v1 as api

from tests.cluster.wired import WiredCluster
from tests.matching.rig import WatchedStore
from tests.scenarios import commands
from tt_persist._api.limits import Limits
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.transport import Transport
from tt_persist._kinds.workflow.api.starts import START_WORKFLOW
from tt_persist._kinds.workflow.api.workflow_tasks import COMPLETE_WORKFLOW_TASK
from tt_persist._kinds.workflow.api.workflows import SIGNAL_WORKFLOW
from tt_persist._kinds.workflow.calls import GET_HISTORY


class Stage:
    """Each workflow has a task queue of its own name. `store` is what History reads and writes."""

    def watch_stores(self, role, stores):
        if role != "history":
            return stores
        self.store = WatchedStore(stores.executions)
        self.store.shard_count = 1
        return dataclasses.replace(stores, executions=self.store)

    def handlers(self):
        """History's handlers, for a test to replace."""
        return self.transport._handlers[self.cluster.hosts("history")[0]]

    def call(self, method, name, **fields):
        target = Target(self.cluster.namespace.id, name)
        return self.cluster.caller.call(method, target, method.request_type(**fields))

    def start(self, name, **fields):
        defaults = {
            "workflow_id": name,
            "workflow_type": {"name": "Any"},
            "task_queue": {"name": name},
            "workflow_task_timeout": commands.duration(120),
            "request_id": name,
        }
        return self.call(START_WORKFLOW, name, **defaults | fields)

    async def begin(self, name, **fields):
        """Start a workflow, and return its first task."""
        started = await self.start(name, request_eager_execution=True, **fields)
        return started.eager_workflow_task

    def answer(self, task, *decisions, **fields):
        name = task.workflow_execution.workflow_id
        return self.call(
            COMPLETE_WORKFLOW_TASK,
            name,
            task_token=task.task_token,
            commands=decisions,
            **fields,
        )

    async def answer_and_go_on(self, task, *decisions):
        """Returns the next task."""
        answered = await self.answer(
            task, *decisions, force_create_new_workflow_task=True, return_new_workflow_task=True
        )
        return answered.workflow_task

    def signal(self, name, **fields):
        return self.call(SIGNAL_WORKFLOW, name, signal_name="go", **fields)

    def poll(self, name):
        return self.call(matching.POLL_WORKFLOW_TASK, name, task_queue={"name": name})

    def poll_activity(self, queue):
        return self.call(matching.POLL_ACTIVITY_TASK, queue, task_queue={"name": queue})

    def read(self, name, **fields):
        request = api.GetWorkflowExecutionHistoryRequest(maximum_page_size=256, **fields)
        return self.call(GET_HISTORY, name, request=request)

    def await_result(self, name):
        only_close = "HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT"
        return self.read(name, wait_new_event=True, history_event_filter_type=only_close)

    async def seconds_until_a_new_workflow_gets_its_task(self):
        loop = asyncio.get_running_loop()
        began = loop.time()
        await self.start("bystander")
        assert (await self.poll("bystander")).task_token
        return loop.time() - began


@contextlib.asynccontextmanager
async def staged(database="memory://", *, background=True, clock=None, **limits):
    stage = Stage()
    stage.transport = Transport()
    async with WiredCluster(
        database,
        frontend=0,
        shards=1,
        limits=Limits(**limits),
        background=background,
        clock=clock,
        transport=stage.transport,
        wrap_stores=stage.watch_stores,
    ) as stage.cluster:
        yield stage


def activities(count, queue=lambda number: "idle", **fields):
    return [
        commands.activity(str(number), task_queue={"name": queue(number)}, **fields)
        for number in range(count)
    ]
