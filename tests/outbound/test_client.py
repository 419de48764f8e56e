"""The outbound client, against servers that these tests start on loopback."""

import asyncio
import contextlib
import gzip
import importlib.util
import socket
import ssl
import threading

import psutil
import pytest

from tests.rpc.certificates import issue
from tests.scenarios.stage import eventually
from tt_persist import Server, StartupError
from tt_persist._api.limits import MIB
from tt_persist._outbound.client import (
    CallFailed,
    CallRefused,
    CallTimedOut,
    HttpRequest,
    Outbound,
    ReplyTooLarge,
)
from tt_persist._outbound.urls import AllowList
from tt_persist._server.cli import dev
from tt_persist._server.outbound import open_outbound
from tt_persist.metrics import REGISTRY

OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
BOUNDS = {"timeout_seconds": 20, "max_reply_bytes": 1000}


@contextlib.asynccontextmanager
async def replying(reply: bytes, *, then_stall: bool = False, tls: ssl.SSLContext | None = None):
    """Yield the origin of a server that gives this reply, and the heads of its requests."""
    heads = []

    async def answer(reader, writer):
        with contextlib.closing(writer):
            heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(reply)
            if then_stall:
                await reader.read()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        scheme = "https" if tls else "http"
        yield f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def test_a_request_holds_what_it_was_given_and_nothing_of_the_environment(
    monkeypatch, tmp_path
):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    reply = OK + b"Link: 1\r\nLINK: \xff\r\n\r\nbody"
    async with replying(reply) as (origin, heads), replying(OK + b"\r\n") as (proxy, proxied):
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "")
        async with open_outbound([origin]) as outbound:
            request = HttpRequest(f"{origin}/a%2Fb/../c?d=%26", {"x-name": "é"})
            got = await outbound.post(request, **BOUNDS)
    assert (got.status, got.headers["link"], got.body) == (200, "1, \ufffd", b"body")
    first, *headers = heads[0].strip().split("\r\n")
    assert first == "POST /a%2Fb/../c?d=%26 HTTP/1.1"
    assert "x-name: é" in headers
    assert not {"Authorization", "Content-Type"} & {h.split(":")[0] for h in headers}
    assert not proxied


async def test_a_redirect_is_a_reply_even_if_its_target_is_allowed():
    async with replying(OK + b"\r\n") as (target, followed):
        redirect = f"HTTP/1.1 307 Go\r\nLocation: {target}\r\nContent-Length: 0\r\n\r\n"
        async with (
            replying(redirect.encode()) as (origin, _),
            open_outbound([origin, target]) as outbound,
        ):
            assert (await outbound.post(HttpRequest(origin, {}), **BOUNDS)).status == 307
    assert not followed


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        (OK + b"\r\n" + b"x" * 1001, ReplyTooLarge, "over 1000 bytes"),
        (
            OK + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(bytes(100_000), mtime=0),
            CallFailed,
            "compressed",
        ),
        (OK + b"Name: " + b"x" * 100_000 + b"\r\n\r\n", CallFailed, "exchange with"),
        (OK + b"Name: x\r\n" * 1000 + b"\r\n", CallFailed, "exchange with"),
        (OK + b"Content-Length: 10\r\n\r\nshort", CallFailed, "exchange with"),
        (b"not HTTP\r\n\r\n", CallFailed, "exchange with"),
    ],
    ids=["large", "compressed", "large header", "many headers", "cut short", "garbled"],
)
async def test_a_bad_reply_fails_the_call_without_quoting_its_url(reply, error, message):
    async with replying(reply) as (origin, _), open_outbound([origin]) as outbound:
        with pytest.raises(error, match=message) as failure:
            await outbound.post(HttpRequest(f"{origin}/?secret", {}), **BOUNDS)
    assert "secret" not in str(failure.value)


async def test_a_reply_that_never_ends_times_out():
    async with (
        replying(OK + b"\r\nx", then_stall=True) as (origin, _),
        open_outbound([origin]) as outbound,
    ):
        with pytest.raises(CallTimedOut):
            await outbound.post(HttpRequest(origin, {}), **BOUNDS | {"timeout_seconds": 0.2})


@pytest.mark.parametrize(
    "reply",
    [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"],
    ids=["silent", "replies early"],
)
@pytest.mark.parametrize("body_bytes", [0, 16 * MIB])
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_no_connection_outlives_its_call_to_a_server_that_never_reads(reply, body_bytes):
    """One that did would hold the unsent body, and whatever else the server chose to send."""
    loop = asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        address = listener.getsockname()
        request = HttpRequest(f"http://127.0.0.1:{address[1]}", {}, bytes(body_bytes))

        async def is_closed():
            return all(each.raddr != address for each in psutil.Process().net_connections())

        async with open_outbound([request.url]) as outbound:
            call = asyncio.create_task(outbound.post(request, **BOUNDS))
            with (await loop.sock_accept(listener))[0] as accepted:
                await loop.sock_recv(accepted, 1)
                if reply:
                    accepted.send(reply)
                    assert (await call).status == 200
                call.cancel()
                await asyncio.wait_for(eventually(is_closed), 10)


@pytest.fixture
def names(monkeypatch):
    """Every name leads to loopback, but look-ups of `slow...` last until the test has ended."""
    ended, look_up = threading.Event(), socket.getaddrinfo

    def to_loopback(host, *arguments, **options):
        if host.startswith("slow"):
            ended.wait(BOUNDS["timeout_seconds"])
            raise socket.gaierror(socket.EAI_AGAIN, "no answer")
        return look_up("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", to_loopback)
    yield
    ended.set()


async def test_names_that_are_slow_to_resolve_delay_no_other_work(names):
    async with (
        replying(OK + b"\r\n") as (origin, _),
        open_outbound(["http://*.test:*"]) as outbound,
    ):

        def call(name):
            url = origin.replace("127.0.0.1", f"{name}.test")
            return outbound.post(HttpRequest(url, {}), **BOUNDS)

        slow = [asyncio.create_task(call(f"slow{number}")) for number in range(40)]
        assert (await asyncio.create_task(call("quick"))).status == 200
        assert not any(await asyncio.to_thread(lambda: [each.done() for each in slow]))
        for each in slow:
            each.cancel()


async def test_https_reaches_a_trusted_server_under_its_own_name_only(names, monkeypatch, tmp_path):
    authority, tls = issue("authority"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (tmp_path / "authority").write_bytes(authority[0])
    (tmp_path / "pem").write_bytes(b"".join(issue("a.test", authority)))
    tls.load_cert_chain(tmp_path / "pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority"))
    async with (
        replying(OK + b"Content-Length: 2\r\n\r\nok", tls=tls) as (origin, heads),
        open_outbound(["*.test:*"]) as outbound,
    ):
        own, other = (origin.replace("127.0.0.1", name) for name in ("a.test", "xn--b.test"))
        assert (await outbound.post(HttpRequest(own, {}), **BOUNDS)).body == b"ok"
        with pytest.raises(CallFailed, match="Hostname mismatch"):
            await outbound.post(HttpRequest(other, {}), **BOUNDS)
    [head] = heads
    assert f"Host: {own.removeprefix('https://')}\r\n" in head


async def test_a_server_with_an_untrusted_certificate_is_sent_nothing(tmp_path):
    def count():
        return REGISTRY.get_sample_value("tt_persist_outbound_calls_total", {"outcome": "failed"})

    (tmp_path / "pem").write_bytes(b"".join(issue("a.test")))
    tls, before = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), count() or 0
    tls.load_cert_chain(tmp_path / "pem")
    async with replying(OK, tls=tls) as (origin, heads), open_outbound([origin]) as outbound:
        with pytest.raises(CallFailed, match="CERTIFICATE_VERIFY_FAILED"):
            await outbound.post(HttpRequest(origin, {}), **BOUNDS)
    assert (heads, count()) == ([], before + 1)


class NeverDials:
    async def post(self, *_):
        raise AssertionError("a refused request was sent")


@pytest.mark.parametrize(
    ("url", "headers", "cause"),
    [
        ("https://other.test", {}, "does not allow https://other.test:443"),
        ("https://hooks.test", {"a": "secret\r\nb: c"}, "control character"),
        ("https://hooks.test", {"a: b": "secret"}, "not the name"),
        ("https://hooks.test", {"a\n": "secret"}, "not the name"),
        ("https://hooks.test", {"HOST": "secret"}, "server alone"),
        ("https://hooks.test", {"transfer-encoding": "chunked"}, "server alone"),
    ],
)
async def test_a_refused_request_is_not_sent(url, headers, cause):
    outbound = Outbound(AllowList(["hooks.test"]), NeverDials())
    with pytest.raises(CallRefused, match=cause) as refusal:
        await outbound.post(HttpRequest(url, headers), **BOUNDS)
    assert "secret" not in str(refusal.value)


async def test_a_server_refuses_a_bad_list_and_a_missing_extra(monkeypatch):
    with pytest.raises(StartupError, match=r"bad destination to allow: 'a\.test/path'"):
        await Server("memory://", allow_outbound=["a.test/path"]).__aenter__()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(StartupError, match=r"tt-persist\[http\]"):
        await Server("memory://", allow_outbound="a.test").__aenter__()


def test_start_dev_without_the_extra_serves_with_no_destination(monkeypatch):
    async def serve(server, **_):
        async with server:
            served.append(server.address)

    served = []
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(dev.logs, "configure_logs", lambda *_: None)
    monkeypatch.setattr(dev, "serve_until_signalled", serve)
    monkeypatch.setattr(dev, "run", asyncio.run)
    rules = 'component.callbacks.allowedAddresses=[{"Pattern": "a.test"}]'
    dev.start_dev.main(["--port=0", "--dynamic-config-value", rules], standalone_mode=False)
    assert served
