"""The outbox store's contract."""

import hashlib
from typing import NamedTuple, Protocol

__all__ = ["OutboxCounts", "OutboxRow", "OutboxStore", "target_of"]


class OutboxRow(NamedTuple):
    """A request that waits, or one that has failed for the reason in `failure`."""

    id: int
    request: bytes
    failure: str | None = None


class OutboxCounts(NamedTuple):
    waiting: int
    failed: int


def target_of(namespace: str, workflow_id: str) -> bytes:
    """What the requests to one workflow ID have in common. Part of the stored format."""
    return hashlib.blake2b(f"{namespace}\0{workflow_id}".encode(), digest_size=16).digest()


class OutboxStore(Protocol):
    """Applications insert the rows. The commit that applies one removes it: `Commit.consumes`.

    IDs rise and are never used twice, but a lower one can be committed after a higher one.
    """

    async def list_targets(self, after: bytes, limit: int) -> list[bytes]:
        """The targets that have requests waiting, in order."""

    async def read_waiting(self, target: bytes) -> list[OutboxRow]:
        """The first few of a target's waiting requests, in ID order, as of one moment."""

    async def finish(self, id: int) -> bool:
        """Remove a waiting request that needs no commit. False if it no longer waits."""

    async def fail(self, id: int, failure: str) -> bool:
        """Set a waiting request aside. False if it no longer waits."""

    async def retry(self, id: int) -> bool:
        """Make a failed request wait again, under the same ID. False if there is none."""

    async def discard(self, id: int) -> bool:
        """Remove a failed request. False if there is none."""

    async def list_after(self, id: int, limit: int, *, failed: bool) -> list[OutboxRow]:
        """The failed requests, or else the waiting ones, in ID order."""

    async def count(self) -> OutboxCounts: ...
