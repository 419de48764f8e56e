"""What a child, or the next run of a chain, inherits of a run's versioning."""

from temporalio.api.command.v1 import ContinueAsNewWorkflowExecutionCommandAttributes
from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.enums.v1 import ContinueAsNewInitiator, ContinueAsNewVersioningBehavior
from temporalio.api.enums.v1 import workflow_pb2 as enums
from temporalio.api.history.v1 import WorkflowExecutionStartedEventAttributes

from tt_persist._kinds.workflow.calls_pb2 import InheritedVersioning
from tt_persist._kinds.workflow.components.versioning import queues, state
from tt_persist._kinds.workflow.components.versioning.state import PINNED
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.machine.start import INHERITED_VERSIONING

_NO_UPGRADE = enums.CONTINUE_AS_NEW_VERSIONING_BEHAVIOR_UNSPECIFIED
_DECLINED = "declined_target_version_upgrade"


def bequest_of(
    run: WorkflowRun, upgrade: ContinueAsNewVersioningBehavior.ValueType = _NO_UPGRADE
) -> InheritedVersioning:
    """Return what a new run inherits, provided that its task queue is in this run's version."""
    (behavior, version), info = state.effective(run), run.state.versioning.info
    bequest = InheritedVersioning()
    if info.versioning_override.HasField("pinned"):
        bequest.versioning_override.CopyFrom(info.versioning_override)
    if behavior == PINNED and upgrade == _NO_UPGRADE:
        state.fill_version(bequest.inherited_pinned_version, version)
    elif version and (info.revision_number or upgrade == state.USE_RAMPING):
        # With these, a queue that lags behind this run's cannot send the new run back a version.
        inherited = bequest.inherited_auto_upgrade_info
        state.fill_version(inherited.source_deployment_version, version)
        inherited.source_deployment_revision_number = info.revision_number
        inherited.continue_as_new_initial_versioning_behavior = upgrade
    return bequest


def version_in(bequest: InheritedVersioning) -> WorkerDeploymentVersion:
    """Return the version that a new run's task queue must be in, for it to inherit this."""
    if bequest.HasField("inherited_pinned_version"):
        return bequest.inherited_pinned_version
    return bequest.inherited_auto_upgrade_info.source_deployment_version


def bequeath(
    run: WorkflowRun,
    started: WorkflowExecutionStartedEventAttributes,
    command: ContinueAsNewWorkflowExecutionCommandAttributes | None,
) -> None:
    """Fill in the Started event of the next run, which a command, a retry or a cron has made."""
    if command is None:
        _bequeath_to_restart(run, started)
        return
    bequest = bequest_of(run, command.initial_versioning_behavior)
    if (queue := started.task_queue.name) != run.state.task_queue:
        version = version_in(bequest)
        if not version.build_id or not queues.routing_of(run, queue).has_version(version):
            bequest.Clear()
        elif not bequest.HasField("inherited_pinned_version"):
            bequest.ClearField("versioning_override")
    copy_set(started, bequest, *INHERITED_VERSIONING)
    # A run that was told of another version, and has not upgraded to it, is not told again.
    versioning = run.state.versioning
    copy_set(started, versioning, _DECLINED)
    if versioning.HasField("offered_upgrade"):
        started.declined_target_version_upgrade.CopyFrom(versioning.offered_upgrade)


def _bequeath_to_restart(
    run: WorkflowRun, started: WorkflowExecutionStartedEventAttributes
) -> None:
    """Replace the versioning in `started`, which is a copy of this run's own first event."""
    bequest, info = bequest_of(run), run.state.versioning.info
    is_retry = started.initiator == ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_RETRY
    # A run that was free to start on any version is retried on any, since its own may be at fault.
    if not is_retry or not started.HasField("inherited_pinned_version"):
        bequest.ClearField("inherited_pinned_version")
    if not is_retry:
        bequest.ClearField("inherited_auto_upgrade_info")
    elif bequest.HasField("inherited_auto_upgrade_info"):
        initial = info.continue_as_new_initial_versioning_behavior
        bequest.inherited_auto_upgrade_info.continue_as_new_initial_versioning_behavior = initial
    for name in INHERITED_VERSIONING:
        started.ClearField(name)
    copy_set(started, bequest, *INHERITED_VERSIONING)
