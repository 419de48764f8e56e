"""A PgBouncer in transaction mode, in front of a throwaway cluster."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from tt_persist.testing.postgres import LocalPostgres, NoPostgres, free_port, give_to_postgres


class LocalPgBouncer:
    """A pooler that offers one database for each of `roles`, and logs in to it as that role.

    The roles need the cluster's password, and so do the pooler's clients.
    With `discards_state` it changes connection and discards all session state after every
    transaction, so that relying on any shows at once. PgBouncer's defaults do neither.
    """

    def __init__(
        self,
        cluster: LocalPostgres,
        *,
        roles: Sequence[str] = ("postgres",),
        pool_size: int = 3,
        discards_state: bool = True,
    ) -> None:
        program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
        if program is None:
            raise NoPostgres("pgbouncer is not installed")
        self._program = program
        self._cluster = cluster
        self._roles = roles
        self._pool_size = pool_size
        self._discards_state = discards_state
        self.port = free_port()
        self.url = f"postgresql://postgres:{cluster.password}@127.0.0.1:{self.port}/postgres"

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="tt-persist-"))
            self._settings = Path(directory, "pgbouncer.ini")
            self._log = Path(directory, "pgbouncer.log")
            self._users = Path(directory, "users.txt")
            self._users.write_text(f'"postgres" "{self._cluster.password}"\n')
            self._configure()
            for path in (Path(directory), self._settings, self._users):
                give_to_postgres(path)
            self.start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            self.kill()

    @property
    def pid(self) -> int:
        return self._process.pid

    def start(self) -> None:
        with self._log.open("w") as log:
            self._process = subprocess.Popen([self._program, self._settings], stderr=log)
        while self._process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        raise RuntimeError(f"pgbouncer failed: {self._log.read_text()[-2000:]}")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def follow(self, cluster: LocalPostgres) -> None:
        """Send new transactions to another cluster, as one does after a failover."""
        self._cluster = cluster
        self._configure()
        self._process.send_signal(signal.SIGHUP)

    def _configure(self) -> None:
        cluster = self._cluster
        server = f"host=127.0.0.1 port={cluster.port} dbname=postgres password={cluster.password}"
        lines = [
            "[databases]",
            *(f"{role} = {server} user={role}" for role in self._roles),
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            f"auth_file = {self._users}",
            "pool_mode = transaction",
            f"default_pool_size = {self._pool_size}",
            f"server_round_robin = {self._discards_state:d}",
            f"server_reset_query_always = {self._discards_state:d}",
            # By default it waits 15 seconds after failing to reach Postgres.
            "server_login_retry = 1",
            *(["user = postgres"] if os.geteuid() == 0 else []),
        ]
        self._settings.write_text("\n".join(lines) + "\n")
