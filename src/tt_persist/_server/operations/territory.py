"""Which rows of a database are a server's, and so may be read in its formats and repaired."""

import contextlib
from typing import Self

from tt_persist._kinds.registry import KINDS
from tt_persist._server.authorship import Author, has_been_served, read_author
from tt_persist.backends.maintenance.auditing import Audit
from tt_persist.backends.maintenance.opening import UNREADABLE
from tt_persist.ownership._engines import engine_of, may_be_a_servers
from tt_persist.stores import Stores


class Territory:
    """The namespaces, and the kinds of run within them, that are a server's.

    A task has no checksum, so its bytes cannot tell damage from another format. It is judged by
    the runs around it. Whatever is not shown to be a server's is left alone, as another engine's.
    """

    def __init__(self) -> None:
        self._namespace_ids: set[str] = set()
        self._authors: dict[tuple[str, int], Author] = {}
        """By namespace ID and kind. One run of a server's outweighs any number of others."""

    @classmethod
    async def survey(cls, stores: Stores, audit: Audit) -> Self:
        territory = cls()
        with contextlib.suppress(*UNREADABLE):
            if await engine_of(stores.namespaces) is not None:
                return territory
        await territory._fill(stores, audit)
        return territory

    @property
    def is_empty(self) -> bool:
        return not self._namespace_ids

    def has_namespace(self, namespace_id: str) -> bool:
        return namespace_id in self._namespace_ids

    def has(self, namespace_id: str, kind: int) -> bool:
        if author := self._authors.get((namespace_id, kind)):
            return author is Author.SERVER
        return kind in KINDS and namespace_id in self._namespace_ids

    async def _fill(self, stores: Stores, audit: Audit) -> None:
        candidates = {id async for id in audit.namespace_ids() if await _may_be_served(stores, id)}
        async for _, key, run_id, (shard_id,) in audit.runs():
            if key is None or self._authors.get((key.namespace_id, key.kind)) is Author.SERVER:
                continue
            author = await read_author(stores.executions, shard_id, key, run_id)
            if author is Author.SERVER:
                self._namespace_ids.add(key.namespace_id)
            # An engine may have any number of namespaces that it never registers.
            if author is Author.SERVER or (
                author is Author.OTHER and key.namespace_id in candidates
            ):
                self._authors[key.namespace_id, key.kind] = author
        # A namespace with no run to judge it by is a server's, if a server has been at work here.
        if self._namespace_ids or await has_been_served(stores):
            self._namespace_ids |= candidates - {namespace_id for namespace_id, _ in self._authors}


async def _may_be_served(stores: Stores, namespace_id: str) -> bool:
    try:
        namespace = await stores.namespaces.get_by_id(namespace_id)
    except UNREADABLE:
        return True
    return namespace is not None and may_be_a_servers(namespace)
