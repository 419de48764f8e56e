"""Bounds on the memory and the work that clients can cause, and that others are spared."""

import asyncio
import contextlib
import gzip
import random
import struct
import tracemalloc

import grpc
import pytest
from hyperframe.frame import GoAwayFrame, HeadersFrame, WindowUpdateFrame

from tests.listener.support import GZIP, LIMIT, Service, fields_of, message, raw
from tests.rpc.waiting import eventually
from tt_persist._grpc import GrpcFailure, connection, frames, intake, sender
from tt_persist._grpc.frames import ErrorCode

MIB = 1024 * 1024
CANCEL = struct.pack(">I", ErrorCode.CANCEL)
BULKY = [("x", "v" * 3000)] * 20
"""60 KB of headers, which compress to 20 bytes."""


@pytest.fixture
def peak_mib():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1] / MIB
    tracemalloc.stop()


@pytest.fixture(autouse=True)
def one_long_period(monkeypatch):
    """On a slow machine, the periodic check would renew allowances in the middle of a test."""
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 3600)


def ids(count, first=1):
    return range(first, first + 2 * count, 2)


async def test_unfinished_headers_are_bounded_over_all_connections(service, peak_mib):
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(raw(service)) for _ in range(4)]
        for client in clients:
            for stream_id in ids(450):
                client.headers(stream_id, fields_of("echo", *BULKY, ("n", str(stream_id))))
            await client.settle()
        assert peak_mib() < 75
        assert await clients[0].status(1) == 8
        assert await service.call("echo", b"small") == b"small"


async def test_a_header_block_that_never_ends_gives_way(service, monkeypatch):
    monkeypatch.setattr("tt_persist._grpc.intake._UNFINISHED_BYTES", 20_000)
    async with raw(service) as first, raw(service) as second:
        for client in (first, second):
            client.send(frames.HEADERS, 0, 1, bytes(16_000))
        told = [asyncio.create_task(client.until(GoAwayFrame)) for client in (first, second)]
        (done,), (waiting,) = await asyncio.wait(told, return_when=asyncio.FIRST_COMPLETED)
        waiting.cancel()
        assert done.result().error_code == ErrorCode.ENHANCE_YOUR_CALM


async def test_a_call_that_is_reset_before_its_handler_starts_holds_nothing(service):
    shared = service.listener._shared
    async with raw(service) as client:
        head = client.encoder.encode(fields_of("length"))
        client.writer.write(
            frames.frame(frames.HEADERS, frames.END_HEADERS, 1, head)
            + frames.frame(frames.DATA, frames.END_STREAM, 1, message(b""))
            + frames.frame(frames.RST_STREAM, 0, 1, CANCEL)
        )
        await client.settle()
        await eventually(lambda: not shared.served.tasks)
    assert service.answered == shared.served.held_bytes == shared.unfinished.held_bytes == 0


async def test_the_headers_of_calls_being_served_are_bounded(service):
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(3):
            client = await stack.enter_async_context(raw(service))
            for stream_id in ids(400):
                client.request(stream_id, "wait", b"", *BULKY)
        assert await client.status() == 8
        assert await service.call("echo", b"small") == b"small"
    await eventually(lambda: service.listener._shared.served.held_bytes == 0)


async def test_a_request_that_stops_arriving_expires(service, monkeypatch):
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0.01)
    monkeypatch.setattr("tt_persist._grpc.streams._UNFINISHED_SECONDS", 0.01)
    async with raw(service) as client:
        client.headers(1, fields_of("echo"))
        assert await client.status(1) == 14


async def test_a_client_that_never_greets_is_dropped(service, monkeypatch):
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0.01)
    monkeypatch.setattr(connection, "_GREETING_SECONDS", 0)
    async with raw(service, b"") as client:
        assert await asyncio.wait_for(client.reader.read(), 10) == b""


async def test_many_large_requests_are_slowed_and_all_served(service, peak_mib):
    body = bytes(1_900_000)
    sizes = await asyncio.gather(*(service.call("length", body) for _ in range(100)))
    assert sizes == [b"1900000"] * 100
    assert peak_mib() < 64


async def test_compressed_requests_wait_in_their_client_as_others_do(service, monkeypatch):
    monkeypatch.setattr(intake, "_RESERVED_BYTES_PER_CONNECTION", MIB)
    monkeypatch.setattr(intake, "_SERVED_HEAD_BYTES", 3 * MIB)
    monkeypatch.setattr(intake, "_SERVED_HEAD_BYTES_IF_LARGE", 3 * MIB)
    body = random.Random(0).randbytes(100_000) + bytes(200_000)
    calls = [service.call("length", body, compression=grpc.Compression.Gzip) for _ in range(60)]
    assert await asyncio.gather(*calls) == [b"300000"] * 60
    await eventually(lambda: service.listener._shared.reservations.held_bytes == 0)


async def test_requests_that_wait_to_be_inflated_leave_room_for_small_calls(service, monkeypatch):
    monkeypatch.setattr(intake, "_SERVED_HEAD_BYTES", 200_000)
    monkeypatch.setattr(intake, "_SERVED_HEAD_BYTES_IF_LARGE", 200_000)
    monkeypatch.setattr(intake, "_UNFINISHED_BYTES", 100_000)
    inflating = message(gzip.compress(bytes(LIMIT), mtime=0), True)
    async with raw(service) as client:
        for stream_id in ids(100):
            client.headers(stream_id, fields_of("wait", GZIP))
            client.send(frames.DATA, frames.END_STREAM, stream_id, inflating)
        assert await client.status() == 8
        await client.settle()
        assert await service.call("echo", b"small") == b"small"
    shared = service.listener._shared
    bounds = shared.unfinished, shared.reservations, shared.served
    await eventually(lambda: not any(bound.held_bytes for bound in bounds))


async def test_connections_share_the_room_for_large_requests_and_take_turns(service):
    async with contextlib.AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(raw(service)) for _ in range(5)]
        for client in clients:
            for stream_id in ids(20):
                client.announce(stream_id, 2 * MIB)
            await client.settle()
        assert [len(client.streams_with(WindowUpdateFrame)) for client in clients] == [8] * 4 + [0]
        assert await service.call("echo", bytes(60_000)) == bytes(60_000)

        for stream_id in ids(5):
            clients[0].send(frames.RST_STREAM, 0, stream_id, CANCEL)
        await clients[4].until(WindowUpdateFrame, 1)
    shared = service.listener._shared
    await eventually(lambda: shared.reservations.held_bytes == shared.unfinished.held_bytes == 0)


async def test_those_who_do_not_use_their_room_lose_it_to_others(service, monkeypatch):
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0.2)
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(4):
            client = await stack.enter_async_context(raw(service))
            for stream_id in ids(8):
                client.announce(stream_id, 2 * MIB)
            await client.settle()
        assert await service.call("length", bytes(100_000), timeout=20) == b"100000"


async def test_a_request_over_the_limit_is_refused_on_its_first_bytes(service):
    async with raw(service) as client:
        client.announce(1, LIMIT + 1)
        assert await client.status(1) == 8


async def test_a_stranger_gets_no_room_for_a_large_request():
    async def authenticate(call):
        if ("token", "good") not in call.invocation_metadata():
            raise GrpcFailure(16, "Who?")

    service = Service(authenticate=authenticate)
    service.port = await service.listener.start("127.0.0.1", 0)
    async with raw(service) as client:
        client.announce(1, MIB)
        assert await client.status(1) == 16
        client.announce(3, MIB, ("token", "good"))
        await client.until(WindowUpdateFrame, 3)
        assert client.streams_with(WindowUpdateFrame) == [3]
    await service.listener.stop(0)


async def test_responses_that_the_socket_does_not_take_are_bounded(service, monkeypatch, peak_mib):
    monkeypatch.setattr(sender, "_UNSENT_BYTES", 16 * MIB)
    async with raw(service) as first, raw(service) as second:
        for count, client in enumerate((first, second), 1):
            client.set_windows(frames.MAX_WINDOW)
            for stream_id in ids(30):
                client.request(stream_id, "zeros", b"1900000")
            await eventually(lambda count=count: service.answered == 30 * count)
        assert peak_mib() < 30
        # Those who hold most give way to one who reads.
        assert await service.call("zeros", b"1900000") == bytes(1_900_000)
        statuses = [await first.status() for _ in range(30)]
        assert set(statuses) == {0, 14}
    await eventually(lambda: service.listener._shared.unsent.held_bytes == 0)


async def test_a_small_response_overtakes_large_ones(service):
    async with raw(service) as client:
        client.set_windows(frames.MAX_WINDOW)
        for stream_id in ids(20):
            client.request(stream_id, "zeros", b"1900000")
        await eventually(lambda: service.answered == 20)
        client.request(41, "zeros", b"1")
        assert await client.status(41) == 0
        assert len(set(client.streams_with(HeadersFrame))) < 10


@pytest.mark.parametrize(
    "frame",
    [
        (frames.PING, 0, 0, bytes(8)),
        (frames.PING, frames.ACK, 0, bytes(8)),
        (frames.SETTINGS, 0, 0),
        (frames.DATA, 0, 1),
        (frames.PRIORITY, 0, 1, bytes(5)),
        (frames.WINDOW_UPDATE, 0, 0, struct.pack(">I", 1)),
        (frames.CONTINUATION, 0, 3),
        (frames.RST_STREAM, 0, 1, CANCEL),
        (0xEE, 0, 0),
    ],
    ids=lambda frame: f"type-{frame[0]}-flags-{frame[1]}",
)
async def test_a_flood_of_frames_ends_its_connection(service, frame):
    async with raw(service) as client:
        client.headers(1, fields_of("echo"))
        if frame[0] == frames.CONTINUATION:
            client.send(frames.HEADERS, 0, 3)
        client.writer.write(frames.frame(*frame) * 10_100)
        assert (await client.until(GoAwayFrame)).error_code == ErrorCode.ENHANCE_YOUR_CALM


async def test_calls_reset_as_fast_as_they_begin_end_their_connection(service):
    async with raw(service) as client:
        for stream_id in ids(10_100):
            client.request(stream_id, "wait", b"")
            client.send(frames.RST_STREAM, 0, stream_id, CANCEL)
        assert (await client.until(GoAwayFrame)).error_code == ErrorCode.ENHANCE_YOUR_CALM


async def test_a_ping_and_window_updates_for_every_call_are_no_flood(service):
    async with raw(service) as client:
        for stream_id in ids(2000):
            client.request(stream_id, "echo", b"")
            client.send(frames.PING, 0, 0, bytes(8))
            for window in (0, stream_id):
                client.send(frames.WINDOW_UPDATE, 0, window, struct.pack(">I", 5))
        assert await client.status(stream_id) == 0


async def test_a_ping_and_a_window_update_for_every_long_polls_answer_are_no_flood(
    service, monkeypatch
):
    monkeypatch.setattr("tt_persist._grpc.allowance._OVERHEAD_FRAMES", 10)
    async with raw(service) as client:
        for stream_id in ids(400):
            client.request(stream_id, "wait", b"")
        await eventually(lambda: service.waiting == 400)
        (polling,) = service.listener._connections
        for _ in range(2):
            polling._allowance.begin_period()
        service.gate.set()
        assert await client.status(stream_id) == 0
        for _ in range(400):
            client.send(frames.WINDOW_UPDATE, 0, 0, struct.pack(">I", 5))
            client.send(frames.PING, 0, 0, bytes(8))
        client.request(801, "echo", b"")
        assert await client.status(801) == 0


async def test_costly_requests_leave_turns_for_others(service):
    inflating = message(gzip.compress(bytes(LIMIT), mtime=0), True)
    async with raw(service) as client:
        for stream_id in ids(20):
            client.headers(stream_id, fields_of("length", GZIP))
            client.send(frames.DATA, frames.END_STREAM, stream_id, inflating)
        turns_with_work = 0
        while (before := service.answered) < 20:
            await asyncio.sleep(0)
            turns_with_work += service.answered > before
        assert turns_with_work == 20
