"""The contracts for what hosts share through the database: membership, and workflow time."""

from collections.abc import Awaitable, Sequence
from typing import NamedTuple, Protocol

from tt_persist.errors import StoreUnavailable
from tt_persist.execution import ExecutionStore, ShardLease

__all__ = [
    "ClockReading",
    "ClockRecord",
    "ClockStore",
    "Host",
    "HostStore",
    "Roster",
    "confirm_shard_count",
]


class Host(NamedTuple):
    """One instance of a role. Its address is also its name as the owner of a lease."""

    role: str
    address: str


class Roster(NamedTuple):
    """The live hosts in order, and every shard's lease, so an idle owner learns of a take-over.

    A shard that was never taken has range ID 0 and an empty owner.
    """

    hosts: Sequence[Host]
    leases: Sequence[ShardLease]


class HostStore(Protocol):
    """The cluster's membership, kept as heartbeats that expire by the database's clock.

    No write is fenced, and each can be repeated. A role and an address are at most 2,000 bytes
    together. A value of the wrong type is an `InvalidRequest`.
    """

    async def heartbeat(self, hosts: Sequence[Host], ttl_seconds: float) -> Roster:
        """Keep `hosts`, if any, alive for `ttl_seconds` from now, and return the roster."""

    async def leave(self, hosts: Sequence[Host]) -> None:
        """End these hosts' heartbeats at once. A host that has none is ignored."""

    async def cluster_id(self) -> str:
        """Return the UUID that was made with the database."""

    async def peer_secret(self) -> bytes:
        """Return the random bytes made with the database, by which hosts know each other."""


async def confirm_shard_count(executions: ExecutionStore, hosts: HostStore) -> None:
    """Raise `StoreUnavailable` if the database was resharded since these stores were opened."""
    # Under the old count, runs would be looked for in the wrong shards and seem to be gone.
    stored_count = len((await hosts.heartbeat((), 0)).leases)
    if stored_count != executions.shard_count:
        raise StoreUnavailable(
            f"the database now has {stored_count} shards, not {executions.shard_count}; "
            "restart this server"
        )


class ClockRecord(NamedTuple):
    """Where workflow time stood when it was last stored. Every field is 0 if it never was."""

    reference_ns: int = 0
    """What the clock that workflow time follows showed then."""
    lead_ns: int = 0
    """How far workflow time was ahead of that clock, because the clock had been set back."""
    skipped_ns: int = 0
    """How far tests have skipped ahead, in all."""


class ClockReading(NamedTuple):
    """The stored `ClockRecord`, with the database's times that were read together with it."""

    database_ns: int
    """What the database's own clock shows."""
    served_until_ns: int
    """When, by that clock, the last heartbeat of any server expires. 0 if there is none."""
    record: ClockRecord


class ClockStore(Protocol):
    """The one record of where workflow time stands. It is not fenced: the last write wins."""

    async def read(self) -> ClockReading:
        """Return the record and the database's time. Raises `CorruptData` if it is damaged."""

    def write(self, record: ClockRecord) -> Awaitable[object]:
        """Replace the record. The write is queued by the call, before it is awaited."""

    async def wait_for_commit(self) -> None:
        """Return once these stores have committed to a run since their last `write`."""

    async def shorten_heartbeats(self, ttl_seconds: float) -> None:
        """Have no host's heartbeat last longer than this from now."""
