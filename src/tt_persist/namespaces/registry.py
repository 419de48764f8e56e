"""A cache in front of the namespace store, through which every role reaches namespaces."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable

from tt_persist.errors import VersionConflict
from tt_persist.namespaces.records import Namespace
from tt_persist.namespaces.store import NamespaceStore

_Read = Callable[[str], Awaitable[Namespace | None]]


class NamespaceRegistry:
    """A cache of namespaces that sees its own writes at once, and others' within `ttl_seconds`.
    Use it on one event loop only, since a timer on that loop expires its entries.

    An entry is read when it is wanted, so an idle registry reads nothing.
    """

    def __init__(self, store: NamespaceStore, ttl_seconds: float = 2.0) -> None:
        self._store = store
        self._ttl_seconds = ttl_seconds
        self._by_name: dict[str, Namespace] = {}
        self._by_id: dict[str, Namespace] = {}
        self._reading: dict[str, asyncio.Event] = {}
        self._listeners: list[Callable[[Namespace], None]] = []
        self._is_expiry_due = False
        self._generation = 0

    def cached(self, name: str) -> Namespace | None:
        """Return the namespace if it is in the cache. None does not mean that there is none."""
        return self._by_name.get(name)

    async def get(self, name: str) -> Namespace | None:
        return self._by_name.get(name) or await self._load(name, self._by_name, self._store.get)

    async def get_by_id(self, namespace_id: str) -> Namespace | None:
        cached = self._by_id.get(namespace_id)
        return cached or await self._load(namespace_id, self._by_id, self._store.get_by_id)

    async def list_after(self, name: str | None, limit: int) -> list[Namespace]:
        return await self._store.list_after(name, limit)

    async def create(self, namespace: Namespace) -> None:
        await self._store.create(namespace)

    async def update(
        self, namespace_id: str, change: Callable[[Namespace], Namespace]
    ) -> Namespace | None:
        """Apply `change` to the stored namespace, if any, and again if another write intervenes."""
        while stored := await self._store.get_by_id(namespace_id):
            changed = dataclasses.replace(change(stored), version=stored.version + 1)
            try:
                await self._store.update(changed)
            except VersionConflict:
                continue
            finally:
                self.forget()
            for listener in self._listeners:
                listener(changed)
            return changed
        return None

    async def delete(self, namespace_id: str) -> None:
        """Remove a namespace at any version. `update` it to `DELETED` first, which is versioned."""
        try:
            await self._store.delete(namespace_id)
        finally:
            self.forget()

    def watch(self, listener: Callable[[Namespace], None]) -> None:
        """Call back after each `update` through this registry. Other processes' are not seen."""
        self._listeners.append(listener)

    def forget(self) -> None:
        """Make the next look-up read the store."""
        self._generation += 1
        self._by_name.clear()
        self._by_id.clear()

    def _expire(self) -> None:
        self._is_expiry_due = False
        self.forget()

    async def _load(self, key: str, cache: dict[str, Namespace], read: _Read) -> Namespace | None:
        if under_way := self._reading.get(key):
            # Every request in flight misses at once when an entry expires: one read serves all.
            await under_way.wait()
            return cache.get(key) or await self._read(key, read)
        self._reading[key] = asyncio.Event()
        try:
            return await self._read(key, read)
        finally:
            self._reading.pop(key).set()

    async def _read(self, key: str, read: _Read) -> Namespace | None:
        if not self._is_expiry_due:
            # One timer for all entries spares each look-up a reading of the clock.
            self._is_expiry_due = True
            asyncio.get_running_loop().call_later(self._ttl_seconds, self._expire)
        generation = self._generation
        namespace = await read(key)
        # A read that began before a write may return what the write replaced.
        if namespace is not None and generation == self._generation and self._ttl_seconds > 0:
            self._by_name[namespace.name] = self._by_id[namespace.id] = namespace
        return namespace
