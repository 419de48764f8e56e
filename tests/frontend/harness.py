"""A real frontend on a real port, in front of History and Matching that only take notes."""

import asyncio
import contextlib
from dataclasses import dataclass, field

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from google.rpc.status_pb2 import Status
from temporalio.api.common.v1 import Payload, Payloads

from tt_persist import Access
from tt_persist._api.limits import Limits
from tt_persist._api.tokens import encode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._kinds.base.rpcs import FrontendDependencies
from tt_persist._kinds.registry import KINDS
from tt_persist._roles.frontend.service import FrontendService
from tt_persist._runtime.clock import SystemClock
from tt_persist._runtime.deadlines import seconds_left
from tt_persist._server.ids import new_id
from tt_persist.backends.opening import open_stores
from tt_persist.namespaces import Namespace, NamespaceRegistry

DAY_NS = 86_400 * 10**9
DEFAULT = Namespace("00000000-0000-7000-8000-0000000aaaaa", "default", DAY_NS)
OTHER = Namespace("00000000-0000-7000-8000-0000000bbbbb", "other", DAY_NS)
START = {"workflow_id": "w", "workflow_type": {"name": "T"}, "task_queue": {"name": "q"}}
RUN = {"workflow_id": "w"}


def payloads(size_bytes):
    return Payloads(payloads=[Payload(data=b"x" * size_bytes)])


def token(token_type=ActivityTaskToken, namespace=DEFAULT):
    named = "workflow_id" if "workflow_id" in token_type.DESCRIPTOR.fields_by_name else "task_queue"
    return encode_token(token_type(namespace_id=namespace.id, **{named: "w"}))


@dataclass
class Call:
    method: object
    target: object
    request: object
    seconds_left: float
    cancelled: bool = False


@dataclass
class Roles:
    """Answers with an empty message, or raises `error`, once `gate` is open."""

    calls: list = field(default_factory=list)
    error: Exception | None = None
    gate: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self):
        self.gate.set()

    async def call(self, method, target, request):
        assert isinstance(request, method.request_type)
        call = Call(method, target, request, seconds_left(float("inf")))
        self.calls.append(call)
        try:
            await self.gate.wait()
        except asyncio.CancelledError:
            call.cancelled = True
            raise
        if self.error:
            raise self.error
        return method.response_type()


class Frontend:
    def __init__(self, service, roles, registry, port, channel):
        self.service, self.roles, self.registry = service, roles, registry
        self.port, self.address, self.channel = port, f"127.0.0.1:{port}", channel
        self.routes = {route.name: route for route in service.dispatcher.rpcs.values()}

    async def call(self, rpc, *, timeout=60, metadata=None, compression=None, **fields):
        """In the namespace `default`, unless another is given."""
        route = self.routes[rpc]
        if "namespace" in route.descriptor.input_type.fields_by_name:
            fields.setdefault("namespace", DEFAULT.name)
        data = await self.channel.unary_unary(route.path)(
            route.request_type(**fields).SerializeToString(),
            timeout=timeout,
            metadata=metadata,
            compression=compression,
        )
        return GetMessageClass(route.descriptor.output_type).FromString(data)

    async def forwarded(self, rpc, **fields):
        """The request that the call sent on."""
        self.roles.calls.clear()
        await self.call(rpc, **fields)
        (call,) = self.roles.calls
        return call.request

    async def refusal(self, rpc, **fields):
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await self.call(rpc, **fields)
        return caught.value


def detail_of(error, detail_type):
    status = Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
    assert (status.code, status.message) == (error.code().value[0], error.details())
    detail = detail_type()
    assert status.details[0].Unpack(detail)
    return detail


def service_on(stores, roles, registry, *, access=None, limits=None, test_clock=None):
    deps = FrontendDependencies(
        visibility=stores.visibility,
        namespaces=registry,
        history=roles,
        matching=roles,
        clock=test_clock or SystemClock(),
        limits=limits or Limits(),
        new_id=new_id,
        cluster_id="cluster",
        shard_count=4,
        registers_on_first_use=test_clock is not None,
    )
    rpcs = [rpc for kind in KINDS.values() for rpc in kind.rpcs]
    return FrontendService(deps, rpcs, access or Access())


@contextlib.asynccontextmanager
async def running(port=0, **options):
    async with open_stores("memory://") as stores:
        registry, roles = NamespaceRegistry(stores.namespaces), Roles()
        await registry.create(DEFAULT)
        await registry.create(OTHER)
        service = service_on(stores, roles, registry, **options)
        port = await service.start("127.0.0.1", port)
        try:
            async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
                yield Frontend(service, roles, registry, port, channel)
        finally:
            await service.stop()
