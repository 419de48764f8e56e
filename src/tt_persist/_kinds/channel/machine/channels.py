"""A channel: its folded state, its latest notifications and its listeners.

Every notification wakes the listeners, whatever its counter, since only they know what they have
read. So order and repeats are judged by the channel's own sequence. Counters matter only to `fold`.
"""

from tt_persist._api.errors import FailedPrecondition, not_found
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.times import set_ns
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.channel.channel_pb2 import StoredChannel, StoredListener
from tt_persist._kinds.feed_base.machine import Holder, is_half_full, within

CHANNELS = Collection("C", "channels", StoredChannel)
LISTENERS = Collection("L", "listeners", StoredListener)
NOTIFICATIONS = Collection("N", "notifications", wire.Notification)
"""The retained notifications, keyed by their sequence `within` their channel."""
COLLECTIONS = (CHANNELS, LISTENERS, NOTIFICATIONS)

_MAX_POLL_BYTES = 2 * 1024 * 1024


def fold(into: wire.Notification, later: wire.Notification) -> None:
    """Merge a later notification into an earlier one, keeping that with the higher counter."""
    if later.counter >= into.counter:
        into.CopyFrom(later)
    into.sequence = later.sequence


def open_channel(run: Holder, name: str) -> StoredChannel:
    """Return the channel for editing, and create it if it is missing."""
    channels = CHANNELS.of(run)
    if (channel := channels.edit(name)) is None:
        if len(channels) >= (limit := run.step.limits.channel_subscriptions_per_run):
            raise FailedPrecondition(f"The run has reached its limit of {limit} linked channels.")
        channel = StoredChannel(state=wire.Notification(channel=name))
        channels.put(name, channel)
    return channel


def accept(run: Holder, request: wire.NotifyChannelRequest) -> wire.Notification:
    """Give the notification its sequence and retain it, dropping the oldest if need be."""
    name, retained = request.channel, NOTIFICATIONS.of(run)
    channel = open_channel(run, name)
    if not channel.state.sequence:
        # A poller may hold a sequence of an expired channel of this name. No channel accepts one
        # notification per microsecond, so the clock in microseconds is above any such sequence.
        channel.base_sequence = run.step.now_ns // 1000
        channel.state.sequence = channel.dropped_sequence = channel.base_sequence
    notification = wire.Notification(
        channel=name,
        counter=request.counter,
        metadata=request.metadata,
        linked_to=request.execution if request.HasField("execution") else None,
        sequence=channel.state.sequence + 1,
    )
    fold(channel.state, notification)
    channel.last_identity = request.identity
    retained.put(within(name, notification.sequence), notification)
    kept = run.step.limits.channel_notifications
    if is_half_full(run):
        kept = min(kept, retained_count(channel) - 2)
    while retained_count(channel) > max(kept, 1):
        channel.dropped_sequence += 1
        retained.remove(within(name, channel.dropped_sequence))
    return notification


def accepted_count(channel: StoredChannel) -> int:
    return channel.state.sequence - channel.base_sequence


def retained_count(channel: StoredChannel) -> int:
    return channel.state.sequence - channel.dropped_sequence


def add_listener(run: Holder, name: str, listener_id: str) -> StoredListener:
    """Return the listener for editing. A new one starts after the latest notification."""
    channel, listeners = open_channel(run, name), LISTENERS.of(run)
    if (stored := listeners.edit(within(name, listener_id))) is None:
        if channel.listener_count >= (limit := run.step.limits.channel_listeners):
            raise FailedPrecondition(f"{name!r} has reached its limit of {limit} listeners.")
        if is_half_full(run):
            raise FailedPrecondition(f"The owner of {name!r} has no room for another listener.")
        stored = StoredListener()
        stored.listener.listener_id = listener_id
        stored.listener.acknowledged_sequence = channel.state.sequence
        set_ns(stored.listener.registered_time, run.step.now_ns)
        listeners.put(within(name, listener_id), stored)
        channel.listener_count += 1
    return stored


def remove_listener(run: Holder, name: str, listener_id: str) -> None:
    LISTENERS.of(run).remove(within(name, listener_id))
    open_channel(run, name).listener_count -= 1


def register(run: Holder, request: wire.RegisterChannelListenerRequest) -> wire.ChannelListener:
    _polling_listener(run, request.channel, request.listener_id)
    listener = add_listener(run, request.channel, request.listener_id).listener
    listener.identity = request.identity
    return listener


def unregister(
    run: Holder, request: wire.UnregisterChannelListenerRequest
) -> wire.UnregisterChannelListenerResponse:
    if _polling_listener(run, request.channel, request.listener_id) is not None:
        remove_listener(run, request.channel, request.listener_id)
    return wire.UnregisterChannelListenerResponse()


def _polling_listener(run: Holder, name: str, listener_id: str) -> wire.ChannelListener | None:
    stored = LISTENERS.of(run).edit(within(name, listener_id))
    if stored is not None and stored.ticket:
        raise FailedPrecondition(f"The listener {listener_id!r} is a workflow's subscription.")
    return None if stored is None else stored.listener


def acknowledge(run: Holder, request: wire.PollChannelRequest) -> int:
    """Store the listener's position, if any, and return the sequence after which to read."""
    channel = CHANNELS.of(run).get(request.channel) or StoredChannel()
    # A position beyond the end belongs to an earlier channel of this name.
    after = request.after_sequence if request.after_sequence <= channel.state.sequence else 0
    if not request.listener_id:
        return after
    listener = _polling_listener(run, request.channel, request.listener_id)
    if listener is None:
        raise not_found(f"The channel has no listener {request.listener_id!r}.")
    listener.acknowledged_sequence = max(listener.acknowledged_sequence, after)
    return listener.acknowledged_sequence


def poll(run: Holder, name: str, after: int, max_count: int) -> wire.PollChannelResponse:
    channel, retained = CHANNELS.of(run).get(name) or StoredChannel(), NOTIFICATIONS.of(run)
    # A position before this channel's start, zero aside, is in an earlier one, whose end is lost.
    missed = (after or channel.base_sequence) < channel.dropped_sequence
    response = wire.PollChannelResponse(missed=missed)
    first, size_bytes = max(after, channel.dropped_sequence) + 1, 0
    for sequence in range(first, channel.state.sequence + 1)[: max_count or None]:
        notification = retained.get(within(name, sequence))
        assert notification is not None
        response.notifications.append(notification)
        if (size_bytes := size_bytes + notification.ByteSize()) > _MAX_POLL_BYTES:
            break
    return response


def describe(run: Holder, request: wire.DescribeChannelRequest) -> wire.DescribeChannelResponse:
    name, is_linked = request.channel, request.HasField("execution")
    channel = CHANNELS.of(run).get(name) or StoredChannel(state=wire.Notification(channel=name))
    prefix, listeners = within(name, ""), sorted(LISTENERS.of(run).items())
    return wire.DescribeChannelResponse(
        kind=wire.CHANNEL_KIND_LINKED if is_linked else wire.CHANNEL_KIND_INDEPENDENT,
        linked_to=request.execution if is_linked else None,
        state=channel.state,
        listeners=[stored.listener for key, stored in listeners if key.startswith(prefix)],
        retained_count=retained_count(channel),
        accepted_count=accepted_count(channel),
        last_identity=channel.last_identity,
    )
