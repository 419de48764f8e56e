"""The namespace store in memory."""

import dataclasses

from sortedcontainers import SortedDict

from tt_persist.backends import rules
from tt_persist.backends.arguments import check_type
from tt_persist.backends.memory.ordered import keys_after
from tt_persist.namespaces import Namespace


class MemoryNamespaceStore:
    """A `NamespaceStore` that keeps and returns copies, since a namespace holds dictionaries."""

    def __init__(self) -> None:
        self._by_id: dict[str, Namespace] = {}
        self._by_name: SortedDict[str, Namespace] = SortedDict()
        self._deleted_versions: dict[str, int] = {}

    async def create(self, namespace: Namespace) -> None:
        rules.check_namespace(namespace)
        if namespace.id in self._by_id or namespace.name in self._by_name:
            raise rules.namespace_taken(namespace)
        if (last := self._deleted_versions.pop(namespace.id, None)) is not None:
            namespace = dataclasses.replace(namespace, version=max(namespace.version, last + 1))
        self._keep(namespace)

    async def update(self, namespace: Namespace) -> None:
        rules.check_namespace(namespace)
        stored = self._by_id.get(namespace.id)
        if stored is None or stored.version != namespace.version - 1:
            raise rules.namespace_conflict(namespace)
        if namespace.name != stored.name and namespace.name in self._by_name:
            raise rules.namespace_taken(namespace)
        del self._by_name[stored.name]
        self._keep(namespace)

    async def delete(self, namespace_id: str, version: int | None = None) -> None:
        rules.check_namespace_delete(namespace_id, version)
        stored = self._by_id.get(namespace_id)
        if version is not None and (stored is None or stored.version != version):
            raise rules.namespace_not_at(namespace_id, version)
        if stored is not None:
            del self._by_id[stored.id], self._by_name[stored.name]
            self._deleted_versions[stored.id] = stored.version

    async def get(self, name: str) -> Namespace | None:
        check_type(name, str, "an ID or a name")
        stored = self._by_name.get(name)
        return stored and _copy(stored)

    async def get_by_id(self, namespace_id: str) -> Namespace | None:
        check_type(namespace_id, str, "a UUID")
        stored = self._by_id.get(namespace_id)
        return stored and _copy(stored)

    async def list_after(self, name: str | None, limit: int) -> list[Namespace]:
        if name is not None:
            check_type(name, str, "an ID or a name")
        return [_copy(self._by_name[found]) for found in keys_after(self._by_name, name, limit)]

    def _keep(self, namespace: Namespace) -> None:
        self._by_id[namespace.id] = self._by_name[namespace.name] = _copy(namespace)


def _copy(namespace: Namespace) -> Namespace:
    return dataclasses.replace(
        namespace,
        data=dict(namespace.data),
        search_attributes=dict(namespace.search_attributes),
        workflow_rules=dict(namespace.workflow_rules),
    )
