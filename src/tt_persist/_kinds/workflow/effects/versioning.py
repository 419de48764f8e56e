"""What versioning asks of Matching and of deployments, never under a run's lock."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_TYPE_WORKFLOW
from temporalio.api.workflow.v1 import VersioningOverride
from temporalio.api.workflowservice import v1 as api

from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import GetRoutingRequest
from tt_persist._cluster.routing import Routing
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.deployment.calls import REACTIVATE_VERSION
from tt_persist._kinds.workflow.api.options import UPDATE_OPTIONS
from tt_persist._kinds.workflow.calls_pb2 import StartOnBehalfRequest
from tt_persist._kinds.workflow.components.versioning import inheritance, options, queues
from tt_persist._kinds.workflow.components.versioning.overrides import pinned_by
from tt_persist._kinds.workflow.effects.applying import knowing
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import WorkflowKey

_Result = TypeVar("_Result")
_WORKFLOW_TASKS = GetRoutingRequest(task_type=TASK_QUEUE_TYPE_WORKFLOW)


async def _routing_of(engine: Engine, namespace_id: str, task_queue: str) -> Routing:
    queue = Target(namespace_id, task_queue)
    found = await engine.deps.matching.call(matching.GET_ROUTING, queue, _WORKFLOW_TASKS)
    return Routing(found.deployments)


async def knowing_routing(
    engine: Engine, target: Target, needed: queues.RoutingNeeded, transition: Callable[..., _Result]
) -> Callable[..., _Result]:
    """Return the transition in a form that knows the routing for which it has asked."""
    task_queue = needed.task_queue
    routing = await _routing_of(engine, target.namespace_id, task_queue)
    return knowing(queues.ROUTINGS, {task_queue: routing}, transition)


async def _require_versions(
    engine: Engine, target: Target, task_queue: str, overrides: Iterable[VersioningOverride]
) -> None:
    if versions := [each for each in map(pinned_by, overrides) if each is not None]:
        routing = await _routing_of(engine, target.namespace_id, task_queue)
        for version in versions:
            queues.require_version(routing, task_queue, version)


async def check_start(
    engine: Engine,
    target: Target,
    request: api.StartWorkflowExecutionRequest | api.SignalWithStartWorkflowExecutionRequest,
) -> None:
    """Refuse a start that is pinned to a version which does not have its task queue."""
    await _require_versions(engine, target, request.task_queue.name, [request.versioning_override])


async def check_reset(
    engine: Engine, target: Target, request: api.ResetWorkflowExecutionRequest
) -> None:
    """Refuse a reset that is pinned to a version which does not have the run's task queue."""
    async with engine.open(WorkflowRun, target, allow_stale=True) as session:
        task_queue = (await session.load(request.workflow_execution.run_id)).state.task_queue
    changes = [each.update_workflow_options for each in request.post_reset_operations]
    overrides = [each.workflow_execution_options.versioning_override for each in changes]
    await _require_versions(engine, target, task_queue, overrides)


async def settle_inheritance(engine: Engine, target: Target, child: StartOnBehalfRequest) -> None:
    """Drop what a child on another task queue would inherit, unless the version has that queue."""
    version = inheritance.version_in(child.versioning)
    if version.build_id:
        routing = await _routing_of(engine, target.namespace_id, child.request.task_queue.name)
        if not routing.has_version(version):
            child.ClearField("versioning")


async def reactivate(
    engine: Engine, key: WorkflowKey, _: str, version: WorkerDeploymentVersion
) -> None:
    """Tell a deployment that a run has been pinned to a version, which so is not drained."""
    deployment = Target(key.namespace_id, version.deployment_name)
    await engine.deps.history.call(REACTIVATE_VERSION, deployment, version)


@handles(UPDATE_OPTIONS)
async def update_options(
    engine: Engine, target: Target, request: api.UpdateWorkflowExecutionOptionsRequest
) -> api.UpdateWorkflowExecutionOptionsResponse:
    update: Callable[..., api.UpdateWorkflowExecutionOptionsResponse] = options.update
    while True:
        try:
            async with engine.open(WorkflowRun, target) as session:
                run = await session.load(request.workflow_execution.run_id)
                return await session.apply(run, update, request)
        except queues.RoutingNeeded as needed:
            update = await knowing_routing(engine, target, needed, update)
