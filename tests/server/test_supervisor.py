"""`serve --processes`, with real processes on Postgres."""

import asyncio
import contextlib
import json
import re
import signal
import socket
import sys
import urllib.request
import uuid

import psutil
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families
from temporalio.client import Client, TLSConfig

from tests.backends.own_postgres import with_login
from tests.rpc.certificates import issue
from tests.rpc.waiting import eventually
from tests.server.processes import serve, spawn
from tests.server.workflows import check_quadruples, start_quadruple, worker
from tt_persist import open_stores
from tt_persist._runtime.addresses import split_address
from tt_persist._server.cli import main
from tt_persist.backends.postgres.budget import url_for_each
from tt_persist.backends.urls import parse_url, with_pool_size
from tt_persist.errors import CannotOpen
from tt_persist.testing.postgres import run_sql

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="--processes needs Linux")

GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
TWO = ("--processes", 2, "--port", 0)


def serve_with(limit, seconds, *arguments):
    """Serve with one of the supervisor's limits lowered."""
    program = (
        "from tt_persist._server.cli import main; "
        "from tt_persist._server.cli.processes import supervisor; "
        f"assert supervisor.{limit}; supervisor.{limit} = {seconds}; main()"
    )
    return spawn("-c", program, "serve", *arguments, executable=sys.executable)


def children_of(server):
    """The children in the order of their numbers."""
    children = psutil.Process(server.popen.pid).children()
    return sorted(children, key=lambda child: child.cmdline()[-2:-1])


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def metric(server, name, **labels):
    """A metric's value for each process that has it."""
    text = get(f"{server.banner('Metrics')}?name[]=tt_persist_{name}")
    return {
        sample.labels["process"]: sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if labels.items() <= sample.labels.items()
    }


def names_in(metrics):
    families = text_string_to_metric_families(metrics)
    return {sample.name for family in families for sample in family.samples}


def connect(server):
    connection = socket.create_connection(split_address(server.banner("Frontend")), timeout=60)
    connection.sendall(GREETING)
    return connection


def holder_of(connection, server):
    """The child that has answered this connection."""
    assert connection.recv(1024)
    (holder,) = (
        child
        for child in children_of(server)
        if not has_ended(child) and connection.getsockname()[1] in ports_of_clients(child)
    )
    return holder


def refusal(*arguments):
    result = CliRunner().invoke(main, ["serve", "--processes", "2", *map(str, arguments)])
    assert result.exit_code != 0
    assert result.output.count("Error:") == 1, result.output
    return result.output


async def hosts_in(stores):
    return (await stores.hosts.heartbeat((), 1)).hosts


def ports_of_clients(child):
    return {each.raddr.port for each in child.net_connections() if each.raddr}


async def test_processes_share_the_ports_and_the_shards_and_drain_on_sigterm(postgres_url):
    flags = ("--http-port", 0, "--metrics-port", 0, "--shards", 8, "--log-format", "json")
    async with serve("--db", postgres_url, *TWO, *flags, "--allow-outbound=a.test") as server:
        first, second = children = children_of(server)
        assert server.banner("Outbound") == "a.test"
        assert f"2 (PIDs {first.pid}, {second.pid})" in server.output
        assert metric(server, "shards_owned") == {"1": 4, "2": 4}
        # No shard was taken by one and then handed to the other.
        assert metric(server, "shard_lease_changes_total", change="acquired") == {"1": 4, "2": 4}
        assert all("postgresql" not in " ".join(child.cmdline()) for child in children)
        assert all("openapi" in get(f"{server.banner('HTTP')}/openapi.json") for _ in children)

        with contextlib.ExitStack() as stack:
            held = {first: [], second: []}
            for connection in [stack.enter_context(connect(server)) for _ in range(10)]:
                held[holder_of(connection, server)].append(connection)
            assert len(held[first]) == len(held[second]) == 5
            ports = {connection.getsockname()[1] for connection in held[first]}
            for connection in held[first]:
                connection.close()
            await eventually(lambda: not ports & ports_of_clients(first))
            metric(server, "process_up")  # The child answers this after it has reported those.
            later = [stack.enter_context(connect(server)) for _ in range(4)]
            assert {holder_of(connection, server) for connection in later} == {first}

        with pytest.raises(OSError, match="in use"):
            socket.create_server(split_address(server.banner("Frontend")), reuse_port=True)

        async with worker(await Client.connect(server.banner("Frontend"))):
            await check_quadruples(await Client.connect(server.banner("Frontend")), range(10))
        requests = metric(server, "frontend_requests_total", rpc="GetSystemInfo")
        assert requests["1"] and requests["2"]
        names = names_in(get(server.banner("Metrics")))
        assert "process_cpu_seconds_total" in names
        query = "&".join(f"name[]={name}" for name in names)
        assert names_in(get(f"{server.banner('Metrics')}?{query}")) >= names
        assert await server.end(signal.SIGTERM) == 0
        assert all(map(has_ended, children))
        assert server.output.count("is serving") == 1
        records = [json.loads(line) for line in server.output.splitlines() if line[0] == "{"]
        assert {record["process"] for record in records} == {"supervisor", "1", "2"}
        assert "error" not in {record["level"] for record in records}
    async with open_stores(postgres_url) as stores:
        assert not await hosts_in(stores)


async def test_a_dead_child_leaves_the_roster_and_is_replaced_once_it_can_start(
    postgres_url, tmp_path
):
    authority = issue("authority")
    certificate, key = issue("server.test", authority)
    cert_file, key_file = tmp_path / "cert.pem", tmp_path / "key.pem"
    cert_file.write_bytes(certificate)
    key_file.write_bytes(key)
    flags = ("--tls-cert", cert_file, "--tls-key", key_file, "--metrics-port", 0)
    tls = TLSConfig(server_root_ca_cert=authority[0], domain="server.test")
    async with (
        serve("--db", postgres_url, *TWO, *flags) as server,
        open_stores(postgres_url) as stores,
    ):
        client = await Client.connect(server.banner("Frontend"), tls=tls)
        handles = [await start_quadruple(client, number) for number in range(8)]
        first, _ = children_of(server)
        ports = {each.laddr.port for each in first.net_connections() if not each.raddr}
        hosts = {host for host in await hosts_in(stores) if split_address(host.address)[1] in ports}
        assert len(hosts) == 2
        # Its entries will not expire, and no replacement will get far enough to clear them.
        first.suspend()
        await eventually(lambda: first.status() == psutil.STATUS_STOPPED)
        await stores.hosts.heartbeat(list(hosts), 1000)
        cert_file.write_text("damaged")
        first.kill()
        async with worker(client):
            assert [await handle.result() for handle in handles] == list(range(0, 32, 4))
        assert not hosts & set(await hosts_in(stores))
        await eventually(lambda: "holds no valid PEM certificate" in server.output)
        assert metric(server, "process_up") == {"1": 0, "2": 1}

        cert_file.write_bytes(certificate)
        await eventually(lambda: metric(server, "process_up") == {"1": 1, "2": 1})
        assert len(await hosts_in(stores)) == 4
        restarts = metric(server, "process_restarts_total")
        assert restarts["1"] >= 2 and restarts["2"] == 0

        cert_file.write_text("damaged")
        for child in children_of(server):
            child.kill()
        assert await asyncio.to_thread(server.popen.wait, 60) == 1
        assert server.output.count("Error:") == 1
        assert server.output.endswith(f"{cert_file} holds no valid PEM certificate.\n")


async def test_connections_get_past_a_child_that_hangs_or_drains_until_ctrl_c(postgres_url):
    with serve_with("SILENCE_LIMIT_SECONDS", 4, "--db", postgres_url, *TWO) as server:
        await server.serving()
        first, second = children_of(server)
        first.suspend()
        with connect(server) as dealt_to_first, connect(server) as dealt_to_second:
            assert holder_of(dealt_to_first, server) == holder_of(dealt_to_second, server) == second
        await eventually(lambda: has_ended(first))
        assert "A process hangs" in server.output

        # Now one is starting and the other draining, so that for a while neither takes any.
        second.terminate()
        await eventually(lambda: has_ended(second))
        with connect(server) as waiting:
            assert holder_of(waiting, server) not in (first, second)

        # On Ctrl-C, a terminal signals every process of the group.
        children = children_of(server)
        for process in (server.popen, *children):
            process.send_signal(signal.SIGINT)
        assert await asyncio.to_thread(server.popen.wait, 60) == 0
        assert all(map(has_ended, children))
        assert "Traceback" not in server.output


async def test_no_child_outlives_a_supervisor_that_a_second_signal_kills(postgres_url):
    async with serve("--db", postgres_url, "--processes", 2, "--service", "history") as server:
        hung, other = children_of(server)
        hung.suspend()
        server.popen.send_signal(signal.SIGINT)
        await eventually(lambda: has_ended(other))
        # As with SIGKILL, the supervisor runs no more code.
        assert await server.end(signal.SIGINT) == -signal.SIGINT
        await eventually(lambda: has_ended(hung))


async def test_a_child_that_does_not_stop_is_killed_and_shows_in_the_status(postgres_url):
    with serve_with("STOP_LIMIT_SECONDS", 0.5, "--db", postgres_url, *TWO) as server:
        await server.serving()
        children = children_of(server)
        children[1].suspend()
        assert await server.end(signal.SIGTERM) == 1
        assert "A process has not stopped in time, and is killed" in server.output
        assert re.search(r"Error: process \d stopped with signal 9\n$", server.output)
        assert all(map(has_ended, children))


async def test_a_child_that_dies_during_start_up_ends_the_command(postgres_url):
    with spawn("serve", "--db", postgres_url, *TWO) as server:
        await eventually(lambda: len(children_of(server)) == 2)
        children = children_of(server)
        children[0].kill()
        assert await asyncio.to_thread(server.popen.wait, 60) == 1
        assert "ended during start-up, with signal 9" in server.output
        assert "is serving" not in server.output
        assert all(map(has_ended, children))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--db memory://", "processes cannot share memory://"),
        ("--db sqlite:///app.db", "SQLite takes one writer at a time"),
        ("--history-port 7000", "--history-port cannot be used with --processes"),
        ("--matching-port 7000", "--matching-port cannot be used with --processes"),
        ("--service history --port 7000", "--port cannot be used with --processes"),
        ("--static-host history=a --static-host matching=b", "--static-host cannot be used"),
        ("--service history --advertise-address a:7000", "--advertise-address cannot be used"),
        ("--service history --http-port 0", "of no use without the frontend"),
        ("--port 0 --tls-cert bad.pem --tls-key bad.pem", "holds no valid PEM certificate"),
        ("--processes 0", "1<=x<=128"),
    ],
)
def test_what_cannot_work_is_refused_by_name(postgres_url, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.pem").write_text("damaged")
    assert cause in refusal("--db", postgres_url, *flags.split())
    assert not (tmp_path / "app.db").exists()


def test_a_taken_port_is_refused_even_if_its_holder_would_share_it(postgres_url):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        output = refusal("--db", postgres_url, "--port", taken.getsockname()[1])
    assert "the port is already in use" in output


def test_a_wrong_login_is_one_error_without_the_password(postgres_url):
    output = refusal("--db", with_login(postgres_url, "nobody:sesame"), "--port", 0)
    assert "nobody" in output and "sesame" not in output


def test_other_platforms_are_refused(postgres_url, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert "--processes needs Linux" in refusal("--db", postgres_url)


async def test_pools_are_sized_to_the_connections_that_postgres_allows(postgres_server_url):
    role = f"limited_{uuid.uuid4().hex}"
    run_sql(postgres_server_url, f"CREATE ROLE {role} LOGIN PASSWORD 'p' CONNECTION LIMIT 44")
    try:
        url = with_login(postgres_server_url, f"{role}:p")
        sizes = [parse_url(await url_for_each(url, count)).pool_size for count in (2, 4, 14)]
        assert sizes == [16, 8, 3]
        assert parse_url(await url_for_each(with_pool_size(url, 30), 2)).pool_size == 16
        with pytest.raises(CannotOpen, match=r"15 processes need 45 connections, .* allows 44"):
            await url_for_each(url, 15)
        pooled = f"{with_pool_size(url, 16)}&pgbouncer=true"
        assert await url_for_each(pooled, 15) == pooled
    finally:
        run_sql(postgres_server_url, f"DROP ROLE {role}")
