"""The core of a workflow reaches its components only through their declarations."""

from unittest import mock

import pytest
from temporalio.api.command.v1 import Command as WireCommand
from temporalio.api.enums.v1 import CommandType, EventType

from tests.frontend.test_fields import faults
from tests.scenarios import commands as c
from tests.workflow.support import Driven
from tt_persist._api.fields import Fields
from tt_persist._api.times import SECOND_NS, timestamp_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.workflow.components.nexus import component as nexus
from tt_persist._kinds.workflow.components.registry import COMPONENTS
from tt_persist._kinds.workflow.machine import buffer
from tt_persist._kinds.workflow.machine.commands import ATTRIBUTES
from tt_persist._kinds.workflow.machine.component import Command, Component, Components, Deadlines
from tt_persist._kinds.workflow.machine.rebuild import events_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import PendingTimer


def test_every_field_of_every_command_is_classed():
    assert len(COMPONENTS.commands) >= 14
    for command_type, declared in COMPONENTS.commands.items():
        descriptor = WireCommand.DESCRIPTOR.fields_by_name[ATTRIBUTES[command_type]].message_type
        assert [fault for each in declared for fault in faults(descriptor, each.fields)] == []


SCHEDULED = EventType.EVENT_TYPE_NEXUS_OPERATION_SCHEDULED
TIMED_OUT = EventType.EVENT_TYPE_NEXUS_OPERATION_TIMED_OUT
SCHEDULE = CommandType.COMMAND_TYPE_SCHEDULE_NEXUS_OPERATION
OPERATIONS = Collection("z", "operations", PendingTimer)


def _schedule(run, command):
    event = run.add_event(SCHEDULED)
    event.nexus_operation_scheduled_event_attributes.SetInParent()
    return run.apply(event)


def _apply_scheduled(run, event):
    operation = PendingTimer(fire_at_ns=timestamp_ns(event.event_time) + SECOND_NS)
    OPERATIONS.of(run).put(event.event_id, operation)
    run.add_deadline(DEADLINES, event.event_id, operation)


def _time_out(run, key, operation):
    event = buffer.add_outside_event(run, TIMED_OUT)
    event.nexus_operation_timed_out_event_attributes.scheduled_event_id = int(key)
    run.apply(event)


def _apply_timed_out(run, event):
    OPERATIONS.of(run).remove(event.nexus_operation_timed_out_event_attributes.scheduled_event_id)


DEADLINES = Deadlines(OPERATIONS, lambda operation: operation.fire_at_ns, _time_out)


@pytest.fixture
def toy(monkeypatch):
    """Add a component whose operations time out after a second."""
    component = Component(
        collections=[OPERATIONS],
        commands=[
            Command(SCHEDULE, "BAD_SCHEDULE_NEXUS_OPERATION_ATTRIBUTES", _schedule, Fields())
        ],
        events={SCHEDULED: _apply_scheduled, TIMED_OUT: _apply_timed_out},
        deadlines=DEADLINES,
        after_commands=mock.Mock(),
        on_close=mock.Mock(),
    )
    # Every type of command is in use, so it borrows those of Nexus.
    others = [each for each in COMPONENTS.all if each is not nexus.COMPONENT]
    monkeypatch.setattr(WorkflowRun, "components", Components(*others, component))
    return component


def test_a_component_is_one_declaration_and_one_registration(toy):
    driven = Driven()
    driven.start_task()
    command = WireCommand(command_type=SCHEDULE, schedule_nexus_operation_command_attributes={})
    driven.complete_task(c.timer(after=c.duration(2)), command)
    assert len(OPERATIONS.of(driven.run)) == 1
    driven.wait(2)
    assert [event.event_type for event in events_in(driven.history)][-3:] == [
        TIMED_OUT,
        EventType.EVENT_TYPE_TIMER_FIRED,
        EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    ]
    driven.start_task()
    driven.complete_task(command, c.complete())
    toy.on_close.assert_called_once_with(driven.run)


def test_a_run_that_does_not_use_a_component_runs_none_of_its_hooks(toy):
    driven = Driven()
    driven.start_task()
    driven.complete_task(c.timer(after=c.duration(1)))
    driven.wait(1)
    driven.start_task()
    driven.complete_task(c.complete())
    assert not driven.run.is_open
    toy.after_commands.assert_not_called()
    toy.on_close.assert_not_called()
