"""Markers, in which an SDK records side effects, versions and local activities' results."""

from temporalio.api.command.v1 import RecordMarkerCommandAttributes
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.failures import cut_causes
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow.machine import checks
from tt_persist._kinds.workflow.machine.commands import on_command
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun


@on_command("RECORD_MARKER", read="marker_name details header failure")
def _record(run: WorkflowRun, command: RecordMarkerCommandAttributes) -> HistoryEvent:
    checks.check_name(run, command.marker_name, "MarkerName", "RecordMarkerCommand")
    if sum(value.ByteSize() for value in command.details.values()) > run.step.limits.payload_bytes:
        raise checks.Oversized("RecordMarkerCommandAttributes.Details exceeds size limit.")
    event = run.add_event(types.EVENT_TYPE_MARKER_RECORDED)
    attributes = event.marker_recorded_event_attributes
    attributes.marker_name = command.marker_name
    for name, payloads in command.details.items():
        attributes.details[name].CopyFrom(payloads)
    cut_causes(command.failure)
    copy_set(attributes, command, "header", "failure")
    return run.apply(event)


COMPONENT = Component(
    lifecycle=Lifecycle("marker", {NONE: {types.EVENT_TYPE_MARKER_RECORDED: NONE}}),
    commands=[_record],
)
