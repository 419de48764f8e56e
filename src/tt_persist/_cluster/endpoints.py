"""A host's copy of the Nexus endpoint registry, which History keeps as one run."""

import asyncio

from tt_persist._cluster import history
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.dependencies import Dependencies
from tt_persist._cluster.nexus_pb2 import EndpointTable, ReadEndpointsRequest, RegisteredEndpoint
from tt_persist.namespaces import Namespace

WHOLE_CLUSTER = Namespace("00000000-0000-0000-0000-000000000000", "", retention_ns=0)
"""What stands for the namespace of a run that belongs to the cluster. It is never stored."""
REGISTRY = Target(WHOLE_CLUSTER.id, "nexus-endpoints")
READ_ENDPOINTS = Method(history.SERVICE, "ReadEndpoints", ReadEndpointsRequest, EndpointTable)

TTL_SECONDS = 0.25
"""How long a host trusts its copy. An update or a deletion takes this long to be answered."""


class Endpoints:
    """The endpoints as one host knows them, which `deps.per_host(Endpoints)` returns.

    A new endpoint is seen at once, since a miss asks the registry. Nothing is read while nothing
    is looked up. What is returned is shared, and must not be changed.
    """

    def __init__(self, deps: Dependencies) -> None:
        self._history = deps.history
        self._revision, self._signing_key = 0, b""
        self._by_id: dict[str, RegisteredEndpoint] = {}
        self._by_name: dict[str, RegisteredEndpoint] = {}
        self._reading = asyncio.Lock()
        self._reads_begun = 0
        self._last_read = 0
        """The number of the last read that succeeded."""
        self._fresh_until = float("-inf")

    async def by_id(self, endpoint_id: str) -> RegisteredEndpoint | None:
        await self._refresh(trust_copy=endpoint_id in self._by_id)
        return self._by_id.get(endpoint_id)

    async def by_name(self, name: str) -> RegisteredEndpoint | None:
        await self._refresh(trust_copy=name in self._by_name)
        return self._by_name.get(name)

    async def served_in(self, namespace_id: str) -> list[str]:
        """Return the names of the endpoints whose workers are in this namespace."""
        await self._refresh()
        named = self._by_name.items()
        return sorted(name for name, each in named if each.namespace_id == namespace_id)

    async def signing_key(self) -> bytes:
        """Return the key of callback tokens, which never changes once the registry has one."""
        if not self._signing_key:
            await self._refresh()
        return self._signing_key

    async def _refresh(self, *, trust_copy: bool = False) -> None:
        """Catch up with the registry. With `trust_copy`, do so only if the copy has expired."""
        loop, begun_before = asyncio.get_running_loop(), self._reads_begun
        if trust_copy and loop.time() < self._fresh_until:
            return
        async with self._reading:
            # One read serves all who asked before it began.
            if self._last_read > begun_before or (trust_copy and loop.time() < self._fresh_until):
                return
            self._reads_begun += 1
            began_at, request = loop.time(), ReadEndpointsRequest(revision=self._revision)
            table = await self._history.call(READ_ENDPOINTS, REGISTRY, request)
            if table.revision != self._revision:
                self._take(table)
            self._last_read, self._fresh_until = self._reads_begun, began_at + TTL_SECONDS

    def _take(self, table: EndpointTable) -> None:
        self._revision, self._signing_key = table.revision, table.signing_key
        # The old names all go first, since two endpoints may have swapped theirs.
        for endpoint_id in table.changed_ids or list(self._by_id):
            if (old := self._by_id.pop(endpoint_id, None)) is not None:
                del self._by_name[old.endpoint.spec.name]
        for each in table.endpoints:
            self._by_id[each.endpoint.id] = self._by_name[each.endpoint.spec.name] = each
