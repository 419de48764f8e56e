"""A small service on a listener, and clients that are played by hand."""

import asyncio
import contextlib
import socket
import struct

import h2.connection
import h2.events
import hpack
from hyperframe import frame as wire

from tt_persist._grpc import GrpcFailure, Listener, frames

LIMIT = 3 * 1024 * 1024
GREETING = frames.PREFACE + frames.frame(frames.SETTINGS, 0, 0)
GZIP = ("grpc-encoding", "gzip")


class Service:
    def __init__(self, **options):
        self.waiting = self.cancelled = self.answered = 0
        self.gate = asyncio.Event()
        names = ("echo", "wait", "fail", "head", "zeros", "length")
        handlers = {f"/s/{name}": getattr(self, name) for name in names}
        self.listener = Listener(handlers, request_bytes=LIMIT, calls_per_connection=500, **options)

    async def echo(self, data, call):
        return data

    async def head(self, data, call):
        seconds_left = call.expires_at - asyncio.get_running_loop().time()
        return f"{dict(call.invocation_metadata())['x']} {seconds_left:.0f}".encode()

    async def zeros(self, data, call):
        self.answered += 1
        return bytes(int(data))

    async def length(self, data, call):
        self.answered += 1
        return str(len(data)).encode()

    async def fail(self, data, call):
        raise GrpcFailure(5, data.decode())

    async def wait(self, data, call):
        self.waiting += 1
        try:
            await self.gate.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return data


class ByHand:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.h2 = h2.connection.H2Connection()
        self.h2.initiate_connection()

    def request(self, name, body, *headers, end=True, pad=None):
        stream_id = self.h2.get_next_available_stream_id()
        fields = {":method": "POST", ":scheme": "http", ":authority": "x", ":path": f"/s/{name}"}
        fields |= {"content-type": "application/grpc", **dict(headers)}
        self.h2.send_headers(stream_id, list(fields.items()), priority_weight=7)
        self.h2.send_data(stream_id, body, end_stream=end, pad_length=pad)
        return stream_id

    async def until(self, event_type):
        events = []
        while not any(isinstance(event, event_type) for event in events):
            self.writer.write(self.h2.data_to_send())
            data = await self.reader.read(65536)
            assert data, "the connection was closed"
            for event in self.h2.receive_data(data):
                events.append(event)
                if isinstance(event, h2.events.DataReceived):
                    self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        return events

    async def answer(self):
        events = await self.until(h2.events.StreamEnded)
        headers = dict(field for event in events for field in getattr(event, "headers", ()))
        body = b"".join(e.data for e in events if isinstance(e, h2.events.DataReceived))
        return int(headers[b"grpc-status"]), body


@contextlib.asynccontextmanager
async def by_hand(service):
    client = ByHand(*await asyncio.open_connection("127.0.0.1", service.port))
    with contextlib.closing(client.writer):
        yield client


def message(data, compressed=False):
    return struct.pack(">BI", compressed, len(data)) + data


def fields_of(name, *more):
    pseudo = [(":method", "POST"), (":scheme", "http"), (":path", f"/s/{name}")]
    return [*pseudo, ("content-type", "application/grpc"), *more]


class Raw:
    """A client that sends whatever it is told to, which `h2` would not."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer
        self.encoder, self.decoder = hpack.Encoder(), hpack.Decoder()
        self.seen = []

    def send(self, frame_type, flags, stream_id, payload=b""):
        self.writer.write(frames.frame(frame_type, flags, stream_id, payload))

    def headers(self, stream_id, fields, end=False):
        block = self.encoder.encode(fields, huffman=False)
        self.send(frames.HEADERS, frames.END_HEADERS | end, stream_id, block)

    def request(self, stream_id, name, data, *more):
        self.headers(stream_id, fields_of(name, *more))
        self.send(frames.DATA, frames.END_STREAM, stream_id, message(data))

    def announce(self, stream_id, size_bytes, *more):
        """Begin a request of this size, and send no more of it."""
        self.headers(stream_id, fields_of("echo", *more))
        self.send(frames.DATA, 0, stream_id, struct.pack(">BI", 0, size_bytes))

    def set_windows(self, size_bytes):
        self.send(frames.SETTINGS, 0, 0, struct.pack(">HI", frames.INITIAL_WINDOW_SIZE, size_bytes))
        self.send(frames.WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 29))

    async def until(self, frame_class, stream_id=None):
        """The next such frame. A frame of headers gets them as `fields`."""
        async with asyncio.timeout(10):
            while True:
                frame, length = wire.Frame.parse_frame_header(await self.reader.readexactly(9))
                frame.parse_body(memoryview(await self.reader.readexactly(length)))
                if isinstance(frame, wire.HeadersFrame):
                    frame.fields = dict(self.decoder.decode(frame.data))
                self.seen.append(frame)
                if isinstance(frame, frame_class) and stream_id in (None, frame.stream_id):
                    return frame

    async def status(self, stream_id=None):
        while "grpc-status" not in (frame := await self.until(wire.HeadersFrame, stream_id)).fields:
            pass
        return int(frame.fields["grpc-status"])

    async def settle(self):
        """Wait until the server has read all that was sent."""
        self.send(frames.PING, 0, 0, b"settled?")
        while (await self.until(wire.PingFrame)).opaque_data != b"settled?":
            pass

    def streams_with(self, frame_class):
        return [f.stream_id for f in self.seen if isinstance(f, frame_class) and f.stream_id]


@contextlib.asynccontextmanager
async def raw(service, greeting=GREETING):
    connected = socket.socket()
    connected.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    connected.connect(("127.0.0.1", service.port))
    client = Raw(*await asyncio.open_connection(sock=connected))
    client.writer.write(greeting)
    try:
        yield client
    finally:
        client.writer.transport.abort()
