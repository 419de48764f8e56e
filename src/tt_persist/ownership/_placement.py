"""Which host serves what. Every process that knows the same hosts gets the same answers."""

import functools
import hashlib
import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tt_persist.execution import shard_of
from tt_persist.hosts import Host

_REMEMBERED_PARTITIONS = 10_000
_REMEMBERED_HOSTS = 256


class Roles(NamedTuple):
    """The roles in the roster whose hosts own shards, and task queues. They may be the same."""

    shards: str
    task_queues: str


SERVER_ROLES = Roles("history", "matching")


class Placement:
    """The assignment of shards and task queue partitions to one fixed set of hosts."""

    def __init__(
        self, hosts: Iterable[Host], shard_count: int, roles: Roles = SERVER_ROLES
    ) -> None:
        self.hosts = tuple(sorted(set(hosts)))
        self.addresses = frozenset(host.address for host in self.hosts)
        self._shard_count, self._shard_role = shard_count, roles.shards
        self._shard_hosts = [address for role, address in self.hosts if role == roles.shards]
        self.queue_hosts = [address for role, address in self.hosts if role == roles.task_queues]
        self._shard_owners = _spread_shards(shard_count, self._shard_hosts)
        self._remembered_owner = functools.lru_cache(_REMEMBERED_PARTITIONS)(self._best_host)

    def owner(self, role: str, target: tuple[str, str]) -> str | None:
        """Return the host to call for a namespace ID and a name, or None if none has this role."""
        hosts = self._shard_hosts if role == self._shard_role else self.queue_hosts
        if len(hosts) == 1:
            return hosts[0]
        if hosts is self.queue_hosts:
            return self._remembered_owner(target)
        return self.shard_owner(shard_of(*target, self._shard_count))

    def shard_owner(self, shard_id: int) -> str | None:
        return self._shard_owners.get(shard_id)

    def partition_owner(self, target: tuple[str, str]) -> str | None:
        hosts = self.queue_hosts
        return hosts[0] if len(hosts) == 1 else self._remembered_owner(target)

    def _best_host(self, target: tuple[str, str]) -> str | None:
        key = "/".join(target)
        return min(self.queue_hosts, key=lambda address: _rank(key, address), default=None)


def _spread_shards(shard_count: int, addresses: Sequence[str]) -> dict[int, str]:
    """Assign shards by rendezvous hashing with a quota: without one, 16 often split 11 to 5."""
    if not addresses:
        return {}
    if len(addresses) == 1:
        return dict.fromkeys(range(1, shard_count + 1), addresses[0])
    share, spare = divmod(shard_count, len(addresses))
    held = dict.fromkeys(addresses, 0)
    owners: dict[int, str] = {}
    # This merges the hosts' preferences, in which a host that is full takes no further part.
    untried = {address: iter(_preferences(shard_count, address)) for address in addresses}
    best = sorted((*next(untried[address]), address) for address in addresses)
    while len(owners) < shard_count:
        _, shard_id, address = heapq.heappop(best)
        if held[address] >= share + (spare > 0):
            continue
        if shard_id not in owners:
            spare -= held[address] == share
            held[address] += 1
            owners[shard_id] = address
        for rank, shard_id in untried[address]:
            if shard_id not in owners:
                heapq.heappush(best, (rank, shard_id, address))
                break
    return owners


@functools.lru_cache(_REMEMBERED_HOSTS)
def _preferences(shard_count: int, address: str) -> Sequence[tuple[bytes, int]]:
    """Return a host's rank for each shard, best first. It is hashed once, when the host joins."""
    return sorted((_rank(str(n), address), n) for n in range(1, shard_count + 1))


def _rank(key: str, address: str) -> bytes:
    # Hosts of different releases must agree on this.
    return hashlib.blake2b(f"{key}@{address}".encode(), digest_size=8).digest()
