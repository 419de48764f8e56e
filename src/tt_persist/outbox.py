"""The outbox store's contract."""

import hashlib
from typing import NamedTuple, Protocol

__all__ = ["OutboxCounts", "OutboxRow", "OutboxStore", "target_of"]


class OutboxRow(NamedTuple):
    """A request in the outbox, which waits or else has failed for the reason in `failure`."""

    id: int
    request: bytes
    failure: str | None = None


class OutboxCounts(NamedTuple):
    """The numbers of requests in the outbox that wait and that have failed."""

    waiting: int
    failed: int


def target_of(namespace: str, workflow_id: str) -> bytes:
    """Return the digest that the requests to one workflow ID share. It is a stored format."""
    return hashlib.blake2b(f"{namespace}\0{workflow_id}".encode(), digest_size=16).digest()


class OutboxStore(Protocol):
    """Requests that applications insert in their own transactions, for a server to apply.

    The commit that applies one removes it: see `Commit.consumes`. IDs rise and are never used
    twice, but a lower one can be committed after a higher one. There is no lease: each write is
    conditional, durable once it returns, and raises `OutcomeUnknown` if the connection is lost.
    """

    async def list_targets(self, after: bytes, limit: int) -> list[bytes]:
        """Return up to `limit` targets after this one that have requests waiting, in order."""

    async def read_waiting(self, target: bytes) -> list[OutboxRow]:
        """Return the first few of a target's waiting requests, in ID order, as of one moment."""

    async def finish(self, id: int) -> bool:
        """Remove a waiting request that needs no commit. Return False if it no longer waits."""

    async def fail(self, id: int, failure: str) -> bool:
        """Mark a waiting request as failed. Return False if it no longer waits."""

    async def retry(self, id: int) -> bool:
        """Make a failed request wait again, under the same ID. Return False if there is none."""

    async def discard(self, id: int) -> bool:
        """Remove a failed request. Return False if there is none."""

    async def list_after(self, id: int, limit: int, *, failed: bool) -> list[OutboxRow]:
        """Return up to `limit` failed requests, or else waiting ones, above this ID, in order."""

    async def count(self) -> OutboxCounts:
        """Return how many requests wait, and how many have failed."""
