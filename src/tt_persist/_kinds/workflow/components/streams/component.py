"""The declaration of a workflow's streams and channels as a component."""

from temporalio.api.enums.v1 import CommandType, ContinueAsNewInitiator
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent, WorkflowTaskStartedEventAttributes

from tt_persist._api.fields import Fields
from tt_persist._api.streams.signals import ADDRESS, is_delivery
from tt_persist._kinds.stream.machine import streams
from tt_persist._kinds.workflow.components.streams import commands, consumed, delivery, state
from tt_persist._kinds.workflow.machine.component import Command, Component, TaskNeed
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist.execution import StreamWrite


def _is_own(event: HistoryEvent) -> bool:
    if event.event_type == types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
        return is_delivery(event)
    return bool(attributes_of(event).workflow_execution.workflow_id == ADDRESS)


def _apply(run: WorkflowRun, event: HistoryEvent) -> None:
    run.state.uses_feeds = True


def _task_need(run: WorkflowRun) -> TaskNeed:
    if not run.state.has_undelivered:
        return TaskNeed.NONE
    # A task cannot be given records until the stream commands before it have committed.
    return TaskNeed.EVENTS_AFTER_COMMIT if commands.UNCONFIRMED.of(run) else TaskNeed.EVENTS


def _deliver(run: WorkflowRun) -> None:
    if _task_need(run) == TaskNeed.EVENTS:
        delivery.deliver(run)


def _advise(run: WorkflowRun, started: WorkflowTaskStartedEventAttributes) -> None:
    started.history_size_bytes += run.state.consumed_bytes


def _hand_over(
    run: WorkflowRun,
    successor: WorkflowRun,
    initiator: ContinueAsNewInitiator.ValueType,
    by_command: bool,
) -> None:
    state.note_successor(run, successor, initiator)
    if by_command:
        state.hand_over(run, successor)


def _removals(run: WorkflowRun) -> list[StreamWrite]:
    held = () if run.state.feeds_handed_to else streams.removal(run)
    return [*held, consumed.removal(run)]


COMPONENT = Component(
    collections=[*state.HOLDINGS, state.STREAM_SUBSCRIPTIONS, state.CHANNEL_SUBSCRIPTIONS],
    flag="uses_feeds",
    commands=[
        Command(
            CommandType.COMMAND_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION,
            "BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES",
            commands.apply,
            Fields(
                read="namespace execution signal_name input control header",
                harmless="child_workflow_only",
            ),
            claims=lambda signal: signal.execution.workflow_id == ADDRESS,
        )
    ],
    claims=_is_own,
    events={
        types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED: _apply,
        types.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED: _apply,
        types.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED: _apply,
    },
    task_need=_task_need,
    before_task_start=_deliver,
    advise=_advise,
    after_commands=lambda run, request, response: commands.confirm(run),
    on_close=state.leave_all,
    on_successor=_hand_over,
    stream_removals=_removals,
)
