"""One-activity workflows, played by raw calls to a cluster's History and Matching hosts."""

import asyncio
import itertools

from temporalio.api.workflowservice import v1 as api

from tests.scenarios import commands
from tt_persist._api.errors import Unavailable
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.activity_reports import COMPLETE_ACTIVITY
from tt_persist._kinds.workflow.api.starts import START_WORKFLOW
from tt_persist._kinds.workflow.api.workflow_tasks import COMPLETE_WORKFLOW_TASK
from tt_persist._kinds.workflow.calls import GET_HISTORY
from tt_persist._kinds.workflow.calls_pb2 import GetHistoryRequest

QUEUE = {"name": "bench"}
_SCHEDULE = api.RespondWorkflowTaskCompletedRequest(commands=[commands.activity(task_queue=QUEUE)])
_COMPLETE = api.RespondWorkflowTaskCompletedRequest(commands=[commands.complete()])


class EngineLoad:
    def __init__(self, cluster):
        self.cluster = cluster
        self.completed = 0
        self._names = (f"bench-{number}" for number in itertools.count())

    async def call(self, method, name, request):
        """Repeats the call while the cluster is unavailable, as an SDK does."""
        target = Target(self.cluster.namespace.id, name)
        while True:
            try:
                return await self.cluster.caller.call(method, target, request)
            except Unavailable:
                await asyncio.sleep(0.01)

    async def start(self, name, queue=QUEUE):
        request = api.StartWorkflowExecutionRequest(
            namespace="default",
            workflow_id=name,
            workflow_type={"name": "OneActivity"},
            task_queue=queue,
            workflow_task_timeout=commands.MINUTE,
            request_id=name,
        )
        return (await self.call(START_WORKFLOW, name, request)).run_id

    def loops(self, workflows):
        """Coroutines that keep so many workflows in flight until they are cancelled."""
        return [loop() for loop in (self._client, self._decide, self._act) * workflows]

    async def _client(self):
        for name in self._names:
            waiting = GetHistoryRequest(
                request={
                    "execution": {"workflow_id": name, "run_id": await self.start(name)},
                    "wait_new_event": True,
                    "history_event_filter_type": "HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT",
                }
            )
            while not (page := await self.call(GET_HISTORY, name, waiting)).history.events:
                pass
            assert page.history.events[0].HasField("workflow_execution_completed_event_attributes")
            self.completed += 1

    async def _tasks(self, method):
        request = method.request_type(namespace="default", task_queue=QUEUE)
        while True:
            task = await self.call(method, QUEUE["name"], request)
            if task.task_token:
                yield task.workflow_execution.workflow_id, task

    async def _decide(self):
        async for name, task in self._tasks(matching.POLL_WORKFLOW_TASK):
            answer = api.RespondWorkflowTaskCompletedRequest(task_token=task.task_token)
            answer.MergeFrom(_COMPLETE if task.previous_started_event_id else _SCHEDULE)
            await self.call(COMPLETE_WORKFLOW_TASK, name, answer)

    async def _act(self):
        async for name, task in self._tasks(matching.POLL_ACTIVITY_TASK):
            answer = api.RespondActivityTaskCompletedRequest(task_token=task.task_token)
            await self.call(COMPLETE_ACTIVITY, name, answer)
