"""A caller and a host whose one method does what a test says."""

import asyncio
import contextlib

from google.protobuf.wrappers_pb2 import BytesValue

from tests.rpc.proxy import Proxy
from tests.rpc.waiting import eventually
from tests.server.processes import free_port
from tt_persist._api.limits import Limits
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.network import NetworkTransport, PeerEndpoint
from tt_persist._cluster.peers.frames import HEADER
from tt_persist._cluster.transport import NotDelivered

ECHO = Method("history", "Echo", BytesValue, BytesValue)
TARGET = Target("ns", "a\0 wörkflow")
SECRET = b"only those who can read the database know it"
LOOPBACK = PeerEndpoint("127.0.0.1", 0, "127.0.0.1")
LIMITS = Limits()


class Link:
    def __init__(self, caller, host, address):
        self.caller, self.host, self.address = caller, host, address
        self.entered, self.cancelled = asyncio.Event(), asyncio.Event()
        self.behave = self.echo

    async def handle(self, target, request):
        assert target == TARGET
        self.entered.set()
        return await self.behave(request)

    async def echo(self, request):
        return request

    async def hang(self, request):
        try:
            await asyncio.Event().wait()
        finally:
            self.cancelled.set()

    def fail_with(self, error):
        async def fail(request):
            raise error

        self.behave = fail

    async def call(self, data=b"", method=ECHO):
        return await self.caller.send("test", self.address, method, TARGET, BytesValue(value=data))


def network_transport(secret=SECRET, *, endpoint=LOOPBACK, limits=LIMITS, **options):
    listeners = {"history": endpoint}
    return NetworkTransport(listeners=listeners, secret=secret, limits=limits, **options)


@contextlib.asynccontextmanager
async def linked(caller, host, connect=True):
    link = Link(caller, host, await host.reserve("history"))
    await host.serve(link.address, {ECHO: link.handle})
    try:
        async with asyncio.timeout(30):
            while connect:
                with contextlib.suppress(NotDelivered):
                    connect = not await link.call(b"hello")
                await asyncio.sleep(0.001)
        link.entered.clear()
        yield link
    finally:
        await caller.close()
        await host.close()


def frame(kind, call_id, data=b""):
    return HEADER.pack(kind, call_id, len(data)) + data


@contextlib.asynccontextmanager
async def proxied():
    """Give a link between two transports, and the proxy that its connections pass through."""
    port = free_port()
    async with Proxy(to=("127.0.0.1", port)) as proxy:
        host = network_transport(endpoint=PeerEndpoint("127.0.0.1", port, "127.0.0.1", proxy.port))
        async with linked(network_transport(), host) as link:
            yield link, proxy


async def logged(caplog, words):
    """Wait for a log record with these words in its message or its cause."""
    await eventually(
        lambda: any(words in f"{each.message} {vars(each).get('cause')}" for each in caplog.records)
    )
