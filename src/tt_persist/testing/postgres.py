"""Postgres servers, and empty databases on them, for tests and benchmarks."""

import asyncio
import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, Self
from urllib.parse import urlsplit

import asyncpg

__all__ = ["LocalPostgres", "NoPostgres", "find_postgres", "free_port", "fresh_schema", "run_sql"]

# Postgres refuses to run as root. A new process changes the user: `user=` here would make Python
# call fork(), and gRPC's fork handlers can then crash the child.
_RUN_AS_POSTGRES = (
    "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:], user='postgres'))"
)


class NoPostgres(Exception):
    """The error raised when no Postgres server is available. It says how to provide one."""


@contextlib.contextmanager
def find_postgres() -> Iterator[str]:
    """Give the URL of a Postgres server for the length of a `with` block, or raise `NoPostgres`.

    It is `TEST_DATABASE_URL` if that is set, else a container if Docker answers, else a
    `LocalPostgres`. A server that is started here is removed afterwards. It needs the `testing`
    extra.
    """
    if url := os.environ.get("TEST_DATABASE_URL"):
        yield url
    elif _docker_answers():
        from testcontainers.community.postgres import PostgresContainer

        with PostgresContainer("postgres:15", driver=None) as container:
            yield container.get_connection_url()
    else:
        with LocalPostgres() as cluster:
            yield cluster.url


@contextlib.contextmanager
def fresh_schema(server_url: str) -> Iterator[str]:
    """Give a URL for stores that start empty, in a schema that is dropped after the block."""
    schema = f"test_{uuid.uuid4().hex}"
    try:
        yield f"{server_url}{'&' if '?' in server_url else '?'}schema={schema}"
    finally:
        run_sql(server_url, f"DROP SCHEMA IF EXISTS {schema} CASCADE")


def run_sql(server_url: str, sql: str) -> None:
    """Run SQL on a server and wait for it, whether or not this thread has an event loop."""

    async def run() -> None:
        url = urlsplit(server_url)._replace(scheme="postgresql").geturl()
        connection = await asyncpg.connect(url)
        try:
            await connection.execute(sql)
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, run()).result()


def free_port() -> int:
    """Return a loopback port on which nothing listens just now."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class LocalPostgres:
    """A throwaway Postgres cluster from the installed `initdb`, on loopback, that can be restarted.

    A `with` block creates and starts it, then stops and removes it. `settings` are those of
    `postgresql.conf`, and `standby_of` makes it a streaming replica of another cluster. Its `url`
    holds a random password, because any user of the machine can reach loopback.
    """

    def __init__(
        self, *, standby_of: "LocalPostgres | None" = None, port: int | None = None, **settings: str
    ) -> None:
        self._binaries = _find_binaries()
        self._primary = standby_of
        self._settings = {"max_connections": "200", **settings}
        self.port = port or free_port()
        self.password: str = standby_of.password if standby_of else secrets.token_hex(16)
        self.url = f"postgresql://postgres:{self.password}@127.0.0.1:{self.port}/postgres"

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="tt-persist-postgres-"))
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if (self.directory / "postmaster.pid").exists():
                self.stop("immediate")
        finally:
            shutil.rmtree(self.directory, ignore_errors=True)

    def start(self) -> None:
        """Start the server, and wait until it takes connections."""
        self._run("pg_ctl", "start", "--wait", "--timeout=120", "--log=server.log")

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """Stop the server. `immediate` is a crash, from which the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", f"--mode={mode}")

    def restart(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """Stop the server as `stop` does, and start it again."""
        self.stop(mode)
        self.start()

    def promote(self) -> None:
        """Make a standby take writes."""
        self._run("pg_ctl", "promote", "--wait")

    def _create(self) -> None:
        give_to_postgres(self.directory)
        if self._primary is None:
            with tempfile.TemporaryDirectory() as folder:
                give_to_postgres(Path(folder))
                password_file = Path(folder, "password")
                password_file.write_text(self.password)
                give_to_postgres(password_file)
                login = ("-U", "postgres", "-A", "scram-sha-256", f"--pwfile={password_file}")
                self._run("initdb", *login, "-E", "UTF8", "--no-sync")
        else:
            primary = f"postgresql://postgres@127.0.0.1:{self._primary.port}/postgres"
            self._run("pg_basebackup", "-d", primary, "-R", "-c", "fast", "--no-sync")
        own = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        settings = own | self._settings
        with (self.directory / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def _run(self, program: str, *arguments: str) -> None:
        as_postgres = (sys.executable, "-I", "-S", "-c", _RUN_AS_POSTGRES) if _is_root() else ()
        done = subprocess.run(
            [*as_postgres, self._binaries / program, "-D", self.directory, *arguments],
            cwd=self.directory,
            env=os.environ | {"PGPASSWORD": self.password},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            log = self.directory / "server.log"
            details = done.stderr + (log.read_text()[-2000:] if log.exists() else "")
            raise RuntimeError(f"{program} failed: {details}")


def give_to_postgres(path: Path) -> None:
    """Let a server use a private file or folder. Under root, servers run as `postgres`."""
    if _is_root():
        shutil.chown(path, "postgres")


def _is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0


def _find_binaries() -> Path:
    # Debian and Ubuntu keep the server's programs off the PATH.
    packaged = sorted(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3])
    )
    initdb = shutil.which("initdb") or (packaged[-1] if packaged else None)
    if initdb is None:
        raise NoPostgres("no Postgres: set TEST_DATABASE_URL, start Docker, or install initdb")
    return Path(initdb).resolve().parent


def _docker_answers() -> bool:
    import docker  # type: ignore[import-untyped]

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return bool(client.ping())
    except (docker.errors.DockerException, OSError):
        return False
