"""A deployment on nodes in virtual time, whose calls to task queues a test can hold up."""

import asyncio
import contextlib

from temporalio.api.enums.v1 import TaskQueueType

from tests.cluster import nodes
from tests.scenarios.raw.deployments import COMPLETED, PINNED, statuses_in
from tt_persist._api.errors import Unavailable
from tt_persist._api.limits import Limits
from tt_persist._cluster import matching

NAME, QUEUE = "shop", "orders"
GRACE_SECONDS = Limits().drainage_grace_ms / 1000
CHECK_SECONDS = Limits().drainage_check_ms / 1000


def version(build_id, name=NAME):
    return {"deployment_name": name, "build_id": build_id}


def worker(build_id, name=NAME):
    mode = {"worker_versioning_mode": "WORKER_VERSIONING_MODE_VERSIONED"}
    return {"deployment_options": version(build_id, name) | mode, "worker_instance_key": build_id}


class Operator:
    def __init__(self, app):
        self.app = app
        self.cut_off = set()
        """The task queues that no news of a deployment reaches."""
        send = app.transport.send

        def send_unless_cut_off(source, address, method, target, request):
            if method is matching.SYNC_DEPLOYMENT and target.name in self.cut_off:
                raise Unavailable("cut off")
            return send(source, address, method, target, request)

        app.transport.send = send_unless_cut_off

    def call(self, method, **fields):
        return self.app.call(method, **{"deployment_name": NAME} | fields)

    def call_version(self, method, build_id, **fields):
        return self.app.call(method, deployment_version=version(build_id), **fields)

    def set_current(self, build_id, **fields):
        return self.call("SetWorkerDeploymentCurrentVersion", build_id=build_id, **fields)

    def delete_version(self, build_id, **fields):
        return self.call_version("DeleteWorkerDeploymentVersion", build_id, **fields)

    async def info(self):
        return (await self.call("DescribeWorkerDeployment")).worker_deployment_info

    async def statuses(self):
        return statuses_in(await self.info())

    async def is_in_force(self):
        return (await self.info()).routing_config_update_state == COMPLETED

    async def current_on(self, queue=QUEUE):
        """The build ID to which the task queue itself sends new workflows."""
        described = await self.app.call(
            "DescribeTaskQueue",
            task_queue={"name": queue},
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
        return described.versioning_info.current_deployment_version.build_id

    def poll(self, build_id, queue=QUEUE, kind="Workflow", name=NAME):
        fields = {"task_queue": {"name": queue}, "identity": build_id} | worker(build_id, name)
        return self.app.call(f"Poll{kind}TaskQueue", **fields)

    async def join(self, build_id, queue=QUEUE, kind="Workflow", name=NAME):
        """Polls for a moment as a worker of the version."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.poll(build_id, queue, kind, name), 1)

    def start(self, workflow_id, **fields):
        return self.app.call(
            "StartWorkflowExecution",
            workflow_id=workflow_id,
            workflow_type={"name": "Order"},
            task_queue={"name": QUEUE},
            workflow_task_timeout={"seconds": 120},
            **fields,
        )

    def start_pinned(self, workflow_id, build_id):
        pinned = {"behavior": "PINNED_OVERRIDE_BEHAVIOR_PINNED", "version": version(build_id)}
        return self.start(workflow_id, versioning_override={"pinned": pinned})

    def complete(self, task, build_id, behavior, name=NAME, **fields):
        return self.app.call(
            "RespondWorkflowTaskCompleted",
            task_token=task.task_token,
            versioning_behavior=behavior,
            deployment_options=worker(build_id, name)["deployment_options"],
            **fields,
        )

    def pin(self, task, build_id):
        """Completes a workflow task as a worker whose workflows are pinned."""
        return self.complete(task, build_id, PINNED)

    def override(self, workflow_id, override):
        return self.app.call(
            "UpdateWorkflowExecutionOptions",
            workflow_execution={"workflow_id": workflow_id},
            workflow_execution_options={"versioning_override": override},
            update_mask={"paths": ["versioning_override"]},
        )

    def signal(self, workflow_id):
        execution = {"workflow_id": workflow_id}
        return self.app.call(
            "SignalWorkflowExecution", workflow_execution=execution, signal_name="go"
        )

    def terminate(self, workflow_id):
        execution = {"workflow_id": workflow_id}
        return self.app.call("TerminateWorkflowExecution", workflow_execution=execution)


@contextlib.asynccontextmanager
async def operating(**options):
    async with nodes.running(nodes.ALL_ROLES, **options) as app:
        yield Operator(app)
