"""Pools of connections to Postgres. asyncpg's own spends a task and a reset on each release."""

import asyncio
import contextlib
import random
from collections import deque
from collections.abc import Coroutine, Mapping
from contextvars import Context
from typing import Any

from tt_persist._runtime.background import Background
from tt_persist.backends.postgres.connections import (
    DRIVER_ERRORS,
    Connection,
    Connector,
    TooManyConnections,
)
from tt_persist.errors import StoreUnavailable

_IDLE_SECONDS = 60.0
_CLOSE_TIMEOUT_SECONDS = 2.0
_SLOT_REST_SECONDS = 5.0
_RETRY_SECONDS = (0.02, 0.2)


class PoolGroup:
    """Pools that share whatever connections the server allows."""

    def __init__(self, connector: Connector) -> None:
        self.connector = connector
        self.pools: list[Pool] = []
        self.starving = 0
        """The callers that were refused their pool's first connection. Other pools give some up."""


class Pool:
    """A pool that opens connections on demand, and closes those that stay idle.

    A connection keeps its slot until it is closed, so the server never has more than `size`.
    """

    def __init__(self, group: PoolGroup, size: int, settings: Mapping[str, str]) -> None:
        self._group = group
        self._settings = settings
        self._slots = asyncio.Semaphore(size)
        self._idle: deque[tuple[Connection, float]] = deque()
        """The idle connections, each with the time of its release, oldest first."""
        self._in_use = 0
        self._closing = Background()
        self._lingering: set[Connection] = set()
        self._sweep: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self._closed = False
        group.pools.append(self)

    async def acquire(self) -> Connection:
        """Return a connection, or raise `StoreUnavailable` once the command timeout has passed."""
        deadline = self._loop.time() + self._group.connector.url.command_timeout_seconds
        while True:
            await self._take_slot(deadline)
            try:
                connection = await self._connection(deadline)
            except BaseException:
                self._slots.release()
                raise
            if connection is not None:
                self._in_use += 1
                return connection
            # The pool does with fewer for a while, and its callers queue for those that it has.
            self._loop.call_later(_SLOT_REST_SECONDS, self._slots.release, context=Context())

    def release(self, connection: Connection) -> None:
        if self._closed or (self._group.starving and (self._idle or self._in_use > 1)):
            self.discard(connection)
            return
        self._in_use -= 1
        self._idle.append((connection, self._loop.time()))
        self._slots.release()
        if self._sweep is None:
            self._retire_idle()

    def discard(
        self, connection: Connection, after: Coroutine[Any, Any, None] | None = None
    ) -> None:
        """Close a connection in the background, once `after` has run and any cancel has gone."""
        self._in_use -= 1
        closing = self._close_later(connection, after)
        closing.add_done_callback(lambda _: self._slots.release())

    def drop_idle(self, keep: int = 0) -> None:
        while len(self._idle) > keep:
            self._idle.popleft()[0].terminate()

    async def close(self) -> None:
        self._closed = True
        if self._sweep is not None:
            self._sweep.cancel()
        while self._idle:
            self._close_later(self._idle.pop()[0])
        # This sends no cancel, and so leaves a commit to its wait for the standby.
        for connection in self._lingering:
            connection.terminate()
        await self._closing.join()

    async def _take_slot(self, deadline: float) -> None:
        if not self._slots.locked():
            await self._slots.acquire()
            return
        try:
            async with asyncio.timeout_at(deadline):
                await self._slots.acquire()
        except TimeoutError:
            raise StoreUnavailable("every connection to Postgres stayed busy") from None

    async def _connection(self, deadline: float) -> Connection | None:
        """Return an idle or new connection; None if no more are allowed but some are in use."""
        group, is_starving = self._group, False
        try:
            while not self._closed:
                while self._idle:
                    if not (connection := self._idle.pop()[0]).is_closed():
                        return connection
                if self._in_use and group.starving:
                    return None
                try:
                    return await group.connector.connect(self._settings)
                except TooManyConnections:
                    if self._idle:
                        continue
                    if self._in_use:
                        return None
                    if self._loop.time() >= deadline:
                        raise
                group.starving += not is_starving
                is_starving = True
                for pool in group.pools:
                    pool.drop_idle(keep=0 if pool._in_use else 1)
                # Postgres may refuse all of those who connect at the same moment.
                await asyncio.sleep(random.uniform(*_RETRY_SECONDS))
            raise StoreUnavailable("the store is closed")
        finally:
            group.starving -= is_starving

    def _retire_idle(self) -> None:
        self._sweep = None
        while self._idle:
            due = self._idle[0][1] + _IDLE_SECONDS
            if due > self._loop.time():
                self._sweep = self._loop.call_at(due, self._retire_idle, context=Context())
                return
            self._close_later(self._idle.popleft()[0])

    def _close_later(
        self, connection: Connection, after: Coroutine[Any, Any, None] | None = None
    ) -> asyncio.Task[None]:
        if after is not None:
            self._lingering.add(connection)
        return self._closing.start(self._close(connection, after))

    async def _close(self, connection: Connection, after: Coroutine[Any, Any, None] | None) -> None:
        try:
            if after is not None:
                await after
            with contextlib.suppress(*DRIVER_ERRORS):
                async with asyncio.timeout(_CLOSE_TIMEOUT_SECONDS):
                    await connection.close()
        finally:
            self._lingering.discard(connection)
            connection.terminate()
