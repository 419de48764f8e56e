"""The declaration of versioning as a component, with what clients are shown of it."""

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.workflow.v1 import WorkflowExecutionInfo, WorkflowExecutionVersioningInfo
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from tt_persist._api.search_attributes import encode_value
from tt_persist._api.versions import legacy_version_id
from tt_persist._kinds.workflow.components.versioning import inheritance, options, state, tasks
from tt_persist._kinds.workflow.machine.component import Component, Versioning
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.namespaces import AttributeType


def _summarize(run: WorkflowRun, info: WorkflowExecutionInfo) -> None:
    versioning, (behavior, version) = run.state.versioning, state.settled(run)
    info.worker_deployment_name = version.partition(":")[0] or versioning.deployment_name
    for name, keyword in (
        ("TemporalWorkerDeployment", info.worker_deployment_name),
        ("TemporalWorkerDeploymentVersion", version),
        ("TemporalWorkflowVersioningBehavior", state.BEHAVIOR_NAMES[behavior] if behavior else ""),
    ):
        if keyword:
            value = encode_value(keyword, AttributeType.KEYWORD)
            info.search_attributes.indexed_fields[name].CopyFrom(value)
    if behavior != state.UNVERSIONED:
        _show(versioning.info, info.versioning_info)
        # Only the description shows these two, which change without a new visibility record.
        info.versioning_info.ClearField("version_transition")
        info.versioning_info.ClearField("revision_number")


def _describe(run: WorkflowRun, response: DescribeWorkflowExecutionResponse) -> None:
    if run.state.versioning.HasField("info"):
        _show(run.state.versioning.info, response.workflow_execution_info.versioning_info)


def _show(info: WorkflowExecutionVersioningInfo, shown: WorkflowExecutionVersioningInfo) -> None:
    """Copy the versioning, and add the deprecated fields that older clients read."""
    shown.CopyFrom(info)
    if info.HasField("deployment_version"):
        shown.version = legacy_version_id(info.deployment_version)
    transition, override = shown.version_transition, shown.versioning_override
    if info.HasField("version_transition"):
        transition.version = legacy_version_id(transition.deployment_version)
    if override.auto_upgrade:
        override.behavior = state.AUTO_UPGRADE
    elif override.HasField("pinned"):
        override.behavior = state.PINNED
        override.pinned_version = legacy_version_id(override.pinned.version)


COMPONENT = Component(
    flag="is_versioned",
    events={types.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED: state.apply_options_updated},
    versioning=Versioning(
        apply_started=state.apply_started,
        apply_completed=state.apply_completed,
        settled=state.settled,
        direct=state.direct,
        admit_workflow_task=tasks.admit_workflow_task,
        admit_activity=tasks.admit_activity,
        record_completed=tasks.record_completed,
        restrict=tasks.restrict,
        bequeath=inheritance.bequeath,
        change_after_reset=options.change_after_reset,
    ),
    advise=tasks.advise,
    holds_back=tasks.holds_back,
    summarize=_summarize,
    describe=_describe,
)
