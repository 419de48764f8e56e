"""Streams and channels in workflow code.

A command returns at once. It commits with the workflow task, and a refused one fails that task.
"""

import asyncio
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

from google.protobuf import json_format
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from tt_persist._api.streams import signals
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.records import is_data
from tt_persist.streams import _errors as errors
from tt_persist.streams import _values as values
from tt_persist.streams._errors import Notices, OnSuperseded, StreamError, UnreadableRecords
from tt_persist.streams._values import Notification, Record, Start, T

_Item = TypeVar("_Item")


class WorkflowStream(Generic[T]):
    """A stream's name and value type, for workflow code. Having no state, it can be a constant."""

    def __init__(self, name: str, value_type: type[T]) -> None:
        self.name, self.value_type = name, value_type

    async def append(
        self, *items: T, topic: str = "", metadata: Mapping[str, str] | None = None
    ) -> None:
        """Append a record for each item to the workflow's own stream, creating it if need be."""
        command = wire.AppendStreamRecords(stream_name=self.name, topic=topic, metadata=metadata)
        bodies = workflow.payload_converter().to_payloads(items)
        batches = values.in_batches(bodies, topic, metadata)
        await _issue(wire.StreamCommand(append_stream_records=command), *batches)

    async def finish(self) -> None:
        """End the workflow's own stream, so that readers stop and no record can follow."""
        command = wire.AppendStreamRecords(stream_name=self.name, finish=True)
        await _issue(wire.StreamCommand(append_stream_records=command))

    async def subscribe(
        self,
        start: Start = "earliest",
        *,
        create: bool = False,
        on_superseded: OnSuperseded | None = None,
    ) -> "StreamSubscription[T]":
        """Subscribe to the workflow's own stream of this name, or else to the one with this ID.

        With `create`, it is the workflow's own, which need not have been written to yet. Without
        `on_superseded`, the subscription raises `RecordsSuperseded` where it would call that.
        """
        command = wire.SubscribeStream(
            stream_name_or_id=self.name, create=create, **values.start_fields(start)
        )
        notices = Notices(self.name, command.start_position.offset, on_superseded)
        subscription = StreamSubscription(self, notices)
        await _issue(wire.StreamCommand(subscribe_stream=command))
        return subscription


class _Inbox(Generic[_Item]):
    """The items that one signal name has delivered and the workflow has not yet read."""

    def __init__(self, signal_name: str) -> None:
        self._signal_name = signal_name
        self._items: deque[_Item] = deque()
        self._ended = self._closed = False
        workflow.set_signal_handler(signal_name, self._handle)

    def _handle(self, *arguments: Any) -> None:
        event = json_format.ParseDict(arguments[0], wire.StreamEvent(), ignore_unknown_fields=True)
        self._receive(event, arguments[1:])

    def _receive(self, event: wire.StreamEvent, rest: Sequence[Any]) -> None:
        raise NotImplementedError

    async def _close(self, command: wire.StreamCommand | None) -> None:
        # Let the deliveries that the SDK has queued run: each looks up its handler only then.
        await asyncio.sleep(0)
        # A second call must do nothing: the handler and the subscription may be a later inbox's.
        if self._closed:
            return
        self._ended = self._closed = True
        workflow.set_signal_handler(self._signal_name, None)
        if command is not None:
            await _issue(command)

    def __aiter__(self) -> Self:
        return self

    async def _take(self) -> _Item:
        while not self._items:
            if self._ended:
                raise StopAsyncIteration
            await workflow.wait_condition(lambda: bool(self._items) or self._ended)
        return self._items.popleft()


class StreamSubscription(_Inbox[Record[T] | wire.StreamRecord | StreamError]):
    """A workflow's async iterator over a stream's records, which ends when the stream finishes.

    A `StreamError` is raised in place of the records that it is about. To read on after it,
    iterate again.
    """

    def __init__(self, stream: WorkflowStream[T], notices: Notices) -> None:
        self._stream, self._notices = stream, notices
        self._received = 0
        super().__init__(signals.slice_signal(stream.name))

    async def __anext__(self) -> Record[T]:
        while not isinstance(item := await self._take(), Record):
            if isinstance(item, StreamError):
                raise item
            self._notices.tell(item)
        self._notices.note_given(item.producer_id, item.offset, item.sequence)
        return item

    def _receive(self, event: wire.StreamEvent, rest: Sequence[Any]) -> None:
        delivered, name = event.stream_slice, self._stream.name
        first, end = delivered.range.from_offset, delivered.range.to_offset
        if delivered.unavailable and not delivered.loss:
            # The run has acted on these records, so replay cannot go on. This fails the task.
            raise RuntimeError(f"offsets {first} to {end} of the stream {name!r} are gone")
        if self._ended and delivered.loss == wire.StreamSlice.LOSS_DELETED:
            self._closed = True  # It was delivered to its end, so nothing is lost.
            return
        if (expected := delivered.start_offset + self._received) < first:
            cause = "the SDK could not decode one of them, and has logged why"
            self._items.append(UnreadableRecords(name, expected, first, cause))
        self._received, self._ended = end - delivered.start_offset, delivered.finished
        if delivered.loss == wire.StreamSlice.LOSS_DELETED:
            self._items.append(errors.StreamDeleted(name, first))
            self._ended = self._closed = True
        elif delivered.loss:
            self._items.append(errors.StreamTruncated(name, first, end))
        else:
            self._add_records(delivered.range.stream_uid, rest)

    def _add_records(self, stream_uid: str, arguments: Sequence[Any]) -> None:
        headers = wire.StreamRecords.FromString(arguments[0]).records
        for header, value in zip(headers, arguments[1:], strict=True):
            if header.kind == wire.STREAM_RECORD_KIND_SUPERSEDE:
                self._items.append(header)
            elif is_data(header):
                try:
                    self._items.append(values.record_of(header, self._typed(value), stream_uid))
                except Exception as error:  # A converter, or the type's checks, may raise anything.
                    name, offset = self._stream.name, header.offset
                    cause = f"{type(error).__name__}: {error}"
                    self._items.append(UnreadableRecords(name, offset, offset + 1, cause))

    def _typed(self, value: Any) -> Any:
        """Convert to the stream's type, as the SDK decodes variable arguments without hints."""
        value_type = self._stream.value_type
        if type(value) is value_type or value_type is object:
            return value
        converter = workflow.payload_converter()
        return converter.from_payload(converter.to_payload(value), value_type)

    async def close(self) -> None:
        """Unsubscribe. The records that have been delivered can still be read."""
        command = wire.UnsubscribeStream(stream_name_or_id=self._stream.name)
        await self._close(wire.StreamCommand(unsubscribe_stream=command))


class ChannelSubscription(_Inbox[Notification]):
    """A workflow's async iterator over a channel's notifications. `anext` takes just one."""

    def __init__(self, channel: str, *, linked: bool) -> None:
        self._channel, self._linked = channel, linked
        super().__init__(signals.notification_signal(channel, linked=linked))

    async def __anext__(self) -> Notification:
        return await self._take()

    def _receive(self, event: wire.StreamEvent, rest: Sequence[Any]) -> None:
        self._items.append(Notification._from_wire(event.notification))

    async def close(self) -> None:
        """Unsubscribe. A linked channel keeps later notifications for `linked_channel`."""
        leave = wire.UnsubscribeNotificationChannel(channel=self._channel)
        command = wire.StreamCommand(unsubscribe_notification_channel=leave)
        await self._close(None if self._linked else command)


async def subscribe_to_channel(
    channel: str, *, after_counter: int | None = None
) -> ChannelSubscription:
    """Subscribe the workflow to an independent channel, until it closes the subscription or ends.

    If the channel's counter is above `after_counter` already, the workflow is notified at once.
    """
    command = wire.SubscribeNotificationChannel(channel=channel, after_counter=after_counter)
    subscription = _subscription_to(channel, linked=False)
    await _issue(wire.StreamCommand(subscribe_notification_channel=command))
    return subscription


def linked_channel(channel: str) -> ChannelSubscription:
    """Return a channel that is linked to this workflow, with the notifications so far."""
    return _subscription_to(channel, linked=True)


def _subscription_to(channel: str, *, linked: bool) -> ChannelSubscription:
    """Return the open subscription, which may hold unread notifications, or else a new one."""
    handler = workflow.get_signal_handler(signals.notification_signal(channel, linked=linked))
    inbox = getattr(handler, "__self__", None)
    if isinstance(inbox, ChannelSubscription):
        return inbox
    return ChannelSubscription(channel, linked=linked)


async def _issue(command: wire.StreamCommand, *batches: Sequence[Payload]) -> None:
    """Send a signal, or one for each batch. Waiting for the answer would cost a workflow task."""
    command.quiet = True
    name = signals.as_json(command)
    address = workflow.get_external_workflow_handle(signals.ADDRESS)
    sends = [
        asyncio.create_task(address.signal(name, args=list(map(RawValue, bodies))))
        for bodies in batches or [()]
    ]
    # The commands exist once their tasks have taken a first step.
    await asyncio.sleep(0)
    for send in sends:
        if send.done():
            send.result()
