"""The host store on SQL."""

from collections.abc import Sequence
from typing import NamedTuple

from tt_persist.backends import rules
from tt_persist.backends.codec import uuid_text
from tt_persist.backends.sql import presence
from tt_persist.backends.sql.database import Database
from tt_persist.execution import ShardLease
from tt_persist.hosts import Host, Roster

# Range IDs only rise, so while their number and their sum stay the same, no lease has changed.
_ROSTER = """
SELECT shard_id, range_id, NULL, owner FROM tt_shards
WHERE (SELECT count(*) <> $1 OR CAST(sum(range_id) AS BIGINT) <> $2 FROM tt_shards)
UNION ALL
SELECT NULL, NULL, role, address FROM tt_hosts WHERE expires_at_ns > {now_ns}"""

_LEAVE = "DELETE FROM tt_hosts WHERE role = $1 AND address = $2"


class ClusterRow(NamedTuple):
    """What is fixed when a database is first opened."""

    shard_count: int
    cluster_id: bytes
    peer_secret: bytes


class SqlHostStore:
    """A `HostStore` on `tt_hosts`. Its rosters leave out the rows that `presence` writes."""

    def __init__(self, db: Database, cluster: ClusterRow) -> None:
        self._db = db
        self._cluster = cluster
        self._roster_sql = _ROSTER.format(now_ns=db.dialect.now_ns)
        self._last_seen: tuple[tuple[ShardLease, ...], int] = (), 0
        """The leases, which are read again only when they have changed, and their ranges' sum."""

    async def heartbeat(self, hosts: Sequence[Host], ttl_seconds: float) -> Roster:
        rules.check_heartbeat(hosts, ttl_seconds)
        if hosts:
            ttl_ns = int(ttl_seconds * 1e9)
            beats = [(host.role.encode(), host.address.encode(), ttl_ns) for host in hosts]
            await self._db.write(self._db.dialect.heartbeat, beats)
        leases, range_id_sum = self._last_seen
        rows = await self._db.query(self._roster_sql, len(leases), range_id_sum)
        if changed := [ShardLease(r[0], r[1], r[3].decode()) for r in rows if r[0] is not None]:
            leases = tuple(sorted(changed))
            self._last_seen = leases, sum(lease.range_id for lease in leases)
        alive = (Host(r[2].decode(), r[3].decode()) for r in rows if r[0] is None)
        return Roster(sorted(host for host in alive if host.role not in presence.ROLES), leases)

    async def leave(self, hosts: Sequence[Host]) -> None:
        rules.check_hosts(hosts)
        for host in hosts:
            await self._db.change(_LEAVE, host.role.encode(), host.address.encode())

    async def cluster_id(self) -> str:
        return uuid_text(self._cluster.cluster_id)

    async def peer_secret(self) -> bytes:
        return self._cluster.peer_secret
