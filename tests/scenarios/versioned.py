"""Workers of a Worker Deployment's versions, played by hand."""

import contextlib
import json
from dataclasses import dataclass, replace

import grpc
from temporalio.api.enums.v1 import RoutingConfigUpdateState, TaskQueueType, VersioningBehavior

from tests.scenarios.by_hand import ActivityTask, pollers_arrive
from tests.scenarios.commands import sticky_queue
from tests.scenarios.stage import Stage, eventually

UNVERSIONED = VersioningBehavior.VERSIONING_BEHAVIOR_UNSPECIFIED
PINNED = VersioningBehavior.VERSIONING_BEHAVIOR_PINNED
AUTO_UPGRADE = VersioningBehavior.VERSIONING_BEHAVIOR_AUTO_UPGRADE
UPGRADING = {"auto_upgrade": True}

_POLLS = {
    TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW: "PollWorkflowTaskQueue",
    TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY: "PollActivityTaskQueue",
    TaskQueueType.TASK_QUEUE_TYPE_NEXUS: "PollNexusTaskQueue",
}
WORKFLOWS, ACTIVITIES, NEXUS_TASKS = _POLLS
_PROPAGATED = RoutingConfigUpdateState.ROUTING_CONFIG_UPDATE_STATE_COMPLETED


@dataclass(frozen=True)
class Build:
    """A version of the scenario's own deployment, and a worker of it."""

    stage: Stage
    build_id: str
    behavior: int = PINNED

    @property
    def deployment(self):
        return self.stage.name.replace(".", "-")

    @property
    def version(self):
        return {"deployment_name": self.deployment, "build_id": self.build_id}

    @property
    def options(self):
        return self.version | {"worker_versioning_mode": "WORKER_VERSIONING_MODE_VERSIONED"}

    @property
    def pinning(self):
        """The override that pins a run to this version."""
        return {"pinned": {"behavior": "PINNED_OVERRIDE_BEHAVIOR_PINNED", "version": self.version}}

    @property
    def says(self):
        """The fields that this worker adds to a workflow task's completion."""
        return {"deployment_options": self.options, "versioning_behavior": self.behavior}

    def declaring(self, behavior):
        return replace(self, behavior=behavior)

    async def join(self, queue=None, types=(WORKFLOWS,)):
        """Polls until the version has the queue, which must have no task yet."""
        queue = queue or self.stage.name
        fields = {"task_queue": {"name": queue}, "deployment_options": self.options}
        polls = [self.stage.call(_POLLS[each], **fields).unrecorded for each in types]

        async def has_joined():
            with contextlib.suppress(grpc.aio.AioRpcError):
                call = self.stage.call(
                    "DescribeWorkerDeploymentVersion", deployment_version=self.version
                )
                queues = (await call.unrecorded).version_task_queues
                return {each.type for each in queues if each.name == queue} >= {*types}

        await eventually(has_joined)
        for poll in polls:
            poll.cancel()

    async def make_current(self):
        await self._route("SetWorkerDeploymentCurrentVersion", build_id=self.build_id)

    async def ramp(self, percentage):
        method = "SetWorkerDeploymentRampingVersion"
        await self._route(method, build_id=self.build_id, percentage=percentage)

    async def give_way_to_unversioned(self):
        await self._route("SetWorkerDeploymentCurrentVersion")

    async def _route(self, method, **fields):
        name = {"deployment_name": self.deployment}
        await self.stage.call(method, ignore_missing_task_queues=True, **name, **fields).unrecorded

        async def has_spread():
            described = await self.stage.call("DescribeWorkerDeployment", **name).unrecorded
            return described.worker_deployment_info.routing_config_update_state == _PROPAGATED

        await eventually(has_spread)

    def poll(self, run, queue=None, **fields):
        return run.poll(queue, deployment_options=self.options, **fields)

    async def sticky_poll(self, run):
        """Returns a poll of the sticky queue once the server has seen it."""
        queue = sticky_queue(run.workflow_id)
        poll = self.poll(run, queue)
        await pollers_arrive(self.stage, queue, "WORKFLOW")
        return poll

    def task(self, run, queue=None):
        return run.task(self.poll(run, queue and {"name": queue}))

    async def step(self, run, *commands, queue=None, **fields):
        return await (await self.task(run, queue)).complete(*commands, **self.says | fields)

    def poll_activity(self, run, queue=None):
        return run.poll_activity(queue, deployment_options=self.options)

    async def activity(self, run, queue=None, poll=None):
        response = await (poll or self.poll_activity(run, queue))
        assert response.task_token, "no activity task"
        return ActivityTask(self.stage, response)


async def two_builds(stage, behavior=PINNED, types=(WORKFLOWS,)):
    """Two versions that have the scenario's queue, of which the first is current."""
    old, new = Build(stage, "old", behavior), Build(stage, "new", behavior)
    await old.join(types=types)
    await new.join(types=types)
    await old.make_current()
    return old, new


def change_options(run, *paths, **options):
    mask = {"paths": paths or list(options)}
    return run.call(
        "UpdateWorkflowExecutionOptions", workflow_execution_options=options, update_mask=mask
    )


async def versioning_of(run):
    return (await run.describe()).workflow_execution_info.versioning_info


async def stands_on(run, build, behavior=None):
    """Checks the version and the behaviour that the run's search attributes show."""
    fields = (await run.describe()).workflow_execution_info.search_attributes.indexed_fields
    shown = [
        json.loads(fields[name].data)
        for name in ("TemporalWorkerDeploymentVersion", "TemporalWorkflowVersioningBehavior")
    ]
    name = {PINNED: "Pinned", AUTO_UPGRADE: "AutoUpgrade"}[behavior or build.behavior]
    assert shown == [f"{build.deployment}:{build.build_id}", name], shown
