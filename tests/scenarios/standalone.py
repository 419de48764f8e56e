"""Standalone activities, with their clients and their workers played by hand."""

from dataclasses import dataclass

from temporalio.api.enums.v1 import ActivityExecutionStatus

from tests.scenarios.by_hand import ActivityTask
from tests.scenarios.commands import MINUTE
from tests.scenarios.stage import Stage, eventually


def launch_call(stage, activity_id=None, **fields):
    """Its task queue has the name of its ID, unless the fields name another."""
    activity_id = stage.name if activity_id is None else activity_id
    defaults = {
        "activity_id": activity_id,
        "activity_type": {"name": "Job"},
        "task_queue": {"name": activity_id or stage.name},
        "start_to_close_timeout": MINUTE,
        "request_id": stage.request_id(),
    }
    return stage.call("StartActivityExecution", **defaults | fields)


async def launch(stage, activity_id=None, **fields):
    response = await launch_call(stage, activity_id, **fields)
    assert response.started
    return Job(stage, activity_id or stage.name, response.run_id)


async def running(stage, activity_id=None, **fields):
    """An activity, and the task of its first attempt."""
    job = await launch(stage, activity_id, **fields)
    return job, await job.task()


async def next_task(stage, queue, **fields):
    polled = await stage.call("PollActivityTaskQueue", task_queue={"name": queue}, **fields)
    assert polled.task_token, "no activity task"
    return ActivityTask(stage, polled)


async def counted(stage, query, count):
    """Waits until lists have caught up."""

    async def is_reached():
        response = await stage.call("CountActivityExecutions", query=query).unrecorded
        return response.count == count

    await eventually(is_reached)


@dataclass(frozen=True)
class Job:
    """A run of a standalone activity, or without `run_id` whichever is current."""

    stage: Stage
    activity_id: str
    run_id: str = ""

    def call(self, method, **fields):
        address = {"activity_id": self.activity_id, "run_id": self.run_id}
        return self.stage.call(method, **address | fields)

    def task(self, **fields):
        return next_task(self.stage, self.activity_id, **fields)

    def describe(self, **fields):
        return self.call("DescribeActivityExecution", **fields)

    async def info(self):
        return (await self.describe()).info

    def poll(self, **fields):
        return self.call("PollActivityExecution", **fields)

    def cancel(self, **fields):
        defaults = {"reason": "unwanted", "request_id": self.stage.request_id()}
        return self.call("RequestCancelActivityExecution", **defaults | fields)

    def terminate(self, **fields):
        defaults = {"reason": "enough", "request_id": self.stage.request_id()}
        return self.call("TerminateActivityExecution", **defaults | fields)

    def delete(self):
        return self.call("DeleteActivityExecution")

    async def ends(self, status):
        """Waits for the outcome, and returns it if the description agrees."""
        while not (polled := await self.poll().unrecorded).HasField("outcome"):
            pass
        described = await self.describe(include_outcome=True)
        found = ActivityExecutionStatus.Name(described.info.status)
        assert found == f"ACTIVITY_EXECUTION_STATUS_{status}", described
        assert described.outcome == polled.outcome
        return polled.outcome
