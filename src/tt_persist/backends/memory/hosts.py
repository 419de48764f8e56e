"""The host store in memory."""

import asyncio
import secrets
import uuid
from collections.abc import Callable, Sequence

from tt_persist.backends import rules
from tt_persist.execution import ShardLease
from tt_persist.hosts import Host, Roster


class MemoryHostStore:
    """A `HostStore` whose clock is the event loop's, which a simulator can replace."""

    def __init__(self, leases: Callable[[], list[ShardLease]]) -> None:
        self._leases = leases
        self._expires_at: dict[Host, float] = {}
        self._cluster_id = str(uuid.uuid4())
        self._peer_secret = secrets.token_bytes(32)

    async def heartbeat(self, hosts: Sequence[Host], ttl_seconds: float) -> Roster:
        rules.check_heartbeat(hosts, ttl_seconds)
        now = asyncio.get_running_loop().time()
        renewed = self._expires_at | dict.fromkeys(hosts, now + ttl_seconds)
        self._expires_at = {host: at for host, at in renewed.items() if at > now}
        return Roster(sorted(self._expires_at), self._leases())

    async def leave(self, hosts: Sequence[Host]) -> None:
        rules.check_hosts(hosts)
        for host in hosts:
            self._expires_at.pop(host, None)

    async def cluster_id(self) -> str:
        return self._cluster_id

    async def peer_secret(self) -> bytes:
        return self._peer_secret
