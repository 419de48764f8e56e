"""Streams and channels."""

from operator import attrgetter
from typing import Any

from temporalio.api.enums.v1 import ExecutionType

from tt_persist.api import feed_checks
from tt_persist.api.errors import InvalidArgument
from tt_persist.api.times import duration_ns
from tt_persist.frontend import checks
from tt_persist.frontend.lookup import invalid_state
from tt_persist.frontend.routes import Dependencies, Role, route
from tt_persist.namespaces import Namespace, NamespaceState
from tt_persist.proto import stream_pb2 as wire
from tt_persist.rpc import feeds as methods
from tt_persist.rpc.calls import Method, RequestT, ResponseT

STREAM_SERVICE = wire.DESCRIPTOR.services_by_name["StreamService"]
_WORKFLOW = ExecutionType.EXECUTION_TYPE_WORKFLOW
_ACTIVITY = ExecutionType.EXECUTION_TYPE_ACTIVITY
_WAITS = attrgetter("wait")


class _FeedHandlers:
    _owner_types: tuple[int, ...]
    _name_field: str

    def __init__(self, deps: Dependencies) -> None:
        self._history = deps.history
        self._limits = deps.limits

    async def _forward(
        self, method: Method[RequestT, ResponseT], namespace: Namespace, request: Any
    ) -> ResponseT:
        name = getattr(request, self._name_field)
        feed_checks.check_name(name, self._name_field)
        owner = None
        if hasattr(request, "execution") and request.HasField("execution"):
            owner = self._checked_owner(request)
        target = methods.target_of(namespace.id, name, owner)
        return await self._history.call(method, target, request)

    def _checked_owner(self, request: Any) -> Any:
        owner = request.execution
        if owner.type not in self._owner_types:
            allowed = " or ".join(ExecutionType.Name(each) for each in self._owner_types)  # type: ignore[arg-type]
            raise InvalidArgument(f"The type of the execution must be {allowed}.")
        checks.check_required(owner.business_id, "BusinessId", self._limits)
        if owner.type == _ACTIVITY and owner.run_id:
            raise checks.unsupported("standalone activities", "an activity's run ID")
        owner.run_id = checks.canonical_run_id(owner.run_id)
        return owner


class StreamHandlers(_FeedHandlers):
    _owner_types, _name_field = (_WORKFLOW,), "stream"

    @route("CreateStream", Role.WRITER, service=STREAM_SERVICE)
    async def create(
        self, namespace: Namespace, request: wire.CreateStreamRequest
    ) -> wire.StreamInfo:
        if namespace.state is not NamespaceState.REGISTERED:
            raise invalid_state(namespace, NamespaceState.REGISTERED)
        retention = request.retention
        feed_checks.check_not_negative(
            max_records=retention.max_records, max_age=duration_ns(retention.max_age)
        )
        return await self._forward(methods.CREATE_STREAM, namespace, request)

    @route("AppendStream", Role.WRITER, service=STREAM_SERVICE)
    async def append(
        self, namespace: Namespace, request: wire.AppendStreamRequest
    ) -> wire.AppendStreamResponse:
        feed_checks.check_name(request.producer_id, "producer ID")
        feed_checks.check_not_negative(attempt=request.attempt, sequence=request.sequence)
        if request.sequence >> 62:
            raise InvalidArgument("sequence must be below 2^62.")
        feed_checks.check_records(request.records, self._limits)
        return await self._forward(methods.APPEND_STREAM, namespace, request)

    @route("ReadStream", Role.READER, service=STREAM_SERVICE, long_poll=_WAITS)
    async def read(
        self, namespace: Namespace, request: wire.ReadStreamRequest
    ) -> wire.ReadStreamResponse:
        feed_checks.check_position(request.start_position)
        most = self._limits.stream_batch_records
        _check_count(request.max_records, "max_records", most)
        request.max_records = request.max_records or most
        return await self._forward(methods.READ_STREAM, namespace, request)

    @route("DescribeStream", Role.READER, service=STREAM_SERVICE)
    async def describe(
        self, namespace: Namespace, request: wire.DescribeStreamRequest
    ) -> wire.StreamInfo:
        return await self._forward(methods.DESCRIBE_STREAM, namespace, request)

    @route("TruncateStream", Role.WRITER, service=STREAM_SERVICE)
    async def truncate(
        self, namespace: Namespace, request: wire.TruncateStreamRequest
    ) -> wire.StreamInfo:
        feed_checks.check_not_negative(offset=request.offset)
        return await self._forward(methods.TRUNCATE_STREAM, namespace, request)

    @route("DeleteStream", Role.WRITER, service=STREAM_SERVICE)
    async def delete(
        self, namespace: Namespace, request: wire.DeleteStreamRequest
    ) -> wire.DeleteStreamResponse:
        return await self._forward(methods.DELETE_STREAM, namespace, request)

    @route("DescribeSubscriptions", Role.READER, service=STREAM_SERVICE)
    async def describe_subscriptions(
        self, namespace: Namespace, request: wire.DescribeSubscriptionsRequest
    ) -> wire.DescribeSubscriptionsResponse:
        target = methods.target_of(namespace.id, "", self._checked_owner(request))
        return await self._history.call(methods.DESCRIBE_SUBSCRIPTIONS, target, request)


class ChannelHandlers(_FeedHandlers):
    _owner_types, _name_field = (_WORKFLOW, _ACTIVITY), "channel"

    @route("NotifyChannel", Role.WRITER, service=STREAM_SERVICE)
    async def notify(
        self, namespace: Namespace, request: wire.NotifyChannelRequest
    ) -> wire.NotifyChannelResponse:
        feed_checks.check_not_negative(counter=request.counter)
        feed_checks.check_metadata(request.metadata, self._limits)
        feed_checks.check_text(request.identity, "identity")
        return await self._forward(methods.NOTIFY, namespace, request)

    @route("RegisterChannelListener", Role.WRITER, service=STREAM_SERVICE)
    async def register(
        self, namespace: Namespace, request: wire.RegisterChannelListenerRequest
    ) -> wire.ChannelListener:
        feed_checks.check_name(request.listener_id, "listener ID")
        feed_checks.check_text(request.identity, "identity")
        return await self._forward(methods.REGISTER, namespace, request)

    @route("UnregisterChannelListener", Role.WRITER, service=STREAM_SERVICE)
    async def unregister(
        self, namespace: Namespace, request: wire.UnregisterChannelListenerRequest
    ) -> wire.UnregisterChannelListenerResponse:
        feed_checks.check_name(request.listener_id, "listener ID")
        return await self._forward(methods.UNREGISTER, namespace, request)

    # A poll can move a listener's place, which a mere reader must not do.
    @route("PollChannel", Role.WRITER, service=STREAM_SERVICE, long_poll=_WAITS)
    async def poll(
        self, namespace: Namespace, request: wire.PollChannelRequest
    ) -> wire.PollChannelResponse:
        feed_checks.check_not_negative(after_sequence=request.after_sequence)
        feed_checks.check_text(request.listener_id, "listener ID")
        most = self._limits.channel_notifications
        _check_count(request.max_notifications, "max_notifications", most)
        return await self._forward(methods.POLL, namespace, request)

    @route("DescribeChannel", Role.READER, service=STREAM_SERVICE)
    async def describe(
        self, namespace: Namespace, request: wire.DescribeChannelRequest
    ) -> wire.DescribeChannelResponse:
        return await self._forward(methods.DESCRIBE_CHANNEL, namespace, request)


def _check_count(count: int, name: str, most: int) -> None:
    if not 0 <= count <= most:
        raise InvalidArgument(f"{name} is {count}; the limit is {most}.")
