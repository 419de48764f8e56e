"""Shows which processes have a Postgres database open, so that `tt-persist db` can notice them.

A lock would need a session, which a pooler does not keep. So each process renews a row of
`tt_hosts`, under a role that rosters leave out.
"""

import asyncio
import contextlib
import os
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable
from contextvars import Context
from typing import NamedTuple

from tt_persist.backends.sql.database import Database
from tt_persist.errors import StoreError


class Presence(NamedTuple):
    """A sort of process, and how long its row lasts without being renewed."""

    role: str
    ttl_seconds: float


SERVER = Presence("a tt-persist server", 3.0)
PROGRAM = Presence("a program that uses the stores", 30.0)
ROLES = (SERVER.role, PROGRAM.role)

LIVE_HOSTS = "SELECT role, address FROM tt_hosts WHERE expires_at_ns > {now_ns}"

_RENEWALS_PER_TTL = 3


@contextlib.asynccontextmanager
async def announcing(db: Database, presence: Presence) -> AsyncIterator[None]:
    """Keep this process's row alive. Failing to write it at first is an error only for a server."""
    process = f"{socket.gethostname()} (process {os.getpid()}, {secrets.token_hex(4)})"
    key = (presence.role.encode(), process.encode(errors="replace"))

    def renew() -> Awaitable[object]:
        return db.write(db.dialect.heartbeat, [(*key, int(presence.ttl_seconds * 1e9))])

    async def keep_renewing() -> None:
        while True:
            await asyncio.sleep(presence.ttl_seconds / _RENEWALS_PER_TTL)
            # Whoever needs the database hears of an outage from their own calls.
            with contextlib.suppress(StoreError):
                await renew()

    try:
        await renew()
    except StoreError:
        if presence is SERVER:
            raise
    renewing = asyncio.create_task(keep_renewing(), context=Context())
    try:
        yield
    finally:
        renewing.cancel()
        await asyncio.wait([renewing])
        # The row is expired and not deleted, so that this queues behind any renewal in flight.
        with contextlib.suppress(StoreError):
            await db.write(db.dialect.heartbeat, [(*key, 0)])
