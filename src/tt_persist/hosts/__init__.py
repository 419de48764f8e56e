"""What hosts share through the database: membership as heartbeats, and the time."""

from tt_persist.hosts.clock import ClockReading, ClockRecord, ClockStore
from tt_persist.hosts.store import Host, HostStore, Roster, confirm_shard_count

__all__ = [
    "ClockReading",
    "ClockRecord",
    "ClockStore",
    "Host",
    "HostStore",
    "Roster",
    "confirm_shard_count",
]
