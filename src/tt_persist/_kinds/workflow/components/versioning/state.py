"""A run's versioning behaviour and version, and how events change them."""

import json
from typing import NamedTuple

from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.enums.v1 import VersioningBehavior
from temporalio.api.enums.v1 import workflow_pb2 as enums
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.search_attributes import encode_value
from tt_persist._api.versions import parse_version, version_id
from tt_persist._cluster.matching_pb2 import VersionDirective
from tt_persist._kinds.workflow.components import properties
from tt_persist._kinds.workflow.components.versioning.overrides import in_current_form
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.namespaces import AttributeType

UNVERSIONED = enums.VERSIONING_BEHAVIOR_UNSPECIFIED
PINNED = enums.VERSIONING_BEHAVIOR_PINNED
AUTO_UPGRADE = enums.VERSIONING_BEHAVIOR_AUTO_UPGRADE

BEHAVIOR_NAMES = {UNVERSIONED: "Unspecified", PINNED: "Pinned", AUTO_UPGRADE: "AutoUpgrade"}
USE_RAMPING = enums.CONTINUE_AS_NEW_VERSIONING_BEHAVIOR_USE_RAMPING_VERSION

_USED_VERSIONS = "TemporalUsedWorkerDeploymentVersions"


class Assignment(NamedTuple):
    """Where a run's tasks belong: the version, and whether they stay on it."""

    behavior: VersioningBehavior.ValueType
    version: str
    """The version's ID, which is empty for the unversioned workers."""


def fill_version(field: WorkerDeploymentVersion, version: str) -> None:
    """Set an empty field to the version with this ID. It stays unset for unversioned workers."""
    if version:
        field.CopyFrom(parse_version(version))


def settled(run: WorkflowRun) -> Assignment:
    """Return what an override says, or else what the last completed workflow task said."""
    info = run.state.versioning.info
    override = info.versioning_override
    if override.HasField("pinned"):
        return Assignment(PINNED, version_id(override.pinned.version))
    behavior = AUTO_UPGRADE if override.auto_upgrade else info.behavior
    return Assignment(behavior, version_id(info.deployment_version))


def effective(run: WorkflowRun) -> Assignment:
    """Return what routes the run's tasks now. A run in transition counts as having moved."""
    if is_in_transition(run):
        transition = run.state.versioning.info.version_transition
        return Assignment(AUTO_UPGRADE, version_id(transition.deployment_version))
    return settled(run)


def is_in_transition(run: WorkflowRun) -> bool:
    """Say whether the run is moving to a version that has yet to complete a workflow task of it."""
    return run.state.versioning.info.HasField("version_transition")


def direct(run: WorkflowRun, directive: VersionDirective) -> None:
    """Fill in what Matching needs to route one of the run's tasks."""
    behavior, version = effective(run)
    if behavior != UNVERSIONED:
        info = run.state.versioning.info
        directive.behavior, directive.revision_number = behavior, info.revision_number
        fill_version(directive.version, version)
        if not run.state.last_started_event_id:
            initial = info.continue_as_new_initial_versioning_behavior
            directive.use_ramping_version = initial == USE_RAMPING


def apply_started(run: WorkflowRun, event: HistoryEvent) -> None:
    started, versioning = event.workflow_execution_started_event_attributes, run.state.versioning
    run.state.is_versioned, info = True, versioning.info
    copy_set(info, started, "versioning_override")
    if started.HasField("inherited_pinned_version"):
        info.behavior = PINNED
        info.deployment_version.CopyFrom(started.inherited_pinned_version)
        copy_set(versioning, started, "declined_target_version_upgrade")
    elif started.HasField("inherited_auto_upgrade_info"):
        inherited = started.inherited_auto_upgrade_info
        info.behavior = AUTO_UPGRADE
        info.deployment_version.CopyFrom(inherited.source_deployment_version)
        info.revision_number = inherited.source_deployment_revision_number
        initial = inherited.continue_as_new_initial_versioning_behavior
        info.continue_as_new_initial_versioning_behavior = initial


def apply_completed(run: WorkflowRun, event: HistoryEvent) -> None:
    completed, versioning = event.workflow_task_completed_event_attributes, run.state.versioning
    before = settled(run), versioning.deployment_name
    run.state.is_versioned, info = True, versioning.info
    versioning.deployment_name = completed.worker_deployment_name
    if version := version_id(completed.deployment_version):
        _note_used(run, version)
    # A task that had started before the transition began does not end it.
    if is_in_transition(run) and effective(run).version == version:
        info.ClearField("version_transition")
    if completed.versioning_behavior != UNVERSIONED:
        info.behavior = completed.versioning_behavior
        info.deployment_version.CopyFrom(completed.deployment_version)
    elif info.behavior != UNVERSIONED:
        info.behavior = UNVERSIONED
        info.ClearField("deployment_version")
    _stay_if_pinned(run)
    if (settled(run), versioning.deployment_name) != before:
        run.visibility_changed = True


def _note_used(run: WorkflowRun, version: str) -> None:
    """Add the version to those that the run has used. The oldest give way if they do not fit."""
    entry = properties.PROPERTIES.of(run).get("")
    listed = entry.search_attributes.indexed_fields.get(_USED_VERSIONS) if entry else None
    used = tuple(json.loads(listed.data)) if listed else ()
    if version not in used:
        used, max_bytes = (*used, version), run.step.limits.search_attribute_value_bytes
        while used and len(encode_value(used, AttributeType.KEYWORD_LIST).data) > max_bytes:
            used = used[1:]
        properties.set_keywords(run, _USED_VERSIONS, used)


def apply_options_updated(run: WorkflowRun, event: HistoryEvent) -> None:
    updated = event.workflow_execution_options_updated_event_attributes
    info = run.state.versioning.info
    if updated.HasField("versioning_override"):
        run.state.is_versioned = run.visibility_changed = True
        info.versioning_override.CopyFrom(in_current_form(updated.versioning_override))
    elif updated.unset_versioning_override and info.HasField("versioning_override"):
        info.ClearField("versioning_override")
        run.visibility_changed = True
    _stay_if_pinned(run)


def _stay_if_pinned(run: WorkflowRun) -> None:
    """Abandon a transition. This is also the way back from a version that fails every task."""
    if is_in_transition(run) and settled(run).behavior == PINNED:
        run.state.versioning.info.ClearField("version_transition")
