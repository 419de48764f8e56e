"""The listener against two independent clients: gRPC's own, and `h2` played frame by frame."""

import asyncio
import contextlib
import gzip
import random
import ssl

import grpc
import h2.connection
import h2.events
import h2.settings
import pytest

from tests.listener.support import GZIP, LIMIT, Service, by_hand, message
from tests.rpc.certificates import issue
from tests.rpc.waiting import eventually
from tt_persist._grpc import connection, frames, sender
from tt_persist._grpc.headers import SUCCESS


async def test_messages_of_every_size_share_a_connection(service):
    sizes = [0, 1, 16_379, 16_380, 65_530, 65_531, 1_000_000, *[LIMIT] * 8, *range(600)]
    bodies = [random.Random(size).randbytes(size) for size in sizes]
    assert await asyncio.gather(*(service.call("echo", body) for body in bodies)) == bodies


@pytest.mark.parametrize("compression", list(grpc.Compression))
async def test_the_size_limit_holds_whatever_the_compression(service, compression):
    assert await service.call("echo", bytes(LIMIT), compression=compression) == bytes(LIMIT)
    with pytest.raises(grpc.aio.AioRpcError, match="received message larger than max"):
        await service.call("echo", bytes(LIMIT + 1), compression=compression)


async def test_each_call_gets_its_own_headers_and_deadline(service):
    # Repeats are remembered, and new values move the table under them.
    for value in ["a", "a", "a", "b", "a", "b", "c" * 40_000, "a", *map(str, range(200)), "a"]:
        reply = await service.call("head", b"", metadata=[("x", value)], timeout=3000)
        echoed, seconds = reply.decode().split()
        assert echoed == value and 2900 < int(seconds) < 3100


async def test_a_remembered_block_is_forgotten_when_the_table_moves(service):
    async with by_hand(service) as client:
        for value in "aaabbbaaa":
            client.request("head", message(b""), ("grpc-timeout", "1H"), ("x", value))
            assert (await client.answer())[1][5:6] == value.encode()


@pytest.mark.parametrize("text", ["plain", " 100% é\r\nx: y ", ""])
async def test_a_failures_text_arrives_as_it_was(service, text):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await service.call("fail", text.encode())
    assert (caught.value.code(), caught.value.details()) == (grpc.StatusCode.NOT_FOUND, text)


async def test_a_cancelled_call_cancels_its_handler_alone(service):
    kept, dropped = service.call("wait", b"kept"), service.call("wait", b"dropped")
    await eventually(lambda: service.waiting == 2)
    dropped.cancel()
    await eventually(lambda: service.cancelled == 1)
    service.gate.set()
    assert await kept == b"kept"


async def test_a_response_obeys_a_small_window(service):
    async with by_hand(service) as client:
        client.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: 100})
        client.request("echo", message(b"x" * 5000), pad=9)
        assert await client.answer() == (0, message(b"x" * 5000))


@pytest.mark.parametrize(
    ("name", "body", "headers", "code"),
    [
        ("nothing", message(b""), (), 12),
        ("echo", b"", (), 3),
        ("echo", message(b"a") * 2, (), 3),
        ("echo", message(b"abc")[:-1], (), 3),
        ("echo", message(b"a", True), [("grpc-encoding", "zstd")], 12),
        ("echo", message(gzip.compress(b"a", mtime=0)[:-3], True), [GZIP], 3),
        ("echo", message(b"a"), [("content-type", "text/html")], 3),
    ],
)
async def test_a_bad_request_is_refused_and_the_connection_lives(
    service, name, body, headers, code
):
    async with by_hand(service) as client:
        client.request(name, body, *headers)
        assert await client.answer() == (code, b"")
        client.request("echo", message(b"a"))
        assert await client.answer() == (0, message(b"a"))


async def test_a_silent_client_loses_its_overdue_call_and_then_its_connection(service, monkeypatch):
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0.01)
    async with by_hand(service) as client:
        client.request("wait", message(b""), ("grpc-timeout", "5m"))
        await client.until(h2.events.StreamReset)
        monkeypatch.setattr(connection, "_PING_AFTER_SECONDS", 0)
        await client.until(h2.events.PingReceived)
        monkeypatch.setattr(connection, "_DEAD_AFTER_SECONDS", 0)
        await eventually(lambda: not service.listener._connections)


async def test_a_browser_is_told_what_the_port_is_for(service):
    async with by_hand(service) as client:
        client.writer.write(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        assert b"This port serves gRPC" in await client.reader.read()


async def test_damaged_traffic_ends_at_most_its_own_connection(service):
    for seed in range(300):
        chance = random.Random(seed)
        async with by_hand(service) as client:
            for name in ("echo", "wait", "fail"):
                client.request(name, message(b"abc"), pad=3, end=chance.random() < 0.8)
            client.h2.ping(bytes(8))
            client.h2.reset_stream(3)
            traffic = bytearray(client.h2.data_to_send())
            for _ in range(chance.randint(1, 3)):
                traffic[chance.randrange(len(frames.PREFACE), len(traffic))] = chance.randrange(10)
            client.writer.write(traffic)
            client.writer.write_eof()
            with contextlib.suppress(ConnectionError):
                await client.reader.read()
    assert await service.call("echo", b"alive") == b"alive"


async def test_an_unknown_streaming_method_is_refused_before_its_request_ends(service, monkeypatch):
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 3600)
    async with grpc.aio.insecure_channel(f"127.0.0.1:{service.port}") as channel:
        reflection = channel.stream_stream("/s/reflect")(timeout=10)
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await reflection.read()
    assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED


async def test_responses_that_a_client_does_not_take_are_bounded(service, monkeypatch):
    monkeypatch.setattr(sender, "_UNSENT_BYTES", 2500)
    body, window = message(bytes(1000)), h2.settings.SettingCodes.INITIAL_WINDOW_SIZE
    async with by_hand(service) as client:
        for _ in range(2):
            client.h2.update_settings({window: 0})
            first, *_ = [client.request("echo", body) for _ in range(4)]
            assert await client.answer() == (14, b"")
            client.h2.reset_stream(first)
            client.h2.update_settings({window: 5000})
            assert await client.answer() == (0, body * 2)


async def test_a_response_on_its_way_outlasts_a_stop(service, monkeypatch):
    monkeypatch.setattr(connection, "_LINGER_SECONDS", 60)
    async with by_hand(service) as client:
        client.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: LIMIT})
        client.h2.increment_flow_control_window(LIMIT)
        client.request("wait", message(gzip.compress(bytes(1_000_000)), True), GZIP)
        client.writer.write(client.h2.data_to_send())
        await eventually(lambda: service.waiting)
        (accepted,) = service.listener._connections
        stopping = asyncio.create_task(service.listener.stop(60))
        await eventually(lambda: not accepted._streams.takes_calls)
        service.gate.set()
        await eventually(lambda: not accepted._streams.calls)
        # Clients ping as data arrives, and a closed socket answers by dropping what it has to send.
        received = b""
        while data := await client.reader.read(65536):
            received += data
            client.writer.write(frames.frame(frames.PING, 0, 0, bytes(8)))
        assert received.endswith(frames.frame(frames.HEADERS, 5, 1, SUCCESS))
    await stopping


async def test_a_tls_connection_that_is_slow_to_close_does_not_hold_up_a_stop(tmp_path):
    (pem := tmp_path / "server.pem").write_bytes(b"".join(issue("localhost")))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    listener = Service(tls=tls).listener
    port = await listener.start("127.0.0.1", 0)
    _, writer = await asyncio.open_connection(
        "127.0.0.1", port, ssl=ssl.create_default_context(cafile=pem), server_hostname="localhost"
    )
    with contextlib.closing(writer):
        await eventually(lambda: listener._connections)
        (accepted,) = listener._connections
        writer.transport._ssl_protocol._transport.pause_reading()
        writer.write(b"GET / HTTP/1.1\r\n\r\n")
        await eventually(accepted._transport.is_closing)
        # Left to itself, TLS waits 30 seconds for the peer.
        await asyncio.wait_for(listener.stop(0), 15)
