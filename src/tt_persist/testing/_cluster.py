"""`Cluster`: hosts in one process that a test adds, stops and crashes."""

import contextlib
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import NamedTuple, Self

from tt_persist._api.limits import Limits
from tt_persist._cluster.calls import Target
from tt_persist._cluster.network import NetworkTransport, PeerEndpoint
from tt_persist._cluster.tap import Frame, TappedTransport
from tt_persist._cluster.transport import Transport
from tt_persist._runtime.clock import Clock, SystemClock
from tt_persist._runtime.gate import Gate
from tt_persist._server.embedded import as_names
from tt_persist._server.node import Node, NodeDependencies
from tt_persist._server.outbound import open_outbound
from tt_persist._server.provision import ensure_namespace
from tt_persist._server.topology import MEMBER_ROLES
from tt_persist.backends.opening import open_stores
from tt_persist.namespaces import Namespace, NamespaceRegistry
from tt_persist.ownership._engines import DEFAULT_NAMESPACE
from tt_persist.ownership._membership import HeartbeatMembership, Membership
from tt_persist.ownership._timekeeping import kept_time
from tt_persist.stores import Stores
from tt_persist.testing._crashes import Power
from tt_persist.testing._gate import ClosedGate

_MAX_STEPS = 10_000
_START_ORDER = ("history", "matching", "worker", "frontend")


class _Running(NamedTuple):
    role: str
    node: Node
    power: Power


class Cluster:
    """A cluster in this process, whose hosts a test can add, stop and crash in an `async with`.

        async with Cluster(history=2) as cluster:
            client = await Client.connect(cluster.address)
            await cluster.crash(cluster.owner("history", "order-1"))

    Hosts are named `history-1`, `matching-2` and so on.

    Args:
        database: A URL, or open stores, which the cluster leaves open.
        frontend, history, matching, worker: How many hosts of each role to start with.
        shards, partitions, limits, allow_outbound: The same settings as those of `Server`.
        background: Whether queued work is done as it falls due, or waits for `step` or `settle`.
        heartbeats: Whether each host follows the roster in the database. A change then takes time
            to spread, and a crashed host is missed only when its entry expires. Otherwise all
            hosts learn of a change at once.
        grpc: Whether hosts call each other through sockets on loopback. History and Matching
            hosts are then named by their addresses.
        tap: A function that is given a `Frame` for each step of each call between hosts.
        wrap_stores: A function that is given a new host's role and the cluster's stores, and
            returns the stores that the host is to use.
    """

    stores: Stores
    """The stores that all hosts share. No crash cuts a test off from them."""
    namespace: Namespace
    """The namespace `default`."""

    def __init__(
        self,
        database: str | Stores = "memory://",
        *,
        frontend: int = 1,
        history: int = 1,
        matching: int = 1,
        worker: int = 0,
        shards: int | None = None,
        partitions: int = 1,
        limits: Limits | None = None,
        allow_outbound: Iterable[str] = (),
        background: bool = True,
        heartbeats: bool = False,
        grpc: bool = False,
        tap: Callable[[Frame], None] | None = None,
        wrap_stores: Callable[[str, Stores], Stores] = lambda _, stores: stores,
    ) -> None:
        if isinstance(database, Stores) and shards not in (None, database.executions.shard_count):
            raise ValueError(f"the stores do not have {shards} shards")
        self._database = database
        counts = (history, matching, worker, frontend)
        self._first_hosts = dict(zip(_START_ORDER, counts, strict=True))
        self._shards, self._partitions, self._limits = shards, partitions, limits or Limits()
        self._allow_outbound = as_names(allow_outbound)
        self._gate = Gate() if background else ClosedGate()
        self._heartbeats, self._grpc, self._tap = heartbeats, grpc, tap
        self._shared_transport = Transport()
        self._wrap_stores = wrap_stores
        self._clock: Clock | None = None
        """A clock that a subclass gives all hosts, in place of the system's."""
        self._running: dict[str, _Running] = {}
        self._frontend_addresses: dict[str, str] = {}
        self._names = Transport()
        self._exit = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            self._outbound = await stack.enter_async_context(open_outbound(self._allow_outbound))
            stores = self._database
            if isinstance(stores, str):
                opening = open_stores(stores, shard_count=self._shards, serving=True)
                stores = await stack.enter_async_context(opening)
            self.stores = stores
            keeping = kept_time(self.stores.clock, follows_database=False)
            self._time = await stack.enter_async_context(keeping)
            self._registry = NamespaceRegistry(self.stores.namespaces)
            self.namespace = await ensure_namespace(
                self._registry, DEFAULT_NAMESPACE, timedelta(days=1), {}
            )
            self._shared_membership = Membership(self.stores.executions.shard_count)
            # A node with no hosts sees the cluster as a caller would, and outlives every crash.
            self._outside = Node(await self._dependencies(self.stores, Power()))
            stack.push_async_callback(self._stop_node, self._outside, True)
            stack.push_async_callback(self._stop_all)
            for role, count in self._first_hosts.items():
                for _ in range(count):
                    await self.add(role)
            await self._outside.start()
            self._exit = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._exit.aclose()

    @property
    def address(self) -> str:
        """The HOST:PORT of the first frontend that is running, for `Client.connect`."""
        return self.address_of(self.hosts("frontend")[0])

    def address_of(self, frontend: str) -> str:
        """Return the HOST:PORT of the frontend with this name."""
        return self._frontend_addresses[frontend]

    def hosts(self, role: str) -> list[str]:
        """Return the names of a role's running hosts, oldest first."""
        return [name for name, host in self._running.items() if host.role == role]

    def owner(self, role: str, name: str) -> str | None:
        """Name the History host of a workflow ID, or the Matching host of a queue, in `default`."""
        placement = self._outside.deps.membership.placement
        return placement.owner(role, Target(self.namespace.id, name))

    async def add(self, role: str) -> str:
        """Start another host, and return its name once it serves its share."""
        power = Power()
        node = Node(await self._dependencies(self._wrap_stores(role, self.stores), power))
        async with contextlib.AsyncExitStack() as on_failure:
            on_failure.push_async_callback(self._stop_node, node, True)
            name = await node.add(role)
            if role not in MEMBER_ROLES:
                # With sockets each host has a transport of its own, which numbers from 1.
                name = await self._names.reserve(role)
            for frontend in node.frontends.values():
                self._frontend_addresses[name] = f"127.0.0.1:{await frontend.start('127.0.0.1', 0)}"
            await node.start()
            on_failure.pop_all()
        self._running[name] = _Running(role, node, power)
        return name

    async def stop(self, name: str) -> None:
        """Stop a host gracefully: it leaves the roster and hands its work over."""
        await self._stop_node(self._running.pop(name).node, True)

    async def crash(self, name: str) -> None:
        """Cut a host off from the database and from other hosts, in the middle of its work."""
        host = self._running.pop(name)
        host.power.cut()
        await self._stop_node(host.node, not self._heartbeats)

    async def step(self) -> int:
        """Try each piece of queued work that is due once, and return how many there were.

        Work that this causes, and any that fails, waits for the next step.
        """
        if not isinstance(self._gate, ClosedGate):
            raise RuntimeError("only a cluster with background=False is stepped")
        for host in list(self._running.values()):
            for history in host.node.history.values():
                await history.ready()
        return await self._gate.step()

    async def settle(self) -> None:
        """Step until nothing is due. Work that never ends raises `RuntimeError`."""
        for _ in range(_MAX_STEPS):
            if not await self.step():
                return
        raise RuntimeError(f"the cluster still has work after {_MAX_STEPS} steps")

    async def _dependencies(self, stores: Stores, power: Power) -> NodeDependencies:
        stores = power.guard_stores(stores)
        membership = self._shared_membership
        if self._heartbeats:
            membership = HeartbeatMembership(stores.hosts, stores.executions.shard_count)
        transport = self._shared_transport
        if self._grpc:
            transport = NetworkTransport(
                listeners=dict.fromkeys(MEMBER_ROLES, PeerEndpoint("127.0.0.1", 0, "127.0.0.1")),
                secret=await stores.hosts.peer_secret(),
                limits=self._limits,
                on_stray_call=membership.refresh_soon,
            )
        if self._tap is not None:
            transport = TappedTransport(transport, self._tap)
        return NodeDependencies(
            stores=stores,
            namespaces=self._registry,
            transport=power.guard_transport(transport),
            membership=membership,
            clock=self._clock or SystemClock(self._time),
            limits=self._limits,
            partitions=self._partitions,
            gate=self._gate,
            outbound=self._outbound,
        )

    async def _stop_node(self, node: Node, leaving: bool) -> None:
        async with contextlib.AsyncExitStack() as afterwards:
            if self._grpc:
                afterwards.push_async_callback(node.deps.transport.close)
            afterwards.push_async_callback(node.deps.membership.stop)
            await node.stop(leaving=leaving)

    async def _stop_all(self) -> None:
        # Nobody is left to hand over to, so no host is told that the others have gone.
        for host in self._running.values():
            host.node.deps.membership.watchers.clear()
        async with contextlib.AsyncExitStack() as in_reverse:
            for role in ("matching", "history", "worker", "frontend"):
                for name in self.hosts(role):
                    in_reverse.push_async_callback(self.stop, name)
