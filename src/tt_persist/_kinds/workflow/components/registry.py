"""The list of a workflow's components. A new one needs its module and a line here."""

from tt_persist._kinds.workflow.components import (
    callbacks,
    children,
    external,
    markers,
    pausing,
    properties,
    signals,
    timers,
    updates,
)
from tt_persist._kinds.workflow.components.activities import component as activities
from tt_persist._kinds.workflow.components.nexus import component as nexus
from tt_persist._kinds.workflow.components.streams import component as streams
from tt_persist._kinds.workflow.components.versioning import component as versioning
from tt_persist._kinds.workflow.machine import builds, closing, start, workflow_task
from tt_persist._kinds.workflow.machine.component import Components
from tt_persist._kinds.workflow.machine.run import WorkflowRun

# Events are applied, hooks run and equal deadlines are reached in this order. The core comes
# first, and declares its own events and commands as any component does.
COMPONENTS = WorkflowRun.components = Components(
    start.COMPONENT,
    workflow_task.COMPONENT,
    closing.COMPONENT,
    builds.COMPONENT,
    properties.COMPONENT,
    versioning.COMPONENT,
    markers.COMPONENT,
    timers.COMPONENT,
    activities.COMPONENT,
    updates.COMPONENT,
    signals.COMPONENT,
    streams.COMPONENT,
    children.COMPONENT,
    external.COMPONENT,
    nexus.COMPONENT,
    pausing.COMPONENT,
    callbacks.COMPONENT,
)
