"""Where a server listens, and how many connections it takes."""

import asyncio
import contextlib
import resource
import socket
import ssl

import psutil
import pytest
import uvloop
from temporalio.client import Client

from tests.listener.support import GREETING, Raw, Service, raw
from tests.rpc.certificates import issue
from tests.rpc.waiting import eventually
from tests.server.processes import EXECUTABLE, spawn
from tt_persist._grpc import SharedPort
from tt_persist._grpc.port import Port
from tt_persist._runtime.addresses import split_address


@contextlib.asynccontextmanager
async def serving_with_files(ulimit):
    script = f'ulimit {ulimit}; exec "$0" serve --db=memory:// --port=0 --http-port=0'
    with spawn("-c", script, EXECUTABLE, executable="sh") as process:
        await process.serving()
        yield process


def connect(stack, port, count):
    return [
        stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(count)
    ]


async def test_the_command_raises_its_limit_on_open_files():
    async with serving_with_files("-Sn 256") as process:
        soft, hard = psutil.Process(process.popen.pid).rlimit(resource.RLIMIT_NOFILE)
        assert soft == min(hard, 65_536)


async def test_connections_leave_files_for_everything_else():
    async with serving_with_files("-n 256") as process:
        address = process.banner("Frontend")
        client = await Client.connect(address)
        with contextlib.ExitStack() as stack:
            for port in (split_address(address)[1], int(process.banner("HTTP").split(":")[-1])):
                last = connect(stack, port, 200)[-1]
                last.settimeout(10)
                assert last.recv(1) == b""
            assert psutil.Process(process.popen.pid).num_fds() < 240
            assert [each async for each in client.list_workflows()] == []
        assert process.output.count("Refusing connections") == 2
        assert "ulimit -n" in process.output
        await eventually(lambda: psutil.Process(process.popen.pid).num_fds() < 60)
        await Client.connect(address)


async def test_handshakes_count_as_connections_and_do_not_hold_up_a_stop(tmp_path, monkeypatch):
    monkeypatch.setattr("tt_persist._grpc.port._MAX_CONNECTIONS", 2)
    (pem := tmp_path / "server.pem").write_bytes(b"".join(issue("localhost")))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    service = Service(tls=tls)
    service.port = await service.listener.start("127.0.0.1", 0)
    async with raw(service, b"") as first, raw(service, b""), raw(service, b"") as third:
        async with asyncio.timeout(10):
            assert await third.reader.read() == b""
            assert not first.reader.at_eof()
            await service.listener.stop(60)
            assert await first.reader.read() == b""


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_tls_connection_gives_back_its_place_however_it_ends(run, tmp_path):
    (pem := tmp_path / "server.pem").write_bytes(b"".join(issue("localhost")))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    options = {"ssl": ssl.create_default_context(cafile=pem), "server_hostname": "localhost"}

    async def come_and_go():
        listener = Service(tls=tls).listener
        port = await listener.start("127.0.0.1", 0)
        free_before = listener._port.free_connections
        for instead_of_handshake in (b"", GREETING):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(instead_of_handshake)
            writer.write_eof()
            await reader.read()
            writer.close()
        for is_abrupt in (False, True):
            client = Raw(*await asyncio.open_connection("127.0.0.1", port, **options))
            client.writer.write(GREETING)
            await client.settle()
            assert listener._port.free_connections < free_before
            (client.writer.transport.abort if is_abrupt else client.writer.close)()
        await eventually(lambda: listener._port.free_connections == free_before)
        await listener.stop(0)

    run(come_and_go())


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="The machine has no IPv6.")
async def test_an_ipv6_address_takes_ipv4_clients_too():
    service = Service()
    # This is loopback, and like `::` it gets IPv4 clients only on a socket that takes both.
    service.port = await service.listener.start("::ffff:127.0.0.1", 0)
    async with raw(service) as client:
        client.request(1, "echo", b"")
        assert await client.status(1) == 0
    await service.listener.stop(0)


async def test_a_shared_port_falls_quiet_when_the_process_that_accepts_has_gone(caplog):
    accepting_end, queue = socket.socketpair()
    disconnects = []
    port = Port(asyncio.Protocol, None, share_of_files=0.5)
    with queue:
        await port.open("127.0.0.1", SharedPort(7233, queue, lambda: disconnects.append(1)))
        accepting_end.close()
        await asyncio.sleep(0.05)
        await port.close()
    assert not disconnects
    assert not caplog.records
