"""Where the keys that sign tokens come from, and how they are rotated and withdrawn."""

import asyncio
import base64
import contextlib
import http.server
import re
import socket
import ssl
import threading
import traceback

import grpc
import pytest
from grpc import StatusCode

from tests.frontend.harness import running
from tests.frontend.signing import KEY, STRANGERS_KEY, as_caller, jwks, public_pem
from tests.rpc.certificates import issue
from tests.rpc.waiting import eventually
from tt_persist._roles.frontend.access import Access, AccessError

OLD = as_caller(headers={"kid": "old"})
NEW = as_caller(key=STRANGERS_KEY, headers={"kid": "new"})


class Provider(http.server.HTTPServer):
    """Serves `body` at /jwks, or 503 if it is None, and redirects any other path to `moved_to`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}/jwks?secret=hunter2"
        self.body = jwks(old=KEY)
        self.moved_to = "/jwks"
        self.logins = []
        self.may_answer = threading.Event()
        self.may_answer.set()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        provider = self.server
        provider.logins.append(self.headers["Authorization"])
        provider.may_answer.wait(30)
        if self.path.startswith("/jwks"):
            self.send_response(503 if provider.body is None else 200)
        else:
            self.send_response(301)
            self.send_header("Location", provider.moved_to)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(provider.body or b"")


@contextlib.contextmanager
def providing(tls=None):
    with Provider() as provider:
        if tls is not None:
            provider.socket = tls.wrap_socket(provider.socket, server_side=True)
        threading.Thread(target=provider.serve_forever, args=(0.01,)).start()
        try:
            yield provider
        finally:
            provider.may_answer.set()
            provider.shutdown()


@pytest.fixture
def provider():
    with providing() as provider:
        yield provider


@pytest.fixture
async def skip(monkeypatch):
    """Moves the event loop's clock ahead by some seconds."""
    loop = asyncio.get_running_loop()

    def skip(seconds):
        before = loop.time
        monkeypatch.setattr(loop, "time", lambda: before() + seconds)

    return skip


@pytest.fixture
def only_loopback(monkeypatch):
    """Fails, before any look-up, an attempt to reach another machine."""
    connect = socket.create_connection

    def guarded(address, *arguments, **options):
        assert address[0] == "127.0.0.1", f"tried to reach {address}"
        return connect(address, *arguments, **options)

    monkeypatch.setattr(socket, "create_connection", guarded)
    monkeypatch.setenv("no_proxy", "*")


async def code_for(frontend, caller):
    """Calls on a new connection, as the listener closes those that skipped time has aged."""
    options = [("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(frontend.address, options) as frontend.channel:
        try:
            await frontend.call("GetSystemInfo", **caller)
        except grpc.aio.AioRpcError as error:
            return error.code()
    return StatusCode.OK


async def failure_to_start(source):
    """The message, after a check that no password shows in it or in its causes."""
    with pytest.raises(AccessError) as caught:
        async with running(access=Access(jwt_keys=source)):
            pass
    assert "hunter" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


async def test_keys_at_a_url_rotate_and_outlast_an_outage(provider, skip):
    async with running(access=Access(jwt_keys=provider.url)) as frontend:
        assert await code_for(frontend, OLD) == StatusCode.OK
        assert await code_for(frontend, NEW) == StatusCode.UNAUTHENTICATED
        provider.body = jwks(old=KEY, new=STRANGERS_KEY)
        skip(5)
        assert await code_for(frontend, NEW) == StatusCode.OK

        for provider.body in (None, b"<html>Back soon</html>", b'{"error": "busy"}'):
            skip(60)
            assert await code_for(frontend, OLD) == StatusCode.OK
        provider.body = jwks(new=STRANGERS_KEY)
        skip(60)
        assert await code_for(frontend, OLD) == StatusCode.UNAUTHENTICATED

    provider.body = None
    assert "503" in await failure_to_start(provider.url)


@pytest.mark.parametrize("emptied", [b'{"keys": []}', b'{"keys": null}', b"{}", jwks()])
async def test_the_last_key_at_a_url_can_be_withdrawn(provider, skip, emptied):
    async with running(access=Access(jwt_keys=provider.url)) as frontend:
        assert await code_for(frontend, OLD) == StatusCode.OK
        provider.body = emptied
        skip(60)
        assert await code_for(frontend, OLD) == StatusCode.UNAUTHENTICATED
        provider.body = jwks(new=STRANGERS_KEY)
        skip(5)
        assert await code_for(frontend, NEW) == StatusCode.OK


@pytest.mark.parametrize("emptied", [b"", b"# None for now\n", b'{"keys": []}', None])
async def test_the_last_key_in_a_file_can_be_withdrawn(tmp_path, skip, emptied):
    (path := tmp_path / "keys").write_bytes(public_pem(KEY))
    async with running(access=Access(jwt_keys=str(path))) as frontend:
        assert await code_for(frontend, OLD) == StatusCode.OK
        path.unlink()
        if emptied is not None:
            path.write_bytes(emptied)
        skip(60)
        assert await code_for(frontend, OLD) == StatusCode.UNAUTHENTICATED


async def test_keys_that_cannot_be_confirmed_last_an_hour(provider, skip, caplog):
    async with running(access=Access(jwt_keys=provider.url)) as frontend:
        provider.body = None
        skip(3500)
        assert await code_for(frontend, OLD) == StatusCode.OK
        skip(101)
        assert await code_for(frontend, OLD) == StatusCode.UNAVAILABLE
        provider.body = jwks(old=KEY)
        skip(5)
        assert await code_for(frontend, OLD) == StatusCode.OK
    assert "503" in caplog.records[-1].cause
    assert "hunter2" not in repr([vars(record) for record in caplog.records])


async def test_a_caller_that_gives_up_does_not_keep_a_withdrawn_key_alive(provider, skip):
    async with running(access=Access(jwt_keys=provider.url)) as frontend:
        tokens = frontend.service.dispatcher._authenticator
        provider.body = jwks(new=STRANGERS_KEY)
        provider.may_answer.clear()
        skip(60)
        impatient = asyncio.create_task(tokens.authenticate(OLD["metadata"][0][1]))
        await eventually(lambda: len(provider.logins) == 2)
        impatient.cancel()
        await asyncio.wait([impatient])
        provider.may_answer.set()
        assert await code_for(frontend, OLD) == StatusCode.UNAUTHENTICATED


async def test_steady_calls_do_not_wait_for_the_keys_to_be_read_again(provider, skip):
    async with running(access=Access(jwt_keys=provider.url)) as frontend:
        provider.may_answer.clear()
        skip(30)
        for _ in range(3):
            assert await code_for(frontend, OLD) == StatusCode.OK
        await eventually(lambda: len(provider.logins) == 2)
        assert not frontend.service.dispatcher._authenticator._keys._reloading.done()
        provider.may_answer.set()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("http://idp.invalid/jwks", "http://idp.invalid/jwks need https://"),
        (" HTTP://ada:hunter2@idp.invalid/jwks?key=hunter2", "need https://"),
        ("http://127.0.0.1.invalid/jwks", "need https://"),
        ("http://localhost@idp.invalid/jwks", "need https://"),
        ("htps://ada:hunter2@127.0.0.1/jwks", "need https://"),
        ("https:/ada:hunter2@127.0.0.1/jwks?key=hunter2", "@127.0.0.1/jwks: No such file"),
        ("ada:hunter2@127.0.0.1/jwks", "@127.0.0.1/jwks: No such file"),
        ("https://ada:hunter/2@127.0.0.1/jwks", "Percent-encode"),
        ("https://ada:hunter#2@127.0.0.1/jwks", "Percent-encode"),
        ("http://ada:hunter2@{closed}/jwks", "http://{closed}/jwks: .*refused"),
        ("http://{closed}/my jwks?to=a@b&key=hunter2", "refused"),
    ],
)
async def test_bad_urls_name_the_cause_and_no_secret(only_loopback, source, cause):
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{bound.getsockname()[1]}"
        message = await failure_to_start(source.format(closed=closed))
    assert re.search(cause.format(closed=closed), message)
    assert "hunter" not in repr(Access(jwt_keys=source))


async def test_a_password_follows_redirects_within_its_origin_alone(provider, only_loopback):
    url = f"http://ada:p%40ss@{provider.address}/moved"
    login = f"Basic {base64.b64encode(b'ada:p@ss').decode()}"
    async with running(access=Access(jwt_keys=url)) as frontend:
        assert await code_for(frontend, OLD) == StatusCode.OK
    assert provider.logins == [login, login]

    with providing() as other:
        provider.moved_to = other.url
        async with running(access=Access(jwt_keys=url)) as frontend:
            assert await code_for(frontend, OLD) == StatusCode.OK
    assert other.logins == [None]

    provider.moved_to = "http://idp.invalid/jwks"
    assert "not https://" in await failure_to_start(url)


async def test_https_needs_a_trusted_certificate_and_never_falls_back(
    provider, tmp_path, monkeypatch
):
    authority = issue("authority")
    (tmp_path / "ca").write_bytes(authority[0])
    (tmp_path / "identity").write_bytes(b"".join(issue("localhost", authority)))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "identity")
    monkeypatch.setenv("no_proxy", "*")
    with providing(tls) as secure:
        origin = f"https://localhost:{secure.server_port}"
        assert "CERTIFICATE_VERIFY_FAILED" in await failure_to_start(f"{origin}/jwks")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca"))
        async with running(access=Access(jwt_keys=f"{origin}/jwks")) as frontend:
            assert await code_for(frontend, OLD) == StatusCode.OK
        secure.moved_to = provider.url
        assert "not https://" in await failure_to_start(f"{origin}/moved")
    assert provider.logins == []


async def test_keys_on_loopback_are_not_fetched_through_a_proxy(provider, monkeypatch):
    with providing() as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.address}")
        monkeypatch.setenv("no_proxy", "")
        async with running(access=Access(jwt_keys=provider.url)):
            assert (len(provider.logins), len(proxy.logins)) == (1, 0)


async def test_an_endless_answer_is_refused(provider):
    provider.body += b" " * 2**20
    assert "over 1048576 bytes" in await failure_to_start(provider.url)
