"""Which hosts there are, according to a given list or to heartbeats in the database."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable, Sequence
from contextvars import Context
from typing import Protocol

from prometheus_client import Gauge

from tt_persist.errors import StoreError, StoreUnavailable
from tt_persist.execution import ShardLease
from tt_persist.hosts import Host, HostStore
from tt_persist.metrics import REGISTRY
from tt_persist.ownership._placement import SERVER_ROLES, Placement, Roles

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1.0
HOST_TTL_SECONDS = 3.0
_MIN_PAUSE_SECONDS = 0.05

_HOSTS = Gauge("tt_persist_hosts", "Hosts in the roster.", registry=REGISTRY)


class Watcher(Protocol):
    """A part of a process that follows changes of membership."""

    def hosts_changed(self, placement: Placement) -> None: ...

    def leases_seen(self, leases: Sequence[ShardLease]) -> None: ...

    def lapsed(self) -> None:
        """Distrust the cache: others may have taken this process for dead, and served its work."""


class Membership:
    """A roster of the hosts that have joined through this object, and of no others."""

    def __init__(
        self, shard_count: int, hosts: Iterable[Host] = (), roles: Roles = SERVER_ROLES
    ) -> None:
        self._shard_count, self._roles = shard_count, roles
        self.placement = Placement(hosts, shard_count, roles)
        self.watchers: list[Watcher] = []

    async def join(self, hosts: Sequence[Host]) -> None:
        self._publish([*self.placement.hosts, *hosts])

    async def leave(self, hosts: Sequence[Host]) -> None:
        self._publish(host for host in self.placement.hosts if host not in hosts)

    def refresh_soon(self, owner: str = "") -> None:
        """Reread the roster soon, because a call has gone to a host that was not the owner.

        `owner` is the one that was named instead, if any.
        """

    async def stop(self) -> None:
        """Stop following the roster, without leaving it."""

    def _publish(self, hosts: Iterable[Host]) -> None:
        ordered = tuple(sorted(set(hosts)))
        if ordered == self.placement.hosts:
            return
        self.placement = Placement(ordered, self._shard_count, self._roles)
        _HOSTS.set(len(ordered))
        for watcher in list(self.watchers):
            watcher.hosts_changed(self.placement)


class HeartbeatMembership(Membership):
    """One process's view of the roster in the database. During an outage the last view stands."""

    def __init__(
        self,
        store: HostStore,
        shard_count: int,
        *,
        roles: Roles = SERVER_ROLES,
        heartbeat_seconds: float = HEARTBEAT_SECONDS,
        ttl_seconds: float = HOST_TTL_SECONDS,
    ) -> None:
        super().__init__(shard_count, roles=roles)
        self._store = store
        self._heartbeat_seconds = heartbeat_seconds
        self._ttl_seconds = ttl_seconds
        self._own: list[Host] = []
        self._alive_until: float | None = None
        self._doubt_absences_until = 0.0
        # A heartbeat in flight must not put back a host that is leaving.
        self._writing = asyncio.Lock()
        self._refresh = asyncio.Event()
        self._looked_for: tuple[str, Placement] | None = None
        """The last owner that was missing from the roster, with the placement that lacked it."""
        self._beating: asyncio.Task[None] | None = None

    async def join(self, hosts: Sequence[Host]) -> None:
        self._own.extend(hosts)
        await self._beat()
        if self._beating is None:
            self._beating = asyncio.create_task(self._keep_beating(), context=Context())

    async def leave(self, hosts: Sequence[Host]) -> None:
        self._own = [host for host in self._own if host not in hosts]
        try:
            async with asyncio.timeout(self._ttl_seconds), self._writing:
                await self._store.leave(hosts)
        except (StoreError, TimeoutError) as error:
            extra = {"cause": str(error) or type(error).__name__}
            logger.warning("Cannot leave the roster; the entry will expire", extra=extra)
        await super().leave(hosts)

    def refresh_soon(self, owner: str = "") -> None:
        if owner and owner not in self.placement.addresses:
            # A host joins before it takes anything. So one read finds it, or it is no host.
            if self._looked_for == (owner, self.placement):
                return
            self._looked_for = (owner, self.placement)
        self._refresh.set()

    async def stop(self) -> None:
        if self._beating is not None:
            self._beating.cancel()
            await asyncio.wait([self._beating])

    async def _keep_beating(self) -> None:
        failing = False
        while True:
            await asyncio.sleep(_MIN_PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._heartbeat_seconds - _MIN_PAUSE_SECONDS):
                    await self._refresh.wait()
            self._refresh.clear()
            try:
                await self._beat()
            except StoreError as error:
                if not failing:
                    logger.warning("Heartbeats are failing", extra={"cause": str(error)})
                failing = True
            except Exception:
                logger.exception("A heartbeat failed")
            else:
                if failing:
                    logger.info("Heartbeats have resumed")
                failing = False

    async def _beat(self) -> None:
        loop = asyncio.get_running_loop()
        async with self._writing:
            sent_at = loop.time()
            try:
                async with asyncio.timeout(2 * self._ttl_seconds):
                    roster = await self._store.heartbeat(tuple(self._own), self._ttl_seconds)
            except TimeoutError:
                raise StoreUnavailable("the database did not answer a heartbeat") from None
        now = loop.time()
        lapsed = self._alive_until is not None and now > self._alive_until
        self._alive_until = sent_at + self._ttl_seconds
        if lapsed:
            # If it was the database that was away, every entry has expired, and the first host
            # back would take all shards only to return them a moment later.
            self._doubt_absences_until = now + 1.5 * self._heartbeat_seconds
        known = self.placement.hosts
        self._publish([*roster.hosts, *(known if now < self._doubt_absences_until else ())])
        if self.placement.hosts != known:
            hosts = [" ".join(host) for host in self.placement.hosts]
            logger.info("The roster has changed", extra={"hosts": hosts})
        if lapsed:
            logger.warning("This process missed its heartbeats, and checks its leases again")
        for watcher in list(self.watchers):
            if lapsed:
                watcher.lapsed()
            watcher.leases_seen(roster.leases)
