"""Whose a database is: a server's, or one engine's.

Two programs cannot share the shards of a database. Each would acknowledge the other's tasks.
"""

import contextlib
import uuid
from collections.abc import Iterable

from tt_persist.errors import AlreadyExists, CannotOpen
from tt_persist.hosts import Host
from tt_persist.namespaces import Namespace, NamespaceStore
from tt_persist.stores import Stores

ENGINE_ROLE = "engine"
"""The role of an engine's hosts in the roster."""
DEFAULT_NAMESPACE = "default"
"""The namespace that every server makes before it stores anything else."""
_PAGE_NAMESPACES = 200
_NAMESPACE_ID = "00000000-0000-4000-8000-656e67696e65"
"""The ID of the namespace that marks an engine's database, and bears its name. It is stored."""


async def engine_of(namespaces: NamespaceStore) -> str | None:
    """Return the name of the engine whose database this is, or None if no engine has joined it."""
    namespace = await namespaces.get_by_id(_NAMESPACE_ID)
    return None if namespace is None else namespace.name


def may_be_a_servers(namespace: Namespace) -> bool:
    """Say whether a server can have made the namespace. It gives them time-ordered IDs."""
    is_like_one = namespace.name == DEFAULT_NAMESPACE or uuid.UUID(namespace.id).version == 7
    return is_like_one and namespace.id != _NAMESPACE_ID


async def find_servers_namespace(namespaces: NamespaceStore) -> Namespace | None:
    """Return a namespace that a server may have made, or None if no server has been here."""
    after = None
    while page := await namespaces.list_after(after, _PAGE_NAMESPACES):
        if found := next(filter(may_be_a_servers, page), None):
            return found
        after = page[-1].name
    return None


def refuse_servers(hosts: Iterable[Host]) -> None:
    if any(host.role != ENGINE_ROLE for host in hosts):
        raise CannotOpen("a server is running on this database; an engine needs one of its own")


async def claim_database(stores: Stores, engine: str, *, adopt: bool) -> Namespace:
    """Mark the database as the engine's, unless it is another's. Return the engine's namespace."""
    # The roster is read first: an engine's first host marks the database before it takes a shard.
    roster = await stores.hosts.heartbeat((), 0)
    refuse_servers(roster.hosts)
    namespace = await stores.namespaces.get_by_id(_NAMESPACE_ID)
    if namespace is None:
        if any(lease.range_id for lease in roster.leases):
            await _check_adoption(stores.namespaces, adopt=adopt)
        # Hosts that start together all try, and one wins.
        with contextlib.suppress(AlreadyExists):
            await stores.namespaces.create(Namespace(_NAMESPACE_ID, engine, retention_ns=0))
        namespace = await stores.namespaces.get_by_id(_NAMESPACE_ID)
    if namespace is None:
        raise CannotOpen(f"the engine's namespace cannot be made: the name {engine!r} is taken")
    if namespace.name != engine:
        raise CannotOpen(f"this database belongs to the engine {namespace.name!r}, not {engine!r}")
    return namespace


async def _check_adoption(namespaces: NamespaceStore, *, adopt: bool) -> None:
    # An engine would acknowledge a stopped server's tasks, and its mark would lock the server out.
    if (found := await find_servers_namespace(namespaces)) is not None:
        raise CannotOpen(
            f"this database seems to be a server's, since it has the namespace {found.name!r}; "
            "an engine needs one of its own"
        )
    if not adopt:
        raise CannotOpen(
            "another program has used the shards of this database; an engine needs one of its "
            "own, or adopt=True if all that it holds is this engine's"
        )
