"""How connections end: by age, and when the server stops."""

import asyncio
import ssl
import uuid

import grpc
from hyperframe.frame import GoAwayFrame, PingFrame, RstStreamFrame
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.listener.support import GREETING, Raw, Service, raw
from tests.rpc.certificates import issue
from tests.rpc.waiting import eventually
from tt_persist import Server
from tt_persist._grpc import connection, frames, server
from tt_persist._grpc.frames import ErrorCode


@workflow.defn
class Echo:
    @workflow.run
    async def run(self, text: str) -> str:
        return text


def age_quickly(monkeypatch):
    """Returns a list that gains an item for each connection made."""
    made, connection_made = [], connection.Http2Connection.connection_made
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0.05)
    monkeypatch.setattr(connection, "_MAX_AGE_SECONDS", 0.1)
    monkeypatch.setattr(
        connection.Http2Connection,
        "connection_made",
        lambda self, transport: made.append(connection_made(self, transport)),
    )
    return made


async def test_a_call_that_crosses_the_notice_of_a_stop_is_served(service, monkeypatch):
    monkeypatch.setattr(server, "_STOP_NOTICE_SECONDS", 60)
    async with raw(service) as client:
        await client.settle()
        stopping = asyncio.create_task(service.listener.stop(60))
        assert (await client.until(GoAwayFrame)).last_stream_id == 2**31 - 1
        ping = await client.until(PingFrame)
        client.request(1, "wait", b"")
        client.send(frames.PING, frames.ACK, 0, ping.opaque_data)
        assert (await client.until(GoAwayFrame)).last_stream_id == 1
        client.request(3, "echo", b"")
        assert (await client.until(RstStreamFrame, 3)).error_code == ErrorCode.REFUSED_STREAM
        service.gate.set()
        assert await client.status(1) == 0
        assert await client.reader.read() == b""
    await stopping


async def test_a_stop_does_not_wait_for_an_idle_client_to_end_tls(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "_STOP_NOTICE_SECONDS", 60)
    monkeypatch.setattr(connection, "_LINGER_SECONDS", 0.01)
    (pem := tmp_path / "server.pem").write_bytes(b"".join(issue("localhost")))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    listener = Service(tls=tls).listener
    port = await listener.start("127.0.0.1", 0)
    options = {"ssl": ssl.create_default_context(cafile=pem), "server_hostname": "localhost"}
    client = Raw(*await asyncio.open_connection("127.0.0.1", port, **options))
    client.writer.write(GREETING)
    await client.settle()
    stopping = asyncio.create_task(listener.stop(60))
    client.send(frames.PING, frames.ACK, 0, (await client.until(PingFrame)).opaque_data)
    client.writer.transport._ssl_protocol._transport.pause_reading()
    # Left to itself, TLS waits 30 seconds for the peer.
    await asyncio.wait_for(stopping, 15)
    client.writer.transport.abort()


async def test_an_old_connection_is_asked_to_leave_and_its_calls_finish(service, monkeypatch):
    age_quickly(monkeypatch)
    async with raw(service) as client:
        client.request(1, "wait", b"")
        assert (await client.until(GoAwayFrame)).error_code == ErrorCode.NONE
        service.gate.set()
        assert await client.status(1) == 0


async def test_an_old_connections_last_response_reaches_a_slow_reader(service, monkeypatch):
    age_quickly(monkeypatch)
    monkeypatch.setattr(connection, "_LINGER_SECONDS", 0.01)
    async with raw(service) as client:
        client.request(1, "zeros", b"1000000")
        client.send(frames.PING, frames.ACK, 0, (await client.until(PingFrame)).opaque_data)
        assert (await client.until(GoAwayFrame)).last_stream_id == 1
        client.set_windows(frames.MAX_WINDOW)
        await eventually(lambda: service.listener._shared.unsent.held_bytes == 0)
        await asyncio.sleep(0.1)
        # Clients send pings and window updates as they read, which a closed socket answers by
        # dropping all that it has yet to deliver.
        client.send(frames.PING, 0, 0, bytes(8))
        assert await client.status(1) == 0
    await eventually(lambda: not service.listener._connections)


async def test_a_connection_ages_only_when_the_port_has_room_for_its_successor(monkeypatch):
    monkeypatch.setattr("tt_persist._grpc.port._MAX_CONNECTIONS", 3)
    age_quickly(monkeypatch)
    service = Service()
    service.port = await service.listener.start("127.0.0.1", 0)
    async with raw(service) as first, raw(service) as second:
        told = {asyncio.create_task(each.until(GoAwayFrame)): each for each in (first, second)}
        (done,), (waiting,) = await asyncio.wait(told, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(0.2)
        assert not waiting.done()
        told[done].writer.close()
        await waiting
    await service.listener.stop(0)


async def test_a_call_cannot_keep_an_old_connection_for_ever(service, monkeypatch):
    age_quickly(monkeypatch)
    monkeypatch.setattr(connection, "_AGE_GRACE_SECONDS", 0.1)
    async with raw(service) as client:
        client.request(1, "wait", b"")
        await eventually(lambda: service.cancelled)


async def test_grpcs_client_loses_no_call_as_connections_age(service, monkeypatch):
    made = age_quickly(monkeypatch)
    async with grpc.aio.insecure_channel(f"127.0.0.1:{service.port}") as channel:
        # With any server, the client itself fails a call over 256 KiB that it had yet to send.
        echo, bodies = channel.unary_unary("/s/echo"), [b"small"] * 10 + [bytes(200_000)]
        async with asyncio.timeout(20):
            while len(made) < 5:
                assert await asyncio.gather(*map(echo, bodies)) == bodies


async def test_a_worker_carries_on_as_connections_age(monkeypatch):
    made = age_quickly(monkeypatch)
    async with Server("memory://") as temporal:
        client = await Client.connect(temporal.address)
        runner = UnsandboxedWorkflowRunner()
        async with (
            Worker(client, task_queue="q", workflows=[Echo], workflow_runner=runner),
            asyncio.timeout(30),
        ):
            while len(made) < 5:
                text = str(uuid.uuid4())
                assert (
                    await client.execute_workflow(Echo.run, text, id=text, task_queue="q") == text
                )
