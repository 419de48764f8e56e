"""The transitions and reads with which outside requests reach a workflow's feeds."""

from temporalio.api.common.v1 import Execution
from temporalio.api.enums.v1 import ExecutionType, WorkflowExecutionStatus

from tt_persist._api.errors import not_found
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.signals import notification_signal
from tt_persist._kinds.channel.machine import channels
from tt_persist._kinds.channel.machine.channels import CHANNELS
from tt_persist._kinds.feed_base import feed_pb2
from tt_persist._kinds.stream.machine import producers, streams
from tt_persist._kinds.stream.machine.streams import STREAMS
from tt_persist._kinds.stream.stream_pb2 import StoredStream
from tt_persist._kinds.workflow.components.streams import activities, subscriptions
from tt_persist._kinds.workflow.components.streams.subscriptions import TO_CHANNELS, TO_STREAMS
from tt_persist._kinds.workflow.machine.fields import next_run_id_in
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def as_owner(run: WorkflowRun) -> Execution:
    kind = ExecutionType.EXECUTION_TYPE_WORKFLOW
    return Execution(type=kind, business_id=run.key.workflow_id, run_id=run.run_id)


def open_producer(
    run: WorkflowRun,
    request: wire.OpenProducerRequest,
    execution: activities.ActivityExecution | None,
) -> wire.OpenProducerResponse:
    stream = _open_stream(run, request.stream)
    if execution is None:
        return producers.open_named(run, stream, request)
    return activities.open_for(run, stream, execution, request.handle_id)


def _open_stream(run: WorkflowRun, name: str) -> StoredStream:
    # The run may have closed because of the very records that a producer now repeats.
    if name not in STREAMS.of(run):
        run.require_open()
    run.state.uses_feeds = True
    return streams.open_stream(run, name)


def append(run: WorkflowRun, request: wire.AppendStreamRequest) -> wire.AppendStreamResponse:
    stream = _open_stream(run, request.stream)
    response = producers.append(run, stream, request)
    if request.close and run.has_started_task:
        activities.note_closed(run, stream, request.producer_id)
    if response.to_offset > response.from_offset:
        run.require_open()
        note_growth(run, request.stream, stream.info.stream_uid, response.to_offset)
    return response


def note_growth(run: WorkflowRun, name: str, stream_uid: str, to_offset: int) -> bool:
    """Note a stream's new end for the run's subscription, and say whether it has one."""
    entry = TO_STREAMS.of(run).edit(name)
    if entry is None or not entry.subscribe_event_id or entry.consumed.stream_uid != stream_uid:
        return False
    if to_offset > entry.consumed.to_offset:
        entry.has_more = True
        subscriptions.note_undelivered(run)
    return True


def notify(run: WorkflowRun, request: wire.NotifyChannelRequest) -> wire.NotifyChannelResponse:
    run.require_open()
    notification = channels.accept(run, request)
    subscriptions.hold(run, subscriptions.linked(run, request.channel), notification)
    return wire.NotifyChannelResponse(sequence=notification.sequence)


def register(
    run: WorkflowRun, request: wire.RegisterChannelListenerRequest
) -> wire.ChannelListener:
    run.require_open()
    run.state.uses_feeds = True
    return channels.register(run, request)


def wake_subscriber(run: WorkflowRun, request: feed_pb2.WakeSubscriberRequest) -> None:
    """Take a standalone feed's wake-up, or raise `NotFound` so that it forgets the run."""
    run.require_open()
    wake = request.notification
    if request.stream_uid:
        if note_growth(run, wake.channel, request.stream_uid, wake.counter):
            return
    elif subscription := TO_CHANNELS.of(run).edit(notification_signal(wake.channel, linked=False)):
        if wake.sequence > subscription.sequence:
            subscriptions.hold(run, subscription, wake)
        return
    raise not_found("the run is not subscribed")


def look_for_stream(run: WorkflowRun, member: feed_pb2.FeedMembership) -> None:
    """Have the next workflow task read the stream, although no record was announced."""
    subscription = TO_STREAMS.of(run).edit(member.name)
    if run.is_open and subscription is not None and subscription.ticket == member.ticket:
        subscription.has_more = True
        subscriptions.note_undelivered(run)


def stream_info(run: WorkflowRun, name: str) -> wire.StreamInfo:
    """Describe the run's stream. One that has not been created yet is empty, and has no UID."""
    info = wire.StreamInfo(stream=name, owner=as_owner(run))
    if stream := STREAMS.of(run).get(name):
        info.MergeFrom(stream.info)
    return info


def interruption(run: WorkflowRun) -> wire.StreamInterruption | None:
    """Describe how the closed run has cut short its unfinished streams, unless it completed."""
    if run.state.status == WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_COMPLETED:
        return None
    next_run_id = next_run_id_in(run.events.get(run.events.next_id - 1))
    return wire.StreamInterruption(status=run.state.status, next_run_id=next_run_id)


def describe_subscriptions(run: WorkflowRun) -> wire.DescribeSubscriptionsResponse:
    response = wire.DescribeSubscriptionsResponse()
    response.streams.extend(stream_info(run, name) for name, _ in sorted(STREAMS.of(run).items()))
    for name, reading in sorted(TO_STREAMS.of(run).items()):
        if reading.subscribe_event_id:
            response.stream_subscriptions.add(
                stream_name_or_id=name,
                subscribe_event_id=reading.subscribe_event_id,
                next_offset=reading.consumed.to_offset,
            )
    for _, listening in sorted(TO_CHANNELS.of(run).items()):
        if listening.subscribe_event_id:
            response.channel_subscriptions.append(_describe_channel(run, listening))
    for name, channel in sorted(CHANNELS.of(run).items()):
        own = TO_CHANNELS.of(run).get(notification_signal(name, linked=True))
        info = _describe_channel(run, own or feed_pb2.ChannelSubscription(channel=name))
        info.listener_count = channel.listener_count
        info.accepted_count = channels.accepted_count(channel)
        info.retained_count = channels.retained_count(channel)
        response.channel_subscriptions.append(info)
    return response


def _describe_channel(
    run: WorkflowRun, subscription: feed_pb2.ChannelSubscription
) -> wire.ChannelSubscriptionInfo:
    event_id = subscription.subscribe_event_id
    is_under_way = run.is_open and subscription.delivered_event_id > run.state.last_started_event_id
    return wire.ChannelSubscriptionInfo(
        channel=subscription.channel,
        kind=wire.CHANNEL_KIND_INDEPENDENT if event_id else wire.CHANNEL_KIND_LINKED,
        subscribe_event_id=event_id,
        last_counter=subscription.last_counter,
        held_counter=subscription.held.counter if subscription.HasField("held") else None,
        scheduled_counter=subscription.delivered_counter if is_under_way else None,
    )
