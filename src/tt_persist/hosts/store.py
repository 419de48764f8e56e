"""The host store's contract: which hosts are alive, by the database's clock."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tt_persist.errors import StoreUnavailable
from tt_persist.execution import ExecutionStore, ShardLease


class Host(NamedTuple):
    """One instance of a role. Its address is also its name as the owner of a lease."""

    role: str
    address: str


class Roster(NamedTuple):
    """The live hosts in order, and every shard's lease, so an idle owner learns of a theft.

    A shard that was never taken has range ID 0 and an empty owner.
    """

    hosts: Sequence[Host]
    leases: Sequence[ShardLease]


class HostStore(Protocol):
    async def heartbeat(self, hosts: Sequence[Host], ttl_seconds: float) -> Roster:
        """Keep `hosts` alive for `ttl_seconds` from now. With no hosts, only read."""

    async def leave(self, hosts: Sequence[Host]) -> None: ...

    async def cluster_id(self) -> str:
        """A UUID made with the database."""

    async def peer_secret(self) -> bytes:
        """Random bytes made with the database. Hosts prove to each other that they can read it."""


async def confirm_shard_count(executions: ExecutionStore, hosts: HostStore) -> None:
    """Call before acting on a run's absence. After a reshard, every run would seem absent."""
    stored_count = len((await hosts.heartbeat((), 0)).leases)
    if stored_count != executions.shard_count:
        raise StoreUnavailable(
            f"the database now has {stored_count} shards, not {executions.shard_count}; "
            "restart this server"
        )
