"""The rig's Matching hosts with one Worker Deployment, whose state a test sets as it likes."""

import asyncio
import copy
from contextlib import asynccontextmanager

from temporalio.api.deployment.v1 import WorkerDeploymentOptions, WorkerDeploymentVersion
from temporalio.api.enums.v1 import TaskQueueKind, VersioningBehavior, WorkerDeploymentVersionStatus
from temporalio.api.workflowservice import v1 as api

from tests.matching.rig import QUEUE, STICKY, Rig, Starts, name_of, settle
from tests.matching.virtual_time import LoopClock
from tt_persist._api.versions import VERSIONED_MODE, version_id
from tt_persist._cluster import history, matching
from tt_persist._cluster import matching_pb2 as pb
from tt_persist._cluster.partitions import version_queue_of
from tt_persist._cluster.routing import PINNED
from tt_persist.backends.opening import open_stores
from tt_persist.tasks import TaskType

INACTIVE = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_INACTIVE
DRAINED = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINED
UNVERSIONED = pb.VersionDirective()


def version(build):
    return WorkerDeploymentVersion(deployment_name="shop" if build else "", build_id=build)


def pinned(build):
    return pb.VersionDirective(behavior=PINNED, version=version(build))


def upgrading(build, **fields):
    behavior = VersioningBehavior.VERSIONING_BEHAVIOR_AUTO_UPGRADE
    return pb.VersionDirective(behavior=behavior, version=version(build), **fields)


def queue_of(build, partition=QUEUE):
    return version_queue_of(partition, version_id(version(build)))


def worker(build):
    """Return the fields of a poll by a worker of this build, or by an unversioned one."""
    options = WorkerDeploymentOptions(
        deployment_name="shop", build_id=build, worker_versioning_mode=VERSIONED_MODE
    )
    fields = {"identity": f"worker-{build}", "worker_instance_key": f"key-{build}"}
    return fields | ({"deployment_options": options} if build else {})


class StartsAndRegistrations(Starts):
    def __init__(self, dispatch):
        super().__init__(dispatch)
        self.deployment = pb.QueueDeployment(name="shop")
        self.registrations = []
        self.refusal = None

    async def call(self, method, target, request):
        if method is history.READ_DEPLOYMENT:
            return copy.deepcopy(self.deployment)
        if method is not history.REGISTER_TASK_QUEUE:
            return await super().call(method, target, request)
        self.registrations.append((target.name, request.build_id, request.task_queue))
        await asyncio.sleep(0.0001)
        if self.refusal:
            raise self.refusal
        self.deployment.sequence += 1
        self.deployment.versions.setdefault(request.build_id, INACTIVE)
        return copy.deepcopy(self.deployment)


class VersionedRig(Rig):
    def __init__(self, store, task_type):
        super().__init__(store)
        self.history = StartsAndRegistrations(self._dispatch)
        self.task_type = task_type

    async def route(self, *args, **options):
        self.change_routing(*args, **options)
        await self.sync(self.history.deployment)

    def change_routing(self, current="", ramping="", percentage=0, others=()):
        """Set the deployment's routing, and put the queue into each version that is named."""
        deployment = self.history.deployment
        for build in filter(None, (current, ramping, *others)):
            deployment.versions.setdefault(build, INACTIVE)
        config = deployment.routing_config
        config.revision_number += 1
        config.current_deployment_version.CopyFrom(version(current))
        config.ramping_deployment_version.CopyFrom(version(ramping))
        config.ramping_version_percentage = percentage
        config.current_version_changed_time.FromNanoseconds(LoopClock().now_ns())
        deployment.sequence += 1

    def sync(self, deployment):
        request = pb.SyncDeploymentRequest(task_type=self.task_type, deployment=deployment)
        return self.send(matching.SYNC_DEPLOYMENT, QUEUE, request)

    def put(self, name, directive=UNVERSIONED, to=QUEUE, priority=0, spread=False, **fields):
        task = pb.QueuedTask(workflow_id=name, priority=priority, directive=directive)
        task.scheduled_at_ns = LoopClock().now_ns()
        task.fairness_key, task.fairness_weight = fields.pop("key", ""), fields.pop("weight", 0)
        request = pb.AddTaskRequest(
            task_type=self.task_type, task=task, sticky=to == STICKY, **fields
        )
        return self.send(matching.ADD_TASK, to, request, spread=spread)

    async def put_all(self, names, *args, **options):
        await asyncio.gather(*(self.put(name, *args, **options) for name in names))

    def poll_as(self, build, at=QUEUE, **options):
        if self.task_type is TaskType.ACTIVITY:
            return self.poll(at, **worker(build), **options)
        if at == STICKY:
            kind = TaskQueueKind.TASK_QUEUE_KIND_STICKY
            options["task_queue"] = {"kind": kind, "normal_name": QUEUE.name}
        return self.poll_workflow(at, **worker(build), **options)

    async def drain(self, build, seconds=4, **options):
        """Poll until a poll finds nothing, and return the tasks' names."""
        found = []
        while name := await name_of(self.poll_as(build, seconds=seconds, **options)):
            found.append(name)
        return found

    async def waiting(self, *builds, **options):
        polls = [self.poll_as(build, **options) for build in builds]
        await settle()
        return polls

    def query(self, directive, to=QUEUE, seconds=10):
        task = api.PollWorkflowTaskQueueResponse(workflow_execution={"workflow_id": "asked"})
        request = pb.DispatchQueryRequest(task=task, sticky=to == STICKY, directive=directive)
        return self.send(matching.DISPATCH_QUERY, to, request, seconds)

    def reserve(self, name, directive=UNVERSIONED, host="a", queue=QUEUE):
        return self.hosts[host].reserve(
            queue, self.task_type, 0, sticky=queue == STICKY, workflow_id=name, directive=directive
        )

    def describe_version(self, build):
        request = pb.DescribeVersionRequest(task_type=self.task_type, version=version(build))
        return self.send(matching.DESCRIBE_VERSION, QUEUE, request)

    def start_of(self, name):
        return next(each for each in self.history.requests[::-1] if each.task.workflow_id == name)


@asynccontextmanager
async def versioned(task_type=TaskType.ACTIVITY, **options):
    async with open_stores("memory://") as stores:
        rig = VersionedRig(stores.tasks, task_type)
        await rig.start(**options)
        try:
            yield rig
        finally:
            await rig.stop()
