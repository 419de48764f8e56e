"""Each mistake gets a message that names it, a non-zero status, and changes nothing."""

import contextlib
import logging
import socket
import sqlite3

import pytest
from click.testing import CliRunner

from tests.server.processes import free_port
from tt_persist._server.cli import dynamic_config, main

POSTGRES = "postgresql://app:hunter2@127.0.0.1:{closed}/app"


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """Runs the command in `tmp_path`, checks that it is refused, and returns what it said."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TT_PERSIST_DB", raising=False)
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)

    def files():
        return {path.name: path.read_bytes() for path in tmp_path.glob("*.db")}

    def refusal(command):
        before = files()
        result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert result.exit_code != 0
        assert "hunter2" not in result.output
        assert files() == before
        return result.stderr

    yield refusal
    logging.getLogger("tt_persist").setLevel(logging.NOTSET)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--db app.db", "does not start with a scheme"),
        ("--db mysql://app:hunter2@localhost/app", "mysql:// databases are not supported"),
        ("--db sqlite://app.db", "three slashes"),
        ("--db sqlite:///missing/app.db", "missing"),
        (f"--db {POSTGRES}", "127.0.0.1:{closed}"),
        (f"--db {POSTGRES}?sslmode=verify-ca&sslrootcert=ca.pem", "sslrootcert file ca.pem"),
        ("--port {taken}", "127.0.0.1:{taken}: the port is already in use"),
        ("--metrics-port {taken}", "the port is already in use"),
        (f"--db {POSTGRES} --history-port {{taken}}", "the port is already in use"),
        ("--port 70000", "not in the range"),
        ("--ip nowhere", "'nowhere' is not an IP address"),
        ("--ip 0.0.0.0", "--allow-unauthenticated"),
        ("--service history", "separate roles need Postgres"),
        ("--advertise-address db-1", "need Postgres"),
        ("--service worker", "--port applies to"),
        (f"--db {POSTGRES} --advertise-address a:1", "advertise a host without one"),
        (f"--db {POSTGRES} --static-host history=a:1", "at least one History and one Matching"),
        ("--shards 0", "shard count"),
        ("--limit payload_byte=5", "try payload_bytes"),
        ("--limit payload_bytes=lots", "positive whole number"),
        ("--limit id_bytes=4000 --port {taken}", "id_bytes can be at most 1,900"),
        ("--limit payload_bytes=1GiB --port {taken}", "at most 67,108,864"),
        ("--limit requests_in_flight=9000000000 --port {taken}", "at most 1,000,000,000"),
        ("--limit payload_bytes", "NAME=VALUE"),
        ("--search-attribute order_id=String", "the types are Text, Keyword"),
        ("--search-attribute WorkflowId=Keyword", "WorkflowId"),
        ("--tls-cert absent.pem", "absent.pem"),
        ("--jwt-keys absent.json", "absent.json"),
    ],
)
def test_serve_refuses(refusal, arguments, cause):
    # Bound and not listening, so that a connection to it is refused.
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = {"taken": taken.getsockname()[1], "closed": closed.getsockname()[1]}
        assert cause.format(**ports) in refusal(f"serve --port 0 {arguments}".format(**ports))


@pytest.mark.parametrize("command", ["serve --port 0", "db upgrade"])
def test_a_file_that_is_no_database_is_left_alone(refusal, tmp_path, command):
    (tmp_path / "notes.db").write_text("Dear diary,\n" * 100)
    assert "notes.db: file is not a database" in refusal(f"{command} --db sqlite:///notes.db")


@pytest.mark.parametrize("command", ["serve --port 0", "db upgrade"])
def test_a_newer_schema_is_left_alone(refusal, sqlite_url, tmp_path, command):
    with contextlib.closing(sqlite3.connect(tmp_path / "stores.db")) as connection, connection:
        (table,) = connection.execute(
            "SELECT name FROM sqlite_schema WHERE sql LIKE '%version_num%'"
        ).fetchone()
        connection.execute(f"UPDATE {table} SET version_num = '9999'")
    assert "newer" in refusal(f"{command} --db {sqlite_url}")


def test_the_database_comes_from_the_environment(refusal, monkeypatch):
    monkeypatch.setenv("TT_PERSIST_DB", "oracle://")
    assert "oracle://" in refusal("serve --port 0")


def test_start_dev_takes_temporals_durations_and_refuses_others(refusal):
    key = "matching.wv.VersionDrainageStatusRefreshInterval"
    limits, *_ = dynamic_config.read_dynamic_config([(key, '"1m0.5s"')])
    assert limits.drainage_check_ms == 60_500
    assert "takes a duration" in refusal(f"server start-dev --dynamic-config-value {key}=soon")


def test_start_dev_refuses_a_limit_that_is_no_number(refusal):
    flags = f"--port {free_port()} --dynamic-config-value limit.blobSize.error=big"
    assert "positive whole number" in refusal(f"server start-dev {flags}")
