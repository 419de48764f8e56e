"""Links to a run's events, which it gives to the other side of a Nexus operation."""

from temporalio.api.common.v1 import Link
from temporalio.api.enums.v1 import EventType

from tt_persist._kinds.workflow.machine.run import WorkflowRun


def link_to_event(run: WorkflowRun, event_id: int, event_type: EventType.ValueType) -> Link:
    link = _link_to_run(run)
    reference = link.workflow_event.event_ref
    reference.event_id, reference.event_type = event_id, event_type
    return link


def link_to_request(run: WorkflowRun, request_id: str, event_type: EventType.ValueType) -> Link:
    """Return a link to the event that a request has added, which has no ID while it is buffered."""
    link = _link_to_run(run)
    reference = link.workflow_event.request_id_ref
    reference.request_id, reference.event_type = request_id, event_type
    return link


def _link_to_run(run: WorkflowRun) -> Link:
    link = Link()
    event = link.workflow_event
    event.namespace = run.step.namespace.name
    event.workflow_id, event.run_id = run.key.workflow_id, run.run_id
    return link
