"""The entry point: one host of an engine, in the roster and with its share of the database."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence

from tt_persist._runtime.clock import Clock, SystemClock
from tt_persist.execution import ShardLease, WorkflowKey
from tt_persist.hosts import Host
from tt_persist.namespaces import AttributeType, Namespace, NamespaceRegistry
from tt_persist.ownership._arguments import check_key, check_type
from tt_persist.ownership._attributes import add_attributes, check_attributes
from tt_persist.ownership._engines import ENGINE_ROLE, claim_database, refuse_servers
from tt_persist.ownership._membership import HOST_TTL_SECONDS, HeartbeatMembership, Membership
from tt_persist.ownership._placement import Placement, Roles
from tt_persist.ownership._shard import OwnedShard, OwnedShards
from tt_persist.ownership._task_queues.backlog import OwnedBacklog
from tt_persist.ownership._task_queues.held import OwnedTaskQueues
from tt_persist.ownership._timekeeping import kept_time
from tt_persist.ownership._transaction import Transaction
from tt_persist.stores import Stores
from tt_persist.tasks import TaskQueueKey

_MIN_TTL_SECONDS = 0.5
_MAX_TTL_SECONDS = 3600.0
_HEARTBEATS_PER_TTL = 3


class Owner:
    """One host of an engine, with the shards and task queues that it owns. `join` gives one."""

    address: str
    """This host's name in the roster, which `WrongOwner` gives to the other hosts."""
    namespace: Namespace
    """A namespace named after the engine, for its keys and its searches. It must not be deleted."""

    def __init__(self, address: str, namespace: Namespace, holder: "_Holder") -> None:
        self.address, self.namespace = address, namespace
        self._shards, self._queues = holder.shards, holder.queues
        self._clock = holder.clock

    def now_ns(self) -> int:
        """Return the Unix time that timers follow. It is the database's, and does not go back."""
        return self._clock.now_ns()

    async def shard(self, key: WorkflowKey) -> OwnedShard:
        """Return the key's shard, or raise `WrongOwner` with the address of the host to ask.

        It waits up to 5 seconds for a shard that is being taken, and then raises
        `StoreUnavailable`.
        """
        check_key(key)
        return await self._shards.loaded(self._shards.shard_id_of(key))

    @contextlib.asynccontextmanager
    async def transaction(self, key: WorkflowKey) -> AsyncIterator[Transaction]:
        """Open a transaction on the key's shard, or raise `WrongOwner` as `shard` does."""
        async with (await self.shard(key)).transaction(key) as transaction:
            yield transaction

    def shards(self) -> AsyncIterator[OwnedShard]:
        """Yield the shards that this host owns, and then each that it takes, until it leaves."""
        return self._shards.holdings.follow()

    async def backlog(self, key: TaskQueueKey) -> OwnedBacklog:
        """Return a task queue's backlog, or raise `WrongOwner` with the address of the host to ask.

        The first call takes the queue's lease, and creates the queue if it is new. A backlog that
        the program has not referred to for 5 minutes is released, until it is asked for again.
        """
        check_type(key, TaskQueueKey, "a task queue's key")
        return await self._queues.backlog(key)

    def backlogs(self, key: TaskQueueKey) -> AsyncIterator[OwnedBacklog]:
        """Yield a task queue's backlog each time that it comes to this host, until that leaves."""
        check_type(key, TaskQueueKey, "a task queue's key")
        return self._queues.follow(key)


class _Holder:
    """The watcher of the roster, which keeps what a host holds in line with it."""

    def __init__(self, stores: Stores, address: str, membership: Membership, clock: Clock) -> None:
        self.clock = clock
        # Whoever takes a lease from this host may have seen a newer roster.
        on_lost = membership.refresh_soon
        self.shards = OwnedShards(address, stores.executions, clock, on_lost)
        self.queues = OwnedTaskQueues(address, stores.tasks, on_lost)

    def hosts_changed(self, placement: Placement) -> None:
        self.shards.assign(placement.shard_owner)
        self.queues.assign(placement.partition_owner)

    def leases_seen(self, leases: Sequence[ShardLease]) -> None:
        self.shards.observe(leases)

    def lapsed(self) -> None:
        # The roster shows which shards were taken, but not which task queues.
        self.queues.release_all()

    async def stop(self) -> None:
        self.shards.holdings.close()
        await asyncio.gather(self.shards.stop(), self.queues.stop())


@contextlib.asynccontextmanager
async def join(
    stores: Stores,
    *,
    engine: str,
    address: str,
    ttl_seconds: float = HOST_TTL_SECONDS,
    adopt: bool = False,
    search_attributes: Mapping[str, AttributeType] | None = None,
) -> AsyncIterator[Owner]:
    """Be one host of an engine for an `async with` block, which begins once its shards are taken.

    `address` is any text that no other live host has, usually where this one can be called. The
    others take over from a host that has been silent for `ttl_seconds`, or at once if it leaves.
    `search_attributes` are added to the engine's namespace, unless it has them.

    Raises `CannotOpen` if the database is a server's or another engine's. With `adopt`, it accepts
    one whose shards were used without `join`, unless it has a namespace that a server has made.
    """
    if not isinstance(stores, Stores):
        raise TypeError(f"join takes the Stores from open_stores, not {type(stores).__name__}")
    if not engine or not address:
        raise ValueError("the engine's name and the host's address must not be empty")
    if not _MIN_TTL_SECONDS <= ttl_seconds <= _MAX_TTL_SECONDS:
        limits = f"from {_MIN_TTL_SECONDS:g} to {_MAX_TTL_SECONDS:g}"
        raise ValueError(f"ttl_seconds must be {limits}, not {ttl_seconds}")
    attributes = search_attributes or {}
    check_attributes(attributes)
    namespace = await claim_database(stores, engine, adopt=adopt)
    namespace = await add_attributes(NamespaceRegistry(stores.namespaces), namespace, attributes)
    membership = HeartbeatMembership(
        stores.hosts,
        stores.executions.shard_count,
        roles=Roles(shards=ENGINE_ROLE, task_queues=ENGINE_ROLE),
        heartbeat_seconds=ttl_seconds / _HEARTBEATS_PER_TTL,
        ttl_seconds=ttl_seconds,
    )
    hosts = [Host(ENGINE_ROLE, address)]
    async with contextlib.AsyncExitStack() as in_reverse:
        keeping = kept_time(stores.clock, follows_database=True, ttl_seconds=ttl_seconds)
        clock = SystemClock(await in_reverse.enter_async_context(keeping))
        holder = _Holder(stores, address, membership, clock)
        in_reverse.push_async_callback(membership.stop)
        in_reverse.push_async_callback(membership.leave, hosts)
        # Before it leaves, so that the last acknowledgements come before the others' take-overs.
        in_reverse.push_async_callback(holder.stop)
        await membership.join(hosts)
        # A server that started meanwhile could not yet see this engine's mark.
        refuse_servers(membership.placement.hosts)
        membership.watchers.append(holder)
        in_reverse.callback(membership.watchers.remove, holder)
        holder.hosts_changed(membership.placement)
        await holder.shards.ready()
        yield Owner(address, namespace, holder)
