"""Streams and channels."""

from operator import attrgetter
from typing import Any

from temporalio.api.enums.v1 import ExecutionType

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.streams import checks as feed_checks
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.times import duration_ns
from tt_persist._cluster.calls import Method, RequestT, ResponseT, Target
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.lookup import invalid_state
from tt_persist._kinds.base.rpcs import FrontendDependencies, Permission
from tt_persist._kinds.feed_base import calls as methods
from tt_persist._kinds.workflow.calls_pb2 import RunReference
from tt_persist.namespaces import Namespace, NamespaceState

STREAM_SERVICE = wire.DESCRIPTOR.services_by_name["StreamService"]
_WORKFLOW = ExecutionType.EXECUTION_TYPE_WORKFLOW
_ACTIVITY = ExecutionType.EXECUTION_TYPE_ACTIVITY
_WAITS = attrgetter("wait")


class _FeedHandlers:
    _owner_types: tuple[int, ...]
    _name_field: str

    def __init__(self, deps: FrontendDependencies) -> None:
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
        await self._resolve_owner(namespace, request)
        target = methods.target_of(namespace.id, name, owner)
        return await self._history.call(method, target, request)

    async def _resolve_owner(self, namespace: Namespace, request: Any) -> None:
        """Complete the request's `execution`, where the subject needs more than was given."""

    def _checked_owner(self, request: Any) -> Any:
        owner = request.execution
        if owner.type not in self._owner_types:
            allowed = " or ".join(ExecutionType.Name(each) for each in self._owner_types)  # type: ignore[arg-type]
            raise InvalidArgument(f"The type of the execution must be {allowed}.")
        checks.check_required(owner.business_id, "BusinessId", self._limits)
        owner.run_id = checks.canonical_run_id(owner.run_id)
        return owner


class StreamHandlers(_FeedHandlers):
    _owner_types, _name_field = (_WORKFLOW,), "stream"

    @route("CreateStream", Permission.WRITER, service=STREAM_SERVICE)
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

    @route("OpenProducer", Permission.WRITER, service=STREAM_SERVICE)
    async def open_producer(
        self, namespace: Namespace, request: wire.OpenProducerRequest
    ) -> wire.OpenProducerResponse:
        feed_checks.check_name(request.handle_id, "handle ID")
        feed_checks.check_not_negative(attempt=request.attempt)
        if request.WhichOneof("producer") in (None, "producer_id"):
            feed_checks.check_name(request.producer_id, "producer ID")
        elif not request.execution.run_id:
            raise InvalidArgument("An activity's producer needs its workflow's ID and run ID.")
        elif request.HasField("local_activity"):
            checks.check_required(request.local_activity.activity_id, "ActivityId", self._limits)
        return await self._forward(methods.OPEN_PRODUCER, namespace, request)

    @route("AppendStream", Permission.WRITER, service=STREAM_SERVICE)
    async def append(
        self, namespace: Namespace, request: wire.AppendStreamRequest
    ) -> wire.AppendStreamResponse:
        # A handle's producer has been opened, and an activity's ID may be longer than a name.
        if not request.handle_id:
            feed_checks.check_name(request.producer_id, "producer ID")
        feed_checks.check_not_negative(attempt=request.attempt, sequence=request.sequence)
        if request.sequence >> 62:
            raise InvalidArgument("sequence must be below 2^62.")
        feed_checks.check_records(request.records, self._limits)
        return await self._forward(methods.APPEND_STREAM, namespace, request)

    @route("ReadStream", Permission.READER, service=STREAM_SERVICE, long_poll=_WAITS)
    async def read(
        self, namespace: Namespace, request: wire.ReadStreamRequest
    ) -> wire.ReadStreamResponse:
        feed_checks.check_position(request.start_position)
        most = self._limits.stream_batch_records
        _check_count(request.max_records, "max_records", most)
        feed_checks.check_not_negative(max_bytes=request.max_bytes)
        return await self._forward(methods.READ_STREAM, namespace, request)

    @route("DescribeStream", Permission.READER, service=STREAM_SERVICE)
    async def describe(
        self, namespace: Namespace, request: wire.DescribeStreamRequest
    ) -> wire.StreamInfo:
        return await self._forward(methods.DESCRIBE_STREAM, namespace, request)

    @route("TruncateStream", Permission.WRITER, service=STREAM_SERVICE)
    async def truncate(
        self, namespace: Namespace, request: wire.TruncateStreamRequest
    ) -> wire.StreamInfo:
        feed_checks.check_not_negative(offset=request.offset)
        return await self._forward(methods.TRUNCATE_STREAM, namespace, request)

    @route("DeleteStream", Permission.WRITER, service=STREAM_SERVICE)
    async def delete(
        self, namespace: Namespace, request: wire.DeleteStreamRequest
    ) -> wire.DeleteStreamResponse:
        return await self._forward(methods.DELETE_STREAM, namespace, request)

    @route("DescribeSubscriptions", Permission.READER, service=STREAM_SERVICE)
    async def describe_subscriptions(
        self, namespace: Namespace, request: wire.DescribeSubscriptionsRequest
    ) -> wire.DescribeSubscriptionsResponse:
        target = methods.target_of(namespace.id, "", self._checked_owner(request))
        return await self._history.call(methods.DESCRIBE_SUBSCRIPTIONS, target, request)


class ChannelHandlers(_FeedHandlers):
    _owner_types, _name_field = (_WORKFLOW, _ACTIVITY), "channel"

    async def _resolve_owner(self, namespace: Namespace, request: Any) -> None:
        """An activity's ID is unique only within its workflow's run, so the run is named too."""
        owner = request.execution
        if request.workflow_id:
            if owner.type != _ACTIVITY:
                raise InvalidArgument("workflow_id is for a channel that is linked to an activity.")
            checks.check_required(request.workflow_id, "WorkflowId", self._limits)
            workflow = Target(namespace.id, request.workflow_id)
            named = RunReference(run_id=owner.run_id)
            owner.run_id = (
                await self._history.call(methods.FIND_OWNER_RUN, workflow, named)
            ).run_id
        elif owner.type == _ACTIVITY and (owner.run_id or not _only_drains(request)):
            raise InvalidArgument(
                "A channel that is linked to an activity needs the ID of the activity's workflow."
            )

    @route("NotifyChannel", Permission.WRITER, service=STREAM_SERVICE)
    async def notify(
        self, namespace: Namespace, request: wire.NotifyChannelRequest
    ) -> wire.NotifyChannelResponse:
        feed_checks.check_not_negative(counter=request.counter)
        feed_checks.check_metadata(request.metadata, self._limits)
        feed_checks.check_text(request.identity, "identity")
        return await self._forward(methods.NOTIFY, namespace, request)

    @route("RegisterChannelListener", Permission.WRITER, service=STREAM_SERVICE)
    async def register(
        self, namespace: Namespace, request: wire.RegisterChannelListenerRequest
    ) -> wire.ChannelListener:
        feed_checks.check_name(request.listener_id, "listener ID")
        feed_checks.check_text(request.identity, "identity")
        return await self._forward(methods.REGISTER, namespace, request)

    @route("UnregisterChannelListener", Permission.WRITER, service=STREAM_SERVICE)
    async def unregister(
        self, namespace: Namespace, request: wire.UnregisterChannelListenerRequest
    ) -> wire.UnregisterChannelListenerResponse:
        feed_checks.check_name(request.listener_id, "listener ID")
        return await self._forward(methods.UNREGISTER, namespace, request)

    # A poll can move a listener's place, which a mere reader must not do.
    @route("PollChannel", Permission.WRITER, service=STREAM_SERVICE, long_poll=_WAITS)
    async def poll(
        self, namespace: Namespace, request: wire.PollChannelRequest
    ) -> wire.PollChannelResponse:
        feed_checks.check_not_negative(after_sequence=request.after_sequence)
        feed_checks.check_text(request.listener_id, "listener ID")
        most = self._limits.channel_notifications
        _check_count(request.max_notifications, "max_notifications", most)
        return await self._forward(methods.POLL, namespace, request)

    @route("DescribeChannel", Permission.READER, service=STREAM_SERVICE)
    async def describe(
        self, namespace: Namespace, request: wire.DescribeChannelRequest
    ) -> wire.DescribeChannelResponse:
        return await self._forward(methods.DESCRIBE_CHANNEL, namespace, request)


def _only_drains(request: Any) -> bool:
    """Release 0.1.0 named channels by an activity's ID alone. What they hold can still be read."""
    if isinstance(request, wire.PollChannelRequest):
        return not request.wait
    return isinstance(request, wire.DescribeChannelRequest | wire.UnregisterChannelListenerRequest)


def _check_count(count: int, name: str, most: int) -> None:
    if not 0 <= count <= most:
        raise InvalidArgument(f"{name} is {count}; the limit is {most}.")
