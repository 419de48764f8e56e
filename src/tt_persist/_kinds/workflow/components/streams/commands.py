"""A workflow's stream and channel commands, which arrive as signals to the reserved address."""

from google.protobuf import json_format
from temporalio.api.command.v1 import SignalExternalWorkflowExecutionCommandAttributes as Signal
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import FailedPrecondition, InvalidArgument, NotFound, ServiceError
from tt_persist._api.streams import checks as feed_checks
from tt_persist._api.streams import signals as feed_signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._kinds.feed_base.feed_pb2 import ChannelSubscription, StreamSubscription
from tt_persist._kinds.stream.machine import streams
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist._kinds.workflow.components.streams import state as feed_state
from tt_persist._kinds.workflow.components.streams.requests import note_appended
from tt_persist._kinds.workflow.components.streams.state import Join, Joined
from tt_persist._kinds.workflow.machine.checks import BadCommand
from tt_persist._kinds.workflow.machine.component import (
    Scratch,
)
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun

UNCONFIRMED = Scratch(list[HistoryEvent])
"""The events of this transition's stream and channel commands."""


class BadFeedCommand(BadCommand):
    fails_the_call = False

    def __init__(self, cause: wire.StreamTaskFailedCause.ValueType, detail: str) -> None:
        name = wire.StreamTaskFailedCause.Name(cause).removeprefix("STREAM_TASK_FAILED_CAUSE_")
        self.cause, self.terminate = WorkflowTaskFailedCause.ValueType(cause), False
        self.message = f"{name.title().replace('_', '')}: {detail}"
        Exception.__init__(self, self.message)


def apply(run: WorkflowRun, signal: Signal, completed_event_id: int) -> HistoryEvent:
    """The event keeps the signal's name, and has the outcome in place of its arguments."""
    command = _parse(run, signal)
    field = command.WhichOneof("command")
    assert field is not None
    transition, cause = _COMMANDS[field]
    run.state.uses_feeds = True
    try:
        if signal.input.payloads and field != "append_stream_records":
            raise InvalidArgument("The command takes no arguments.")
        outcome = transition(run, getattr(command, field), signal.input)  # type: ignore[operator]
    except (InvalidArgument, FailedPrecondition, NotFound) as error:
        raise BadFeedCommand(cause, error.message) from None
    event = run.add_event(types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED)
    sent = event.signal_external_workflow_execution_initiated_event_attributes
    sent.workflow_task_completed_event_id = completed_event_id
    sent.namespace, sent.namespace_id = signal.namespace, run.key.namespace_id
    sent.workflow_execution.CopyFrom(signal.execution)
    sent.signal_name, sent.control = signal.signal_name, signal.control
    sent.input.payloads.append(feed_signals.as_payload(outcome))
    copy_set(sent, signal, "header")
    UNCONFIRMED.of(run).append(event)
    run.needs_task = run.needs_task or not command.quiet
    return event


def confirm(run: WorkflowRun) -> None:
    """Answer the signals. SDKs expect nothing between the events of one task's commands."""
    for initiated in UNCONFIRMED.of(run):
        sent = initiated.signal_external_workflow_execution_initiated_event_attributes
        event = run.add_event(types.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED)
        signaled = event.external_workflow_execution_signaled_event_attributes
        signaled.initiated_event_id, signaled.control = initiated.event_id, sent.control
        signaled.namespace, signaled.namespace_id = run.step.namespace.name, sent.namespace_id
        signaled.workflow_execution.CopyFrom(sent.workflow_execution)


def _parse(run: WorkflowRun, signal: Signal) -> wire.StreamCommand:
    if signal.namespace not in ("", run.step.namespace.name):
        raise InvalidArgument("Streams and channels of another namespace cannot be used.")
    problem = f"A signal to {feed_signals.ADDRESS} must be named by a StreamCommand as JSON"
    try:
        command = json_format.Parse(signal.signal_name, wire.StreamCommand())
    except json_format.ParseError as error:
        raise InvalidArgument(f"{problem}: {str(error)[:200]}") from None
    if command.WhichOneof("command") is None:
        raise InvalidArgument(f"{problem}: it holds no command.")
    return command


def _append(
    run: WorkflowRun, command: wire.AppendStreamRecords, bodies: Payloads
) -> wire.StreamEvent:
    feed_checks.check_name(command.stream_name, "stream name")
    batch = wire.StreamRecords()
    for body in bodies.payloads:
        batch.records.add(body=body, topic=command.topic, metadata=command.metadata)
    if command.finish:
        batch.records.add(kind=wire.STREAM_RECORD_KIND_FINISH)
    feed_checks.check_records(batch.records, run.step.limits)
    stream = streams.open_stream(run, command.stream_name)
    appended = _empty_range(stream.info, stream.info.to_offset)
    streams.append(run, stream, batch)
    appended.to_offset = stream.info.to_offset
    if batch.records:
        stream.finished_by_owner, stream.owner_to_offset = command.finish, appended.to_offset
        note_appended(run, stream.info)
    return wire.StreamEvent(workflow_stream_records_appended=appended)


def _subscribe(run: WorkflowRun, command: wire.SubscribeStream, _: Payloads) -> wire.StreamEvent:
    name, subscriptions = command.stream_name_or_id, feed_state.stream_subscriptions(run)
    feed_checks.check_name(name, "stream name or ID")
    feed_checks.check_position(command.start_position)
    current = [key for key, each in subscriptions.items() if each.subscribe_event_id]
    if name in current:
        raise FailedPrecondition(f"The run is subscribed to the stream {name!r} already.")
    if len(current) >= (limit := run.step.limits.stream_subscriptions_per_run):
        raise FailedPrecondition(f"The run has reached its limit of {limit} stream subscriptions.")
    ticket, info = _find_stream(run, command)
    position = command.start_position
    # A place that has been truncated or deleted is not a fault in the workflow's code. It is
    # reported in a delivery, which the code can catch.
    offset = (
        position.offset if position.HasField("offset") else streams.start_offset(info, position)
    )
    start = _empty_range(info, offset)
    start.standalone = bool(ticket)
    if offset > info.to_offset or command.stream_uid not in ("", info.stream_uid):
        start.stream_uid = ""
    subscription = StreamSubscription(
        consumed=start, subscribe_event_id=run.events.next_id, ticket=ticket
    )
    subscriptions.put(name, subscription)
    if info.finished or offset < info.to_offset or not start.stream_uid:
        subscription.has_more = True
        feed_state.note_undelivered(run)
    return wire.StreamEvent(workflow_stream_subscribed=start)


def _find_stream(run: WorkflowRun, command: wire.SubscribeStream) -> tuple[str, wire.StreamInfo]:
    """The ticket, if the stream stands alone, and the stream. One that is gone has no UID."""
    name = command.stream_name_or_id
    if command.create or name in STREAMS.of(run):
        return "", streams.open_stream(run, name).info
    try:
        joined = join(run, name, run.events.next_id, is_stream=True)
    except NotFound:
        # Only a stream that existed once has a place to go back to.
        if command.start_position.offset:
            return "", wire.StreamInfo(stream=name)
        raise
    return joined.ticket, joined.stream


def _unsubscribe(
    run: WorkflowRun, command: wire.UnsubscribeStream, _: Payloads
) -> wire.StreamEvent:
    name = command.stream_name_or_id
    feed_checks.check_name(name, "stream name or ID")
    subscription = feed_state.stream_subscriptions(run).get(name) or StreamSubscription()
    feed_state.end_stream_subscription(run, name)
    ended = wire.Unsubscribed(name=name, subscribe_event_id=subscription.subscribe_event_id)
    return wire.StreamEvent(workflow_stream_unsubscribed=ended)


def _subscribe_to_channel(
    run: WorkflowRun, command: wire.SubscribeNotificationChannel, _: Payloads
) -> wire.StreamEvent:
    name, subscriptions = command.channel, feed_state.channel_subscriptions(run)
    feed_checks.check_name(name, "channel")
    key = feed_signals.notification_signal(name, linked=False)
    subscription = subscriptions.edit(key)
    if subscription is None:
        count = sum(1 for _key, each in subscriptions.items() if each.subscribe_event_id)
        if count >= (limit := run.step.limits.channel_subscriptions_per_run):
            raise FailedPrecondition(
                f"The run has reached its limit of {limit} channel subscriptions."
            )
        ticket, _info, state = join(run, name, run.events.next_id, is_stream=False)
        subscription = ChannelSubscription(
            channel=name,
            subscribe_event_id=run.events.next_id,
            ticket=ticket,
            sequence=state.sequence,
            last_counter=state.counter,
        )
        subscriptions.put(key, subscription)
        is_ahead = command.HasField("after_counter") and state.counter > command.after_counter
        if is_ahead and state.sequence:
            feed_state.hold(run, subscription, state)
    # What is held has not been seen, which a reset must be able to tell.
    seen = 0 if subscription.HasField("held") else subscription.sequence
    subscribed = wire.ChannelSubscribed(channel=name, sequence=seen)
    return wire.StreamEvent(workflow_notification_channel_subscribed=subscribed)


def _unsubscribe_from_channel(
    run: WorkflowRun, command: wire.UnsubscribeNotificationChannel, _: Payloads
) -> wire.StreamEvent:
    name, subscriptions = command.channel, feed_state.channel_subscriptions(run)
    feed_checks.check_name(name, "channel")
    key, ended = feed_signals.notification_signal(name, linked=False), wire.Unsubscribed(name=name)
    if (subscription := subscriptions.get(key)) is not None:
        ended.subscribe_event_id = subscription.subscribe_event_id
        feed_state.leave(run, name, subscription.ticket, is_stream=False)
        subscriptions.remove(key)
    return wire.StreamEvent(workflow_notification_channel_unsubscribed=ended)


def join(run: WorkflowRun, name: str, event_id: int, *, is_stream: bool) -> Joined:
    answer: Joined | ServiceError = run.step.ask(Join(run.run_id, is_stream, name, event_id))
    if isinstance(answer, ServiceError):
        raise answer
    return answer


def _empty_range(info: wire.StreamInfo, offset: int) -> wire.StreamRange:
    return wire.StreamRange(
        stream=info.stream, stream_uid=info.stream_uid, from_offset=offset, to_offset=offset
    )


_COMMANDS = {
    "append_stream_records": (_append, wire.STREAM_TASK_FAILED_CAUSE_BAD_APPEND_STREAM_RECORDS),
    "subscribe_stream": (_subscribe, wire.STREAM_TASK_FAILED_CAUSE_BAD_SUBSCRIBE_STREAM),
    "unsubscribe_stream": (_unsubscribe, wire.STREAM_TASK_FAILED_CAUSE_BAD_SUBSCRIBE_STREAM),
    "subscribe_notification_channel": (
        _subscribe_to_channel,
        wire.STREAM_TASK_FAILED_CAUSE_BAD_SUBSCRIBE_NOTIFICATION_CHANNEL,
    ),
    "unsubscribe_notification_channel": (
        _unsubscribe_from_channel,
        wire.STREAM_TASK_FAILED_CAUSE_BAD_UNSUBSCRIBE_NOTIFICATION_CHANNEL,
    ),
}
