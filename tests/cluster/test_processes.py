"""Clusters of real processes on one Postgres."""

import asyncio
import contextlib
import signal
import socket

import grpc
from temporalio.client import Client, TLSConfig

from tests.rpc.certificates import issue
from tests.rpc.waiting import eventually
from tests.server.processes import free_port, spawn
from tests.server.workflows import check_quadruples, start_quadruple, worker
from tt_persist import Server, open_stores
from tt_persist.hosts import Host


async def owners_become(stores, *addresses):
    async def settled():
        roster = await stores.hosts.heartbeat((), 1)
        return {lease.owner for lease in roster.leases} == set(addresses)

    await eventually(settled)


async def test_each_role_runs_as_a_process_of_its_own(postgres_url):
    with contextlib.ExitStack() as stack:
        processes = {
            role: stack.enter_context(
                spawn("serve", "--db", postgres_url, "--service", role, *port)
            )
            for role in ("frontend", "history", "matching", "worker")
            for port in [() if role == "worker" else ("--port", 0)]
        }
        for process in processes.values():
            await process.serving()
        client = await Client.connect(processes["frontend"].banner("Frontend"))
        async with worker(client):
            await check_quadruples(client, range(5))
        statuses = await asyncio.gather(*(each.end(signal.SIGTERM) for each in processes.values()))
        assert statuses == [0] * 4
        assert not any("Traceback" in process.output for process in processes.values())
    async with open_stores(postgres_url) as stores:
        assert not (await stores.hosts.heartbeat((), 1)).hosts


async def test_whole_servers_share_the_shards_and_cover_for_one_that_is_paused(postgres_url):
    with spawn("serve", "--db", postgres_url, "--port", 0) as other:
        await other.serving()
        async with Server(postgres_url) as server, open_stores(postgres_url) as stores:
            hosts = (await stores.hosts.heartbeat((), 1)).hosts
            both = [host.address for host in hosts if host.role == "history"]
            (ours,) = set(both) - {other.banner("History")}
            await owners_become(stores, *both)
            client = await Client.connect(server.address)
            async with worker(client):
                handles = [await start_quadruple(client, number) for number in range(10)]
                other.popen.send_signal(signal.SIGSTOP)
                assert [await handle.result() for handle in handles] == list(range(0, 40, 4))
                await owners_become(stores, ours)

                other.popen.send_signal(signal.SIGCONT)
                await owners_become(stores, *both)
                through_other = await Client.connect(other.banner("Frontend"))
                for number in range(10):
                    handle = through_other.get_workflow_handle(f"quadruple-{number}")
                    assert await handle.result() == 4 * number
                await check_quadruples(through_other, range(10, 20))
        assert "missed its heartbeats" in other.output


async def test_a_restart_does_not_wait_for_its_old_entries_to_expire(postgres_url):
    async with open_stores(postgres_url) as stores:
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            killed = Host("history", f"127.0.0.1:{closed.getsockname()[1]}")
            await stores.hosts.heartbeat([killed], 1000)
            async with Server(postgres_url):
                roster = await stores.hosts.heartbeat((), 1)
    assert killed not in roster.hosts
    assert {Host("history", lease.owner) for lease in roster.leases} < set(roster.hosts)


async def test_hosts_serve_no_plain_text_by_default(postgres_url):
    async with Server(postgres_url), open_stores(postgres_url) as stores:
        hosts = (await stores.hosts.heartbeat((), 1)).hosts
        assert len(hosts) == 2
        for host in hosts:
            async with grpc.aio.insecure_channel(host.address) as channel:
                code = await channel.unary_unary("/any.Service/Method")(b"").code()
            assert code == grpc.StatusCode.UNAVAILABLE


async def test_static_hosts_need_no_heartbeats_and_talk_over_tls(postgres_url, tmp_path):
    authority = issue("authority.test")
    certificate, key = issue("cluster.test", authority)
    (tmp_path / "cert.pem").write_bytes(certificate)
    (tmp_path / "key.pem").write_bytes(key)
    (tmp_path / "ca.pem").write_bytes(authority[0])
    history, matching = free_port(), free_port()
    flags = [
        *("serve", "--db", postgres_url),
        *("--tls-cert", tmp_path / "cert.pem", "--tls-key", tmp_path / "key.pem"),
        *("--tls-peer-ca", tmp_path / "ca.pem"),
        *("--static-host", f"history=127.0.0.1:{history}"),
        *("--static-host", f"matching=127.0.0.1:{matching}"),
    ]
    back = ("--service", "history", "--port", history)
    front = ("--service=frontend", "--service=matching", "--port=0", "--matching-port", matching)
    with spawn(*flags, *back) as first, spawn(*flags, *front) as second:
        await first.serving()
        await second.serving()
        client = await Client.connect(
            second.banner("Frontend"),
            tls=TLSConfig(server_root_ca_cert=authority[0], domain="cluster.test"),
        )
        async with worker(client), open_stores(postgres_url) as stores:
            await check_quadruples(client, range(3))
            assert not (await stores.hosts.heartbeat((), 1)).hosts
