"""The namespace store's contract."""

from typing import Protocol

from tt_persist.namespaces.records import Namespace


class NamespaceStore(Protocol):
    """Namespaces, each versioned on its own, so that writes to two never conflict."""

    async def create(self, namespace: Namespace) -> None:
        """Raises `AlreadyExists` if the name or the ID is taken."""

    async def update(self, namespace: Namespace) -> None:
        """Replace the namespace with this ID, name included.

        Raises `VersionConflict` unless `version` follows the stored one by one, and
        `AlreadyExists` if a new name is taken.
        """

    async def delete(self, namespace_id: str) -> None:
        """Does nothing if there is no such namespace."""

    async def get(self, name: str) -> Namespace | None: ...

    async def get_by_id(self, namespace_id: str) -> Namespace | None: ...

    async def list_after(self, name: str | None, limit: int) -> list[Namespace]:
        """Namespaces after this name, in order of their names' UTF-8 bytes."""
