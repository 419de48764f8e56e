"""The transitions that choose a deployment's current and ramping versions, and its manager.

The frontend has put each request's version in `build_id`, where the empty text stands for
unversioned workers. A request that repeats the last change succeeds whatever its conflict token.
"""

from temporalio.api.enums.v1 import WorkerDeploymentVersionStatus
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import FailedPrecondition, not_found
from tt_persist._api.times import set_ns
from tt_persist._api.versions import legacy_version_id
from tt_persist._kinds.deployment.machine import drainage, lifecycle, queues
from tt_persist._kinds.deployment.machine.queues import Reports
from tt_persist._kinds.deployment.machine.run import VERSIONS, DeploymentRun

_SetCurrent = api.SetWorkerDeploymentCurrentVersionRequest
_SetRamping = api.SetWorkerDeploymentRampingVersionRequest
_SetManager = api.SetWorkerDeploymentManagerRequest
_CURRENT = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_CURRENT
_RAMPING = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_RAMPING


def set_current(
    run: DeploymentRun, request: _SetCurrent, reports: Reports
) -> api.SetWorkerDeploymentCurrentVersionResponse:
    routing, build_id = run.state.routing, request.build_id
    response = api.SetWorkerDeploymentCurrentVersionResponse(
        previous_version=routing.current_version
    )
    if run.current_build_id:
        response.previous_deployment_version.CopyFrom(routing.current_deployment_version)
    changes = build_id != run.current_build_id
    if changes or request.identity != run.state.last_modifier_identity:
        _check_token(run, request.conflict_token)
        _admit(run, request, reports)
        _note_modifier(run, request.identity)
    if changes:
        _check_queues(run, request, reports, "current")
        before = run.current_build_id, run.ramping_build_id
        _set_current(run, build_id)
        _reroute(run, *before)
    response.conflict_token = run.conflict_token
    return response


def set_ramping(
    run: DeploymentRun, request: _SetRamping, reports: Reports
) -> api.SetWorkerDeploymentRampingVersionResponse:
    routing, build_id, percentage = run.state.routing, request.build_id, request.percentage
    response = api.SetWorkerDeploymentRampingVersionResponse(
        previous_version=routing.ramping_version,
        previous_percentage=routing.ramping_version_percentage,
    )
    if run.ramping_build_id:
        response.previous_deployment_version.CopyFrom(routing.ramping_deployment_version)
    changes = (build_id, percentage) != (run.ramping_build_id, routing.ramping_version_percentage)
    if changes or request.identity != run.state.last_modifier_identity:
        _check_token(run, request.conflict_token)
        if (build_id or percentage) and build_id == run.current_build_id:
            raise FailedPrecondition(
                f"requested ramping version {routing.current_version} is already current"
            )
        _admit(run, request, reports)
        _note_modifier(run, request.identity)
    if changes:
        if build_id != run.ramping_build_id:
            _check_queues(run, request, reports, "ramping")
        before = run.current_build_id, run.ramping_build_id
        _set_ramp(run, build_id, percentage)
        _reroute(run, *before)
    response.conflict_token = run.conflict_token
    return response


def set_manager(run: DeploymentRun, request: _SetManager) -> api.SetWorkerDeploymentManagerResponse:
    state, previous = run.state, run.state.manager_identity
    manager = request.identity if request.self else request.manager_identity
    if (manager, request.identity) != (previous, state.last_modifier_identity):
        _check_token(run, request.conflict_token)
        state.manager_identity = manager
        _note_modifier(run, request.identity)
    return api.SetWorkerDeploymentManagerResponse(
        conflict_token=run.conflict_token, previous_manager_identity=previous
    )


def _check_token(run: DeploymentRun, token: bytes) -> None:
    if token and token != run.conflict_token:
        raise FailedPrecondition("conflict token mismatch")


def _note_modifier(run: DeploymentRun, identity: str) -> None:
    run.state.last_modifier_identity = identity
    run.state.modified_at_ns = max(run.step.now_ns, run.state.modified_at_ns + 1)


def _admit(run: DeploymentRun, request: _SetCurrent | _SetRamping, reports: Reports) -> None:
    """Check the caller, and that the version exists. `allow_no_pollers` adds one that does not."""
    build_id = request.build_id
    is_new = build_id and build_id not in VERSIONS.of(run)
    if is_new and not request.allow_no_pollers:
        raise not_found(f"build ID '{build_id}' not found in Worker Deployment '{run.name}'")
    lifecycle.check_manager(run, request.identity)
    if is_new:
        lifecycle.add_version(run, build_id, reports)


def _check_queues(
    run: DeploymentRun, request: _SetCurrent | _SetRamping, reports: Reports, role: str
) -> None:
    """Refuse a version whose workers do not poll a queue on which the current one gets tasks."""
    if request.ignore_missing_task_queues or not request.build_id:
        return
    polled = set(run.queues_of([request.build_id]))
    missing = [queue for queue in run.queues_of([run.current_build_id]) if queue not in polled]
    if reports.is_any_in_use(run.current_build_id, missing):
        raise FailedPrecondition(
            f"proposed {role} version '{run.name}:{request.build_id}' is missing active task "
            "queues from the current version; these would become unversioned if it is set as the "
            f"{role} version"
        )


def _set_current(run: DeploymentRun, build_id: str) -> None:
    routing = run.state.routing
    routing.ClearField("current_deployment_version")
    if build_id:
        routing.current_deployment_version.CopyFrom(run.version_named(build_id))
    routing.current_version = legacy_version_id(routing.current_deployment_version)
    set_ns(routing.current_version_changed_time, run.step.now_ns)
    if routing.ramping_version == routing.current_version:
        _set_ramp(run, "", 0)


def _set_ramp(run: DeploymentRun, build_id: str, percentage: float) -> None:
    routing, now_ns = run.state.routing, run.step.now_ns
    routing.ClearField("ramping_deployment_version")
    if build_id:
        routing.ramping_deployment_version.CopyFrom(run.version_named(build_id))
    text = legacy_version_id(routing.ramping_deployment_version) if build_id or percentage else ""
    if text != routing.ramping_version:
        set_ns(routing.ramping_version_changed_time, now_ns)
    routing.ramping_version, routing.ramping_version_percentage = text, percentage
    set_ns(routing.ramping_version_percentage_changed_time, now_ns)


def _reroute(run: DeploymentRun, was_current: str, was_ramping: str) -> None:
    """Bring the versions and their task queues into line with a new routing."""
    routing, now_ns = run.state.routing, run.step.now_ns
    routing.revision_number += 1
    current, ramping = run.current_build_id, run.ramping_build_id
    affected = dict.fromkeys(filter(None, (was_current, was_ramping, current, ramping)))
    for build_id in affected:
        summary = run.edit_version(build_id).summary
        summary.ClearField("current_since_time")
        summary.ClearField("ramping_since_time")
        if build_id == current:
            summary.status = _CURRENT
            summary.current_since_time.CopyFrom(routing.current_version_changed_time)
            summary.last_current_time.CopyFrom(routing.current_version_changed_time)
            summary.routing_update_time.CopyFrom(routing.current_version_changed_time)
        elif build_id == ramping:
            summary.status = _RAMPING
            summary.ramping_since_time.CopyFrom(routing.ramping_version_changed_time)
            summary.routing_update_time.CopyFrom(routing.ramping_version_percentage_changed_time)
        else:
            set_ns(summary.routing_update_time, now_ns)
            set_ns(summary.last_deactivation_time, now_ns)
            drainage.begin(run, build_id)
            continue
        if not summary.HasField("first_activation_time"):
            set_ns(summary.first_activation_time, now_ns)
        summary.ClearField("last_deactivation_time")
        drainage.abandon(run, build_id)
    queues.announce(run, run.queues_of(affected))
