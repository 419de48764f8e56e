"""One end of a hop between two processes, over our transport or over `grpc.aio`.

    python -m benchmarks.hops WAY LOOP            # a host, which prints its address
    python -m benchmarks.hops WAY LOOP ADDRESS IN_FLIGHT CALLS

The caller prints the milliseconds of CPU that a call cost both ends together.
"""

import asyncio
import sys
import time

import grpc
import uvloop
from google.protobuf.wrappers_pb2 import BytesValue, DoubleValue

from tt_persist._api.limits import Limits
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.network import NetworkTransport, PeerEndpoint
from tt_persist._cluster.peer_tls import tls_from_secret
from tt_persist._cluster.transport import NotDelivered
from tt_persist._runtime.deadlines import deadline

SECRET = b"the secret of the benchmark's two processes"
TARGET = Target("0c3f7b0e-6f0a-4c53-9d7e-2b1f5a8e4d11", "workflow-123456")
REQUEST = BytesValue(value=bytes(500))
TIMEOUT_SECONDS = 100


async def echo(target, request):
    return request


async def cpu_seconds(target, request):
    return DoubleValue(value=time.process_time())


ECHO = Method("history", "Echo", BytesValue, BytesValue)
CPU_SECONDS = Method("history", "CpuSeconds", BytesValue, DoubleValue)
HANDLERS = {ECHO: echo, CPU_SECONDS: cpu_seconds}


class Frames:
    def __init__(self):
        listeners = {"history": PeerEndpoint("127.0.0.1", 0, "127.0.0.1")}
        self._transport = NetworkTransport(listeners=listeners, secret=SECRET, limits=Limits())

    async def serve(self):
        address = await self._transport.reserve("history")
        await self._transport.serve(address, HANDLERS)
        return address

    async def connect(self, address):
        self._address = address
        deadline.set(asyncio.get_running_loop().time() + TIMEOUT_SECONDS)
        while True:
            try:
                return await self.call(ECHO)
            except NotDelivered:
                await asyncio.sleep(0.1)

    def call(self, method):
        return self._transport.send("", self._address, method, TARGET, REQUEST)


class Grpc:
    """The same calls, with the same certificates and deadline."""

    def __init__(self):
        self._tls = tls_from_secret(SECRET)

    async def serve(self):
        methods = {
            method.name: grpc.unary_unary_rpc_method_handler(
                _for_grpc(handler), BytesValue.FromString, method.response_type.SerializeToString
            )
            for method, handler in HANDLERS.items()
        }
        self._server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler("history", methods)]
        )
        identity = self._tls.private_key, self._tls.certificate
        credentials = grpc.ssl_server_credentials([identity], self._tls.trusted, True)
        port = self._server.add_secure_port("127.0.0.1:0", credentials)
        await self._server.start()
        return f"127.0.0.1:{port}"

    async def connect(self, address):
        tls = self._tls
        credentials = grpc.ssl_channel_credentials(tls.trusted, tls.private_key, tls.certificate)
        options = [
            ("grpc.ssl_target_name_override", tls.server_name),
            ("grpc.enable_http_proxy", 0),
        ]
        self._channel = grpc.aio.secure_channel(address, credentials, options)
        self._stubs = {
            method: self._channel.unary_unary(
                f"/history/{method.name}",
                BytesValue.SerializeToString,
                method.response_type.FromString,
            )
            for method in HANDLERS
        }
        await self._channel.channel_ready()

    def call(self, method):
        return self._stubs[method](REQUEST, timeout=TIMEOUT_SECONDS)


def _for_grpc(handler):
    async def handle(request, context):
        return await handler(TARGET, request)

    return handle


async def host(way):
    print(await way.serve(), flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def caller(way, address, in_flight, calls):
    async def lane(count):
        for _ in range(count):
            assert await way.call(ECHO) == REQUEST

    async def both_ends_seconds():
        return (await way.call(CPU_SECONDS)).value + time.process_time()

    await way.connect(address)
    await lane(100)
    before = await both_ends_seconds()
    each = calls // in_flight
    await asyncio.gather(*(lane(each) for _ in range(in_flight)))
    print(1000 * (await both_ends_seconds() - before) / (each * in_flight))


def main(way_name, loop_name, address=None, *counts):
    way = {"frames": Frames, "grpc.aio": Grpc}[way_name]()
    run = {"uvloop": uvloop.run, "asyncio": asyncio.run}[loop_name]
    run(host(way) if address is None else caller(way, address, *map(int, counts)))


if __name__ == "__main__":
    main(*sys.argv[1:])
