"""The transitions that follow a version from its last new workflow until its last pinned one.

A draining version has a `DrainageCheck`, and only such checks give a deployment a timer.
"""

from temporalio.api.enums.v1 import VersionDrainageStatus, WorkerDeploymentVersionStatus

from tt_persist._api.times import MILLISECOND_NS, set_ns
from tt_persist._kinds.deployment.deployment_pb2 import DeploymentIntent, DrainageCheck
from tt_persist._kinds.deployment.machine import queues
from tt_persist._kinds.deployment.machine.run import DRAINAGE_CHECKS, VERSIONS, DeploymentRun

_DRAINING = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINING
_DRAINED = WorkerDeploymentVersionStatus.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINED
_DRAINAGE_STATUSES = {
    _DRAINING: VersionDrainageStatus.VERSION_DRAINAGE_STATUS_DRAINING,
    _DRAINED: VersionDrainageStatus.VERSION_DRAINAGE_STATUS_DRAINED,
}


def begin(run: DeploymentRun, build_id: str) -> None:
    _set_status(run, build_id, _DRAINING)
    DRAINAGE_CHECKS.of(run).put(build_id, DrainageCheck())


def abandon(run: DeploymentRun, build_id: str) -> None:
    """Forget the drainage of a version that takes new workflows again."""
    summary = run.edit_version(build_id).summary
    summary.ClearField("drainage_info")
    summary.ClearField("drainage_status")
    DRAINAGE_CHECKS.of(run).remove(build_id)


def reactivate(run: DeploymentRun, build_id: str) -> None:
    """Note that an override has pinned a workflow to the version, which may have had none."""
    if build_id not in VERSIONS.of(run) or run.is_active(build_id):
        return
    check = DRAINAGE_CHECKS.of(run).get(build_id)
    if check is None:
        begin(run, build_id)
    elif check.is_under_way:
        # Its search may have come too early to find this workflow.
        DRAINAGE_CHECKS.of(run).put(build_id, DrainageCheck())


def set_timer(run: DeploymentRun) -> None:
    """Start the grace periods that can start, and ask for the timer of the earliest check."""
    checks, due_times = DRAINAGE_CHECKS.of(run), []
    for build_id, check in checks.items():
        if not check.due_at_ns and not queues.are_stale(run, build_id):
            # A first workflow task that is running now will pin its workflow when it completes.
            check.due_at_ns = run.step.now_ns + run.step.limits.drainage_grace_ms * MILLISECOND_NS
            checks.put(build_id, check)
        if check.due_at_ns and not check.is_under_way:
            due_times.append(check.due_at_ns)
    run.wake_at_ns = min(due_times, default=0)


def wake(run: DeploymentRun) -> None:
    assert run.timer is not None
    checks, now_ns = DRAINAGE_CHECKS.of(run), max(run.step.now_ns, run.timer.fire_at_ns)
    for build_id, check in checks.items():
        if 0 < check.due_at_ns <= now_ns and not check.is_under_way:
            check.is_under_way = True
            checks.put(build_id, check)
            run.intents.append(DeploymentIntent(check_drainage=build_id))


def record(run: DeploymentRun, build_id: str, check: DrainageCheck, is_drained: bool) -> None:
    """Record what a check has found, unless something has happened to the version meanwhile."""
    checks, now_ns = DRAINAGE_CHECKS.of(run), run.step.now_ns
    if checks.get(build_id) != check:
        return
    if is_drained:
        _set_status(run, build_id, _DRAINED)
        checks.remove(build_id)
    else:
        set_ns(run.edit_version(build_id).summary.drainage_info.last_checked_time, now_ns)
        run.visibility_changed = True
        due_at_ns = now_ns + run.step.limits.drainage_check_ms * MILLISECOND_NS
        checks.put(build_id, DrainageCheck(due_at_ns=due_at_ns))


def _set_status(
    run: DeploymentRun, build_id: str, status: WorkerDeploymentVersionStatus.ValueType
) -> None:
    summary = run.edit_version(build_id).summary
    summary.status = status
    summary.drainage_status = summary.drainage_info.status = _DRAINAGE_STATUSES[status]
    set_ns(summary.drainage_info.last_changed_time, run.step.now_ns)
    set_ns(summary.drainage_info.last_checked_time, run.step.now_ns)
    queues.announce(run, run.queues_of([build_id]))
