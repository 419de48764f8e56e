"""The clock store's contract: what workflow time needs to carry on in another process."""

from collections.abc import Awaitable
from typing import NamedTuple, Protocol


class ClockRecord(NamedTuple):
    """Where workflow time stood when it was last stored. All are 0 if it never was."""

    reference_ns: int = 0
    """What the clock that workflow time follows showed then."""
    lead_ns: int = 0
    """How far workflow time was ahead of that clock, because the clock had been set back."""
    skipped_ns: int = 0
    """How far tests have skipped ahead, in all."""


class ClockReading(NamedTuple):
    database_ns: int
    """What the database's own clock shows."""
    served_until_ns: int
    """When, by that clock, the last heartbeat of any server expires. 0 if there is none."""
    record: ClockRecord


class ClockStore(Protocol):
    async def read(self) -> ClockReading: ...

    def write(self, record: ClockRecord) -> Awaitable[object]:
        """Replace the record. The write is queued by the call, before it is awaited."""

    async def wait_for_commit(self) -> None:
        """Return once these stores have committed to a run since their last `write`."""

    async def shorten_heartbeats(self, ttl_seconds: float) -> None:
        """Have no host's heartbeat last longer than this from now."""
