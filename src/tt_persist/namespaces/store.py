"""The namespace store's contract."""

from typing import Protocol

from tt_persist.namespaces.records import Namespace


class NamespaceStore(Protocol):
    """Namespaces, each versioned on its own, so that writes to two never conflict.

    There is no lease: any process may write, and the version refuses one whose copy is out of date.
    A write that returns is durable, and one that cannot be confirmed raises `OutcomeUnknown`. IDs
    are UUIDs, and names anything up to 2,000 bytes. A value of the wrong type is an
    `InvalidRequest`. The caller owns what a read returns.
    """

    async def create(self, namespace: Namespace) -> None:
        """Store a new namespace. Raises `AlreadyExists` if the name or the ID is taken.

        Under the ID of a deleted namespace, its version is raised above that one's last.
        """

    async def update(self, namespace: Namespace) -> None:
        """Replace the namespace with this ID, name included.

        Raises `VersionConflict` unless `version` follows the stored one by one, and
        `AlreadyExists` if a new name is taken.
        """

    async def delete(self, namespace_id: str, version: int | None = None) -> None:
        """Remove the namespace with this ID, if there is one. Its runs are not touched.

        Given a `version`, it raises `VersionConflict` unless the namespace is stored at that one.
        """

    async def get(self, name: str) -> Namespace | None:
        """Return the namespace with exactly this name, or None."""

    async def get_by_id(self, namespace_id: str) -> Namespace | None:
        """Return the namespace with this ID, or None."""

    async def list_after(self, name: str | None, limit: int) -> list[Namespace]:
        """Return up to `limit` namespaces after this name, in order of the names' UTF-8 bytes."""
