"""Which host serves what. Every process that knows the same hosts gets the same answers."""

import functools
import hashlib
from collections.abc import Iterable, Sequence

from tt_persist._cluster import history, matching
from tt_persist._cluster.calls import Target
from tt_persist.execution import shard_of
from tt_persist.hosts import Host

_REMEMBERED_PARTITIONS = 10_000


class Placement:
    """The assignment of shards and task queue partitions to one fixed set of hosts."""

    def __init__(self, hosts: Iterable[Host], shard_count: int) -> None:
        self.hosts = tuple(sorted(set(hosts)))
        self.addresses = frozenset(host.address for host in self.hosts)
        self._shard_count = shard_count
        self._history = [host.address for host in self.hosts if host.role == history.SERVICE]
        self._matching = [host.address for host in self.hosts if host.role == matching.SERVICE]
        self._shard_owners = _spread_shards(shard_count, self._history)
        self._remembered_owner = functools.lru_cache(_REMEMBERED_PARTITIONS)(self._best_host)

    def owner(self, role: str, target: Target) -> str | None:
        """Return the host to call, or None if no host has this role."""
        if role != history.SERVICE:
            return self.partition_owner(target)
        if len(self._history) == 1:
            return self._history[0]
        return self.shard_owner(shard_of(target.namespace_id, target.name, self._shard_count))

    def shard_owner(self, shard_id: int) -> str | None:
        return self._shard_owners.get(shard_id)

    def partition_owner(self, target: Target) -> str | None:
        if len(self._matching) == 1:
            return self._matching[0]
        return self._remembered_owner(target)

    def _best_host(self, target: Target) -> str | None:
        key = f"{target.namespace_id}/{target.name}"
        return min(self._matching, key=lambda address: _rank(key, address), default=None)


def _spread_shards(shard_count: int, addresses: Sequence[str]) -> dict[int, str]:
    """Assign shards by rendezvous hashing with a quota: without one, 16 often split 11 to 5."""
    if not addresses:
        return {}
    share, spare = divmod(shard_count, len(addresses))
    held = dict.fromkeys(addresses, 0)
    owners: dict[int, str] = {}
    preferences = sorted(
        (_rank(str(shard_id), address), shard_id, address)
        for shard_id in range(1, shard_count + 1)
        for address in addresses
    )
    for _, shard_id, address in preferences:
        if shard_id in owners or held[address] >= share + (spare > 0):
            continue
        spare -= held[address] == share
        held[address] += 1
        owners[shard_id] = address
    return owners


def _rank(key: str, address: str) -> bytes:
    # Hosts of different releases must agree on this.
    return hashlib.blake2b(f"{key}@{address}".encode(), digest_size=8).digest()
