"""A workflow's stream and channel commands, which arrive as signals to the reserved address."""

from typing import NamedTuple

from google.protobuf import json_format
from temporalio.api.command.v1 import SignalExternalWorkflowExecutionCommandAttributes as Signal
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import FailedPrecondition, InvalidArgument, NotFound, ServiceError
from tt_persist._api.streams import checks, signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.text import camel_case
from tt_persist._kinds.feed_base import feed_pb2
from tt_persist._kinds.stream.machine import streams
from tt_persist._kinds.workflow.components.streams import requests, subscriptions
from tt_persist._kinds.workflow.components.streams.subscriptions import TO_CHANNELS, TO_STREAMS
from tt_persist._kinds.workflow.machine.checks import BadCommand
from tt_persist._kinds.workflow.machine.component import Scratch
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun

UNCONFIRMED = Scratch(list[HistoryEvent])
"""The events of this transition's stream and channel commands."""

_MALFORMED = f"A signal to {signals.ADDRESS} must be named by a StreamCommand as JSON"


class BadFeedCommand(BadCommand):
    """A refused command, which fails its task with a cause that Temporal's enum lacks."""

    fails_the_call = False

    def __init__(self, command: str, detail: str) -> None:
        # Each command has a cause that is named after it, but for the two that share one.
        name = f"bad_{command}".replace("unsubscribe_stream", "subscribe_stream")
        cause = wire.StreamTaskFailedCause.Value(f"STREAM_TASK_FAILED_CAUSE_{name.upper()}")
        self.cause, self.terminate = WorkflowTaskFailedCause.ValueType(cause), False
        self.message = f"{camel_case(name)}: {detail}"
        Exception.__init__(self, self.message)


class Join(NamedTuple):
    """The question that subscribes the run to a standalone feed. The answer may be a refusal.

    It is asked before the subscription commits, so no notification falls between the two. If
    that commit never comes, the feed drops the run when it first finds it unsubscribed.
    """

    run_id: str
    is_stream: bool
    name: str
    event_id: int
    """The command's event. Each command joins anew, as an earlier request to leave may be late."""


Joined = tuple[str, feed_pb2.JoinFeedResponse]
"""The ticket (a random ID) under which the feed lists the run, and the feed's state."""


def join(run: WorkflowRun, name: str, event_id: int, *, is_stream: bool) -> Joined:
    answer: Joined | ServiceError = run.step.ask(Join(run.run_id, is_stream, name, event_id))
    if isinstance(answer, ServiceError):
        raise answer
    return answer


def handle(run: WorkflowRun, signal: Signal) -> HistoryEvent:
    """Carry out a command. Its event keeps the signal's name, with the outcome as its argument."""
    command = _parse(run, signal)
    field = command.WhichOneof("command")
    if field is None:
        raise InvalidArgument(f"{_MALFORMED}: it holds no command.")
    event = run.add_event(types.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED)
    sent = event.signal_external_workflow_execution_initiated_event_attributes
    sent.namespace, sent.namespace_id = signal.namespace, run.key.namespace_id
    sent.workflow_execution.CopyFrom(signal.execution)
    sent.signal_name, sent.control = signal.signal_name, signal.control
    copy_set(sent, signal, "header")
    try:
        match field:
            case "append_stream_records":
                _append(run, event, command.append_stream_records, signal.input)
            case _ if signal.input.payloads:
                raise InvalidArgument("The command takes no arguments.")
            case "subscribe_stream":
                _subscribe(run, event, command.subscribe_stream)
            case "unsubscribe_stream":
                _unsubscribe(run, event, command.unsubscribe_stream.stream_name_or_id)
            case "subscribe_notification_channel":
                _listen(run, event, command.subscribe_notification_channel)
            case "unsubscribe_notification_channel":
                _stop_listening(run, event, command.unsubscribe_notification_channel.channel)
    except (InvalidArgument, FailedPrecondition, NotFound) as error:
        raise BadFeedCommand(field, error.message) from None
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
    try:
        return json_format.Parse(signal.signal_name, wire.StreamCommand())
    except json_format.ParseError as error:
        raise InvalidArgument(f"{_MALFORMED}: {str(error)[:200]}") from None


def _record(run: WorkflowRun, event: HistoryEvent, outcome: wire.StreamEvent) -> None:
    """Complete the command's event with its outcome, and apply it."""
    sent = event.signal_external_workflow_execution_initiated_event_attributes
    sent.input.payloads.append(signals.as_payload(outcome))
    subscriptions.apply(run, event, outcome)


def _append(
    run: WorkflowRun, event: HistoryEvent, command: wire.AppendStreamRecords, bodies: Payloads
) -> None:
    checks.check_name(command.stream_name, "stream name")
    batch = wire.StreamRecords()
    for body in bodies.payloads:
        batch.records.add(body=body, topic=command.topic, metadata=command.metadata)
    if command.finish:
        batch.records.add(kind=wire.STREAM_RECORD_KIND_FINISH)
    checks.check_records(batch.records, run.step.limits)
    stream = streams.open_stream(run, command.stream_name)
    appended = _empty_range(stream.info, stream.info.to_offset)
    streams.append(run, stream, batch)
    appended.to_offset = stream.info.to_offset
    _record(run, event, wire.StreamEvent(workflow_stream_records_appended=appended))
    if batch.records:
        stream.finished_by_owner, stream.owner_to_offset = command.finish, appended.to_offset
        requests.note_growth(run, appended.stream, appended.stream_uid, appended.to_offset)


def _subscribe(run: WorkflowRun, event: HistoryEvent, command: wire.SubscribeStream) -> None:
    name, position = command.stream_name_or_id, command.start_position
    checks.check_name(name, "stream name or ID")
    checks.check_position(position)
    current = [key for key, each in TO_STREAMS.of(run).items() if each.subscribe_event_id]
    if name in current:
        raise FailedPrecondition(f"The run is subscribed to the stream {name!r} already.")
    if len(current) >= (limit := run.step.limits.stream_subscriptions_per_run):
        raise FailedPrecondition(f"The run has reached its limit of {limit} stream subscriptions.")
    ticket, info = _find_stream(run, event, command)
    # A position that has been truncated or deleted is not a fault in the workflow's code. It is
    # reported in a delivery, which the code can catch.
    is_given = position.HasField("offset")
    offset = position.offset if is_given else streams.start_offset(info, position)
    start = _empty_range(info, offset)
    start.standalone = bool(ticket)
    if offset > info.to_offset or command.stream_uid not in ("", info.stream_uid):
        start.stream_uid = ""
    _record(run, event, wire.StreamEvent(workflow_stream_subscribed=start))
    subscription = TO_STREAMS.of(run).edit(name)
    assert subscription is not None
    subscription.ticket = ticket
    subscription.has_more = info.finished or offset < info.to_offset or not start.stream_uid
    if subscription.has_more:
        subscriptions.note_undelivered(run)


def _find_stream(
    run: WorkflowRun, event: HistoryEvent, command: wire.SubscribeStream
) -> tuple[str, wire.StreamInfo]:
    """Return the ticket, if the stream stands alone, and the stream, which has no UID if gone."""
    name = command.stream_name_or_id
    if command.create or name in streams.STREAMS.of(run):
        return "", streams.open_stream(run, name).info
    try:
        ticket, joined = join(run, name, event.event_id, is_stream=True)
    except NotFound:
        # Only a stream that existed once has a position to go back to.
        if command.start_position.offset:
            return "", wire.StreamInfo(stream=name)
        raise
    return ticket, joined.stream


def _unsubscribe(run: WorkflowRun, event: HistoryEvent, name: str) -> None:
    checks.check_name(name, "stream name or ID")
    entry = TO_STREAMS.of(run).get(name) or feed_pb2.StreamSubscription()
    ended = wire.Unsubscribed(name=name, subscribe_event_id=entry.subscribe_event_id)
    _record(run, event, wire.StreamEvent(workflow_stream_unsubscribed=ended))


def _listen(
    run: WorkflowRun, event: HistoryEvent, command: wire.SubscribeNotificationChannel
) -> None:
    name, entries = command.channel, TO_CHANNELS.of(run)
    checks.check_name(name, "channel")
    key, outcome = signals.notification_signal(name, linked=False), wire.StreamEvent()
    # The event's sequence is zero if a notification is held, so that a reset delivers it too.
    seen = outcome.workflow_notification_channel_subscribed
    seen.channel = name
    if (subscription := entries.get(key)) is not None:
        seen.sequence = 0 if subscription.HasField("held") else subscription.sequence
        _record(run, event, outcome)
        return
    count = sum(1 for _key, each in entries.items() if each.subscribe_event_id)
    if count >= (limit := run.step.limits.channel_subscriptions_per_run):
        raise FailedPrecondition(f"The run has reached its limit of {limit} channel subscriptions.")
    ticket, joined = join(run, name, event.event_id, is_stream=False)
    state = joined.channel_state
    is_ahead = command.HasField("after_counter") and state.counter > command.after_counter
    seen.sequence = 0 if is_ahead else state.sequence
    _record(run, event, outcome)
    subscription = entries.edit(key)
    assert subscription is not None
    subscription.ticket, subscription.last_counter = ticket, state.counter
    if is_ahead and state.sequence:
        subscriptions.hold(run, subscription, state)


def _stop_listening(run: WorkflowRun, event: HistoryEvent, name: str) -> None:
    checks.check_name(name, "channel")
    key = signals.notification_signal(name, linked=False)
    entry = TO_CHANNELS.of(run).get(key) or feed_pb2.ChannelSubscription()
    ended = wire.Unsubscribed(name=name, subscribe_event_id=entry.subscribe_event_id)
    _record(run, event, wire.StreamEvent(workflow_notification_channel_unsubscribed=ended))


def _empty_range(info: wire.StreamInfo, offset: int) -> wire.StreamRange:
    return wire.StreamRange(
        stream=info.stream, stream_uid=info.stream_uid, from_offset=offset, to_offset=offset
    )
