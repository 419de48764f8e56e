"""Passwords and tokens stay off the command line, out of the logs and out of plain text."""

import asyncio
import errno
import logging
import os
import re
import socket
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner

from tests.backends.own_postgres import with_login
from tests.frontend.signing import KEY, public_pem
from tests.rpc.certificates import issue
from tt_persist import Access, Server, StartupError
from tt_persist._server.cli import main
from tt_persist.testing.postgres import LocalPostgres, NoPostgres, fresh_schema, run_sql

PASSWORD = "p@ss/?#%+ é"


@pytest.fixture(scope="module")
def cluster():
    """A server on which the role `careful` needs its password."""
    try:
        with LocalPostgres() as cluster:
            run_sql(cluster.url, f"CREATE ROLE careful SUPERUSER LOGIN PASSWORD '{PASSWORD}'")
            yield cluster
    except NoPostgres as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.mark.parametrize("source", ["PGPASSWORD", "PGPASSFILE", ".pgpass"])
def test_commands_find_a_password_that_is_not_in_the_url(cluster, tmp_path, source):
    absent = {"HOME": str(tmp_path), "PGPASSWORD": None, "PGPASSFILE": None}
    file = tmp_path / (".pgpass" if source == ".pgpass" else "passwords")
    given = {"PGPASSWORD": {source: PASSWORD}, "PGPASSFILE": {source: str(file)}, ".pgpass": {}}
    with fresh_schema(cluster.url) as url:
        url = with_login(url, "careful")
        assert CliRunner(env=absent).invoke(main, ["db", "upgrade", "--db", url]).exit_code == 1

        file.touch(0o600)
        file.write_text(f"127.0.0.1:{cluster.port}:postgres:careful:{PASSWORD}\n", "utf-8")
        runner = CliRunner(env=absent | given[source])
        result = runner.invoke(main, ["db", "upgrade", "--db", url])
        assert result.exit_code == 0, result.output

        async def serve():
            async with Server(url):
                pass

        with runner.isolation():
            asyncio.run(serve())
        result = runner.invoke(main, ["db", "copy", url, f"sqlite:///{tmp_path}/copy.db"])
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize("command", ["serve", "db check", "db copy", "outbox list"])
def test_help_keeps_the_password_off_the_command_line(command):
    text = CliRunner().invoke(main, [*command.split(), "--help"]).output
    assert not re.search(r"://\S*:\S*@", text)
    assert "PGPASSWORD" in text


@pytest.mark.parametrize(
    "header", [b"Authorization: Bearer hunter2\n", b"Authorization: Bearer hunter2" + b"x" * 9000]
)
async def test_a_malformed_http_request_leaves_its_token_out_of_the_log(caplog, header):
    caplog.set_level(logging.DEBUG)
    async with Server("memory://", http_port=0) as server:
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(server.http_url).port)
        writer.write(b"GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n" + header + b"\r\n\r\n")
        assert b" 400 " in await reader.readline()
        writer.close()
    assert "hunter2" not in caplog.text


@pytest.fixture
def no_binding(tmp_path, monkeypatch):
    """Works in a directory of keys, and fails every start at its first attempt to bind a port."""

    def refuse(*_, **__):
        raise OSError(errno.EPERM, "")

    monkeypatch.setattr(socket.socket, "bind", refuse)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "keys").write_bytes(public_pem(KEY))
    (tmp_path / "identity").write_bytes(b"".join(issue("server")))
    yield
    logging.getLogger("tt_persist").setLevel(logging.NOTSET)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--ip 0.0.0.0 --jwt-keys keys", "--behind-tls-proxy"),
        ("--ip :: --jwt-keys keys --http-port 0", "--behind-tls-proxy"),
        ("--ip 0.0.0.0 --jwt-keys keys --allow-unauthenticated", "--behind-tls-proxy"),
        ("--ip 0.0.0.0 --behind-tls-proxy", "--allow-unauthenticated"),
        ("--ip 0.0.0.0 --jwt-keys keys --behind-tls-proxy", "cannot listen"),
        ("--ip 0.0.0.0 --jwt-keys keys --tls-cert identity --tls-key identity", "cannot listen"),
        ("--jwt-keys keys", "cannot listen"),
    ],
)
def test_serve_takes_tokens_beyond_loopback_only_with_tls(no_binding, flags, cause):
    result = CliRunner().invoke(main, f"serve --db memory:// --port 0 {flags}".split())
    assert (result.exit_code, cause in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("options", "cause"), [({}, "in plain text"), ({"behind_tls_proxy": True}, "cannot listen")]
)
async def test_an_embedded_server_takes_tokens_beyond_loopback_only_with_tls(
    no_binding, options, cause
):
    with pytest.raises(StartupError, match=cause):
        async with Server("memory://", ip="0.0.0.0", access=Access(jwt_keys="keys", **options)):
            pass


def test_the_keys_can_come_from_the_environment(no_binding):
    runner = CliRunner(env={"TT_PERSIST_JWT_KEYS": "keys"})
    result = runner.invoke(main, ["serve", "--db=memory://", "--ip=0.0.0.0"])
    assert "--behind-tls-proxy" in result.stderr


def test_an_empty_variable_does_not_turn_tokens_off(no_binding):
    runner = CliRunner(env={"TT_PERSIST_JWT_KEYS": ""})
    result = runner.invoke(main, ["serve", "--db=memory://", "--port=0"])
    assert "JWT keys is empty" in result.stderr
