"""The declaration of a workflow's streams and channels as a component."""

from temporalio.api.enums.v1 import CommandType
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent, WorkflowTaskStartedEventAttributes

from tt_persist._api.fields import Fields
from tt_persist._api.streams.signals import ADDRESS, is_delivery
from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.stream.machine import streams
from tt_persist._kinds.workflow.components.streams import commands, delivery, subscriptions
from tt_persist._kinds.workflow.components.streams.handover import on_successor
from tt_persist._kinds.workflow.machine.component import Command, Component
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import StreamWrite


def _is_own(event: HistoryEvent) -> bool:
    if event.event_type == types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
        return is_delivery(event)
    return bool(attributes_of(event).workflow_execution.workflow_id == ADDRESS)


def _advise(run: WorkflowRun, started: WorkflowTaskStartedEventAttributes) -> None:
    started.history_size_bytes += run.state.consumed_bytes


def _removals(run: WorkflowRun) -> list[StreamWrite]:
    held = () if run.state.feeds_handed_to else streams.removals(run)
    copies = StreamWrite(run.run_id, keep_from=run.events.next_id)
    return [*held, copies]


COMPONENT = Component(
    collections=[*streams.COLLECTIONS, *channels.COLLECTIONS, *subscriptions.COLLECTIONS],
    flag="uses_feeds",
    commands=[
        Command(
            CommandType.COMMAND_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION,
            "BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES",
            commands.handle,
            Fields(
                read="namespace execution signal_name input control header",
                harmless="child_workflow_only",
            ),
            claims=lambda signal: signal.execution.workflow_id == ADDRESS,
        )
    ],
    claims=_is_own,
    events={
        types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED: subscriptions.apply,
        types.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED: subscriptions.apply,
        types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED: subscriptions.apply,
    },
    task_need=delivery.task_need,
    before_task_start=delivery.deliver,
    advise=_advise,
    after_commands=lambda run, request, response: commands.confirm(run),
    on_close=subscriptions.leave_all,
    on_successor=on_successor,
    stream_removals=_removals,
)
