"""One run of a workflow, driven through its transitions with no engine and no store."""

import uuid

from temporalio.api.workflowservice import v1 as api

from tests.scenarios import rebuilding
from tt_persist._api.limits import Limits
from tt_persist._api.times import SECOND_NS
from tt_persist._api.tokens_pb2 import WorkflowTaskToken
from tt_persist._kinds.base.step import EventNeeded, Step
from tt_persist._kinds.workflow.machine import completion, start, workflow_task
from tt_persist._kinds.workflow.machine.finish import finish
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.machine.wake import wake
from tt_persist.execution import WorkflowKey
from tt_persist.namespaces import Namespace

NAMESPACE = Namespace(str(uuid.UUID(int=1)), "default", 10**15)


def new_run(namespace=NAMESPACE, run_id=None):
    run = WorkflowRun(WorkflowKey(namespace.id, "w"), run_id or str(uuid.uuid4()))
    run.step = Step(SECOND_NS, namespace, Limits(), lambda: str(uuid.uuid4()))
    return run


class Driven:
    """A run that has started, and whose first workflow task is scheduled."""

    def __init__(self, **fields):
        self.run, self.history = new_run(), []
        names = {"task_queue": {"name": "queue"}, "workflow_type": {"name": "Flow"}}
        start.begin(self.run, api.StartWorkflowExecutionRequest(**names, **fields))
        self.commit(start.schedule_first_task)

    def commit(self, transition, *arguments, may_be_refused=False):
        while True:
            try:
                transition(self.run, *arguments)
                break
            except EventNeeded as needed:
                self.run.roll_back()
                for event_id in needed.event_ids:
                    batch = next(each for each in self.history if event_id < each.next_event_id)
                    self.run.events.keep_loaded(batch, event_id)
        finish(self.run)
        assert may_be_refused or self.run.refusal is None
        write = self.run.seal()
        self.run.settle(write)
        self.history += write.events

    def start_task(self):
        self.commit(workflow_task.start, "request", "worker")

    def complete_task(self, *commands, **fields):
        task = self.run.state.task
        token = WorkflowTaskToken(
            scheduled_event_id=task.scheduled_event_id, started_at_ns=task.started_at_ns
        )
        request = api.RespondWorkflowTaskCompletedRequest(commands=commands, **fields)
        self.commit(completion.complete, token, request)

    def wait(self, seconds):
        self.run.step.now_ns += seconds * SECOND_NS
        self.commit(wake)

    def differences(self):
        return rebuilding.differences(self.run, self.history)
