"""An operator's changes to a run's options, which are its versioning override and its priority."""

import copy
from typing import Final

from google.protobuf.field_mask_pb2 import FieldMask
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.workflow.v1 import PostResetOperation, WorkflowExecutionOptions
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import FailedPrecondition
from tt_persist._kinds.workflow.components.versioning import queues, state
from tt_persist._kinds.workflow.components.versioning.overrides import in_current_form, pinned_by
from tt_persist._kinds.workflow.machine import buffer, redispatch, workflow_task
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

_OVERRIDE: Final = "versioning_override"


def update(
    run: WorkflowRun, request: api.UpdateWorkflowExecutionOptionsRequest
) -> api.UpdateWorkflowExecutionOptionsResponse:
    """Change the options, and move the waiting tasks. A task that a worker has may finish there."""
    run.require_open()
    wanted, before = copy.deepcopy(request.workflow_execution_options), state.effective(run)
    override, queue = wanted.versioning_override, run.state.task_queue
    if override.HasField("pinned") and not override.pinned.HasField("version"):
        if before.behavior != state.PINNED:
            raise FailedPrecondition(
                "must specify a specific pinned override version because workflow with id "
                f"{run.key.workflow_id} has behavior {state.BEHAVIOR_NAMES[before.behavior]} and "
                "is not yet pinned to any version"
            )
        state.fill_version(override.pinned.version, before.version)
    if (version := pinned_by(override)) is not None:
        queues.require_version(queues.routing_of(run, queue), queue, version)
    priority = copy.deepcopy(run.state.priority)
    options = _change(run, wanted, request.update_mask, request.identity)
    if has_moved := state.effective(run) != before:
        workflow_task.clear_sticky(run)
    if has_moved or run.state.priority != priority:
        redispatch.pending_tasks(run)
    return api.UpdateWorkflowExecutionOptionsResponse(workflow_execution_options=options)


def change_after_reset(run: WorkflowRun, operation: PostResetOperation) -> None:
    """Change the options of the run that a reset is making, before it dispatches any task."""
    asked = operation.update_workflow_options
    _change(run, asked.workflow_execution_options, asked.update_mask, "")


def _change(
    run: WorkflowRun, wanted: WorkflowExecutionOptions, mask: FieldMask, identity: str
) -> WorkflowExecutionOptions:
    """Record the masked options, unless the run has them already, and return all its options."""
    current = WorkflowExecutionOptions()
    copy_set(current, run.state.versioning.info, _OVERRIDE)
    copy_set(current, run.state, "priority")
    options = copy.deepcopy(current)
    for path in mask.paths:
        name, _, part = path.partition(".")
        if name == "priority" and part:
            setattr(options.priority, part, getattr(wanted.priority, part))
        else:
            options.ClearField(name)  # type: ignore[arg-type]
            copy_set(options, wanted, name)
    override = options.versioning_override
    override = in_current_form(override) if options.HasField(_OVERRIDE) else override
    if override == current.versioning_override and options.priority == current.priority:
        return options
    event = buffer.add_outside_event(run, types.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED)
    run.needs_task, event.worker_may_ignore = False, True
    updated = event.workflow_execution_options_updated_event_attributes
    updated.identity, updated.unset_versioning_override = identity, not options.HasField(_OVERRIDE)
    copy_set(updated, options, _OVERRIDE, "priority")
    if current.HasField("priority"):
        updated.priority.SetInParent()  # An event without one would leave it as it is.
    run.apply(event)
    if override.HasField("pinned") and override != current.versioning_override:
        run.intents.append(WorkflowIntent(reactivate_version=override.pinned.version))
    return options
