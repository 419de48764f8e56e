"""The RPCs on a stream, which stands alone unless the request's `execution` names a workflow."""

from operator import attrgetter
from typing import Any

from tt_persist._api.checks import check_required
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.streams import checks
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.times import duration_ns
from tt_persist._kinds.base.lookup import invalid_state
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.feed_base.api import WORKFLOW, check_owner, holder_id
from tt_persist.namespaces import NamespaceState


def _holder_id(request: Any) -> str:
    return holder_id(request.stream, request.execution)


def _check_address(call: Call, request: Any) -> None:
    checks.check_name(request.stream, "stream")
    if request.HasField("execution"):
        check_owner(call, request.execution, WORKFLOW)


def _check_create(call: Call, request: wire.CreateStreamRequest) -> None:
    if call.namespace.state is not NamespaceState.REGISTERED:
        raise invalid_state(call.namespace, NamespaceState.REGISTERED)
    kept = request.retention
    checks.check_not_negative(max_records=kept.max_records, max_age=duration_ns(kept.max_age))
    checks.check_name(request.stream, "stream")


CREATE = Rpc(
    wire.CreateStreamRequest,
    wire.StreamInfo,
    permission=Permission.WRITER,
    read="stream retention",
    routing_key="stream",
    check=_check_create,
)


def _check_open_producer(call: Call, request: wire.OpenProducerRequest) -> None:
    checks.check_name(request.handle_id, "handle ID")
    checks.check_not_negative(attempt=request.attempt)
    if request.WhichOneof("producer") in (None, "producer_id"):
        checks.check_name(request.producer_id, "producer ID")
    elif not request.execution.run_id:
        raise InvalidArgument("An activity's producer needs its workflow's ID and run ID.")
    elif request.HasField("local_activity"):
        check_required(request.local_activity.activity_id, "ActivityId", call.limits)
    _check_address(call, request)


OPEN_PRODUCER = Rpc(
    wire.OpenProducerRequest,
    wire.OpenProducerResponse,
    permission=Permission.WRITER,
    read="stream execution handle_id attempt producer_id activity_task_token local_activity",
    routing_key=_holder_id,
    check=_check_open_producer,
)


def _check_append(call: Call, request: wire.AppendStreamRequest) -> None:
    # A handle's producer has been opened, and an activity's ID may be longer than a name.
    if not request.handle_id:
        checks.check_name(request.producer_id, "producer ID")
    checks.check_not_negative(attempt=request.attempt, sequence=request.sequence)
    if request.sequence >> 62:
        raise InvalidArgument("sequence must be below 2^62.")
    checks.check_records(request.records, call.limits)
    _check_address(call, request)


APPEND = Rpc(
    wire.AppendStreamRequest,
    wire.AppendStreamResponse,
    permission=Permission.WRITER,
    read="stream execution producer_id attempt sequence records handle_id close",
    routing_key=_holder_id,
    check=_check_append,
)


def _check_read(call: Call, request: wire.ReadStreamRequest) -> None:
    checks.check_position(request.start_position)
    checks.check_count(request.max_records, "max_records", call.limits.stream_batch_records)
    checks.check_not_negative(max_bytes=request.max_bytes)
    _check_address(call, request)


READ = Rpc(
    wire.ReadStreamRequest,
    wire.ReadStreamResponse,
    permission=Permission.READER,
    read="""stream execution start_position max_records max_bytes wait stream_uid
    include_superseded""",
    routing_key=_holder_id,
    check=_check_read,
    long_poll=attrgetter("wait"),
)

DESCRIBE = Rpc(
    wire.DescribeStreamRequest,
    wire.StreamInfo,
    permission=Permission.READER,
    read="stream execution",
    routing_key=_holder_id,
    check=_check_address,
)


def _check_truncate(call: Call, request: wire.TruncateStreamRequest) -> None:
    checks.check_not_negative(offset=request.offset)
    _check_address(call, request)


TRUNCATE = Rpc(
    wire.TruncateStreamRequest,
    wire.StreamInfo,
    permission=Permission.WRITER,
    read="stream execution offset",
    routing_key=_holder_id,
    check=_check_truncate,
)

DELETE = Rpc(
    wire.DeleteStreamRequest,
    wire.DeleteStreamResponse,
    permission=Permission.WRITER,
    read="stream",
    routing_key="stream",
    check=lambda call, request: checks.check_name(request.stream, "stream"),
)
