"""URLs, variables and service files, as libpq reads them and hosted providers hand them out."""

import os
import shutil
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from tests.backends.own_postgres import installed
from tests.rpc.certificates import issue
from tt_persist.backends.opening import open_stores
from tt_persist.backends.urls import parse_url
from tt_persist.errors import CannotOpen
from tt_persist.testing.postgres import LocalPostgres, free_port, run_sql


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def files():
    """Where the server's certificate, its authority's, a client's and the socket are."""
    with tempfile.TemporaryDirectory() as name:
        directory, authority = Path(name), issue("authority")
        directory.chmod(0o777)
        (directory / "authority.pem").write_bytes(authority[0])
        for holder in ("localhost", "certified"):
            path = directory / f"{holder}.pem"
            path.write_bytes(b"".join(issue(holder, authority)))
            path.chmod(0o600)
            if os.geteuid() == 0:
                shutil.chown(path, "postgres")
        yield directory


@pytest.fixture(scope="module")
def cluster(files):
    settings = {
        "ssl": "on",
        "ssl_cert_file": files / "localhost.pem",
        "ssl_key_file": files / "localhost.pem",
        "ssl_ca_file": files / "authority.pem",
        "unix_socket_directories": files,
    }
    with installed(lambda: LocalPostgres(**settings)) as cluster:
        run_sql(cluster.url, "CREATE ROLE certified SUPERUSER LOGIN")
        rules = cluster.directory / "pg_hba.conf"
        rules.write_text("hostssl all certified 127.0.0.1/32 cert\n" + rules.read_text())
        cluster.restart()
        yield cluster


@pytest.fixture
def connect(cluster, files, bare_environment, monkeypatch):
    """Opens a URL template, and tells the session's user, name and means of transport."""
    monkeypatch.setenv("PGPASSWORD", cluster.password)

    async def connect(template):
        socket = quote(str(files), safe="")
        url = template.format(port=cluster.port, unused=free_port(), files=files, socket=socket)
        async with open_stores(f"postgresql://{url}") as stores:
            (row,) = await stores.executions._db.query(
                """SELECT current_user::text, current_setting('application_name'), CASE
                    WHEN inet_server_port() IS NULL THEN 'socket' WHEN ssl THEN 'tls' ELSE 'tcp' END
                FROM pg_stat_ssl WHERE pid = pg_backend_pid()"""
            )
        return tuple(row)

    return connect


LOCAL = "postgres@localhost:{port}/postgres"
USUAL = ("postgres", "tt-persist", "tls")
BY_SOCKET = ("postgres", "tt-persist", "socket")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgres@localhost:{unused}/postgres?port={port}", USUAL),
        ("postgres@localhost,localhost/postgres?port={unused},{port}", USUAL),
        ("nobody@localhost:{port}/nothing?user=postgres&dbname=postgres", USUAL),
        ("postgres@/postgres?host=localhost:{unused},localhost:{port}", USUAL),
        ("postgres@:{port}/postgres?host={files}", BY_SOCKET),
        ("postgres@localhost:{port}/postgres?host={files}", BY_SOCKET),
        ("postgres@{socket}:{port}/postgres", BY_SOCKET),
        ("postgres@{socket}:{port}/postgres?hostaddr=127.0.0.1", USUAL),
        (LOCAL + "?connect_timeout=0&sslmode=&keepalives=1", USUAL),
        (LOCAL + "?requiressl=1&channel_binding=prefer&gssencmode=disable&sslsni=1", USUAL),
        (LOCAL + "?sslcompression=0&client_encoding=auto&load_balance_hosts=random", USUAL),
        (LOCAL + "?sslmode=disable&fallback_application_name=app", ("postgres", "app", "tcp")),
        (
            LOCAL + "?sslmode=require&channel_binding=require&sslrootcert={files}/authority.pem",
            USUAL,
        ),
    ],
)
async def test_a_url_that_libpq_takes_leads_to_the_same_place(connect, url, expected):
    assert await connect(url) == expected


def tls_modes(url):
    queries = (parse_qs(urlsplit(dsn).query) for dsn in parse_url(f"postgresql://{url}").dsns)
    return [query.get("sslmode", [None])[0] for query in queries]


@pytest.mark.parametrize(
    ("url", "modes"),
    [
        ("db.example/app", ["require"]),
        ("192.0.2.1,[2001:db8::1],localhost.example/app", ["require"] * 3),
        ("localhost,LOCALHOST:1,127.0.0.2,[::1],%2Frun,db.example/app", [None] * 5 + ["require"]),
        ("/app", [None]),
        ("localhost/app?host=db.example", ["require"]),
        ("localhost/app?hostaddr=192.0.2.1", ["require"]),
        ("db.example/app?sslmode=", ["require"]),
        ("db.example/app?sslmode=prefer", ["prefer"]),
        ("db.example/app?ssl=false", ["disable"]),
    ],
)
def test_tls_is_required_beyond_loopback_unless_the_url_says_otherwise(url, modes):
    assert tls_modes(url) == modes


def test_the_environment_or_a_service_can_say_otherwise_too(monkeypatch, tmp_path):
    monkeypatch.setenv("PGHOST", "db.example")
    assert tls_modes("/app") == ["require"]
    (tmp_path / ".pg_service.conf").write_text("[flows]\nsslmode=allow\n")
    assert tls_modes("/app?service=flows") == ["allow"]
    monkeypatch.setenv("PGSSLMODE", "disable")
    assert tls_modes("/app") == ["disable"]


async def test_a_distant_server_without_tls_is_refused_with_the_option_to_add(connect, monkeypatch):
    monkeypatch.setattr("tt_persist.backends.libpq.is_local", lambda host: False)
    assert await connect(LOCAL) == USUAL
    with LocalPostgres() as plain:
        with pytest.raises(CannotOpen, match=r"does not offer TLS.* add sslmode=disable"):
            async with open_stores(plain.url):
                pass
        async with open_stores(f"{plain.url}?sslmode=disable") as stores:
            assert await stores.hosts.cluster_id()


def test_a_port_among_the_options_is_the_port():
    (dsn,) = parse_url("postgresql://db/app?port=24015").dsns
    assert urlsplit(dsn).port == 24015


@pytest.mark.parametrize(
    "options",
    [
        "sslmode=require&channel_binding=require",
        "sslmode=verify-full&sslrootcert=system",
        "sslrootcert=system",
    ],
)
async def test_the_systems_authorities_vouch_for_the_server(connect, files, monkeypatch, options):
    with pytest.raises(CannotOpen, match="certificate verify failed"):
        await connect(f"{LOCAL}?{options}")
    monkeypatch.setenv("SSL_CERT_FILE", str(files / "authority.pem"))
    assert await connect(f"{LOCAL}?{options}") == USUAL
    with pytest.raises(CannotOpen, match="mismatch"):
        await connect(f"{LOCAL}?{options}".replace("localhost", "127.0.0.1"))
    certified = f"{LOCAL}?{options}&user=certified&sslcert={files}/certified.pem"
    assert await connect(certified) == ("certified", "tt-persist", "tls")


async def test_channel_binding_that_the_environment_requires_is_met_too(connect, monkeypatch):
    monkeypatch.setenv("PGCHANNELBINDING", "require")
    with pytest.raises(CannotOpen, match="add sslrootcert=FILE"):
        await connect(LOCAL)
    assert await connect(LOCAL + "?channel_binding=disable") == USUAL


async def test_a_service_lies_between_the_url_and_the_environment(
    connect, cluster, tmp_path, monkeypatch
):
    (tmp_path / ".pg_service.conf").write_text(
        f"[flows]\nhost=localhost\nport={cluster.port}\nuser=nobody\ndbname=postgres\n"
        "application_name=100%\n[strict]\ngssencmode=require\n"
    )
    monkeypatch.setenv("PGAPPNAME", "outer")
    assert await connect("postgres@?service=flows") == ("postgres", "100%", "tls")
    with pytest.raises(CannotOpen, match="gssencmode can only be"):
        await connect(LOCAL + "?service=strict")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("channel_binding=require&sslmode=disable", "needs TLS"),
        ("channel_binding=require&host=/run/postgresql", "Unix socket"),
        ("channel_binding=yes", "must be one of prefer, disable, require"),
        ("sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("sslmode=verify-full&hostaddr=127.0.0.1", "remove hostaddr"),
        ("gssencmode=require", "gssencmode can only be disable or prefer"),
        ("require_auth=scram-sha-256", "require_auth is not supported"),
        ("oauth_client_secret=hunter2", "oauth_client_secret is not supported"),
        ("port=1,2", "1 hosts, but 2 ports"),
        ("port=70000", "a port must be"),
        ("keepalives_idle=soon", "keepalives_idle must be a whole number"),
        ("pool_size=2", "pool_size must be a whole number, 3 or more"),
        ("service=absent", "the service absent is not defined"),
    ],
)
def test_an_option_that_cannot_be_met_is_refused_by_name(options, cause):
    with pytest.raises(CannotOpen, match=cause) as refused:
        parse_url(f"postgresql://me:hunter2@localhost/app?{options}")
    assert "hunter2" not in str(refused.value)
