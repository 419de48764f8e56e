"""The node, which builds the hosts of one process, and starts and stops them together."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from tt_persist._api.limits import Limits
from tt_persist._cluster.calls import Caller
from tt_persist._cluster.dependencies import HttpUrls
from tt_persist._cluster.partitions import PartitionedCaller
from tt_persist._cluster.router import Router
from tt_persist._cluster.transport import Transport
from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._kinds.base.rpcs import FrontendDependencies
from tt_persist._kinds.registry import KINDS
from tt_persist._kinds.workflow.api import outbox
from tt_persist._outbound.client import Outbound
from tt_persist._roles.frontend.access import Access
from tt_persist._roles.frontend.service import FrontendService
from tt_persist._roles.history.service import HistoryService
from tt_persist._roles.housekeeping.dependencies import HousekeepingDependencies
from tt_persist._roles.housekeeping.relay import Relay
from tt_persist._roles.housekeeping.service import HousekeepingService
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.service import MatchingService
from tt_persist._runtime.clock import Clock, SkippingClock
from tt_persist._runtime.gate import Gate
from tt_persist._server import ids
from tt_persist.execution import ShardLease
from tt_persist.hosts import Host
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.ownership._membership import Membership
from tt_persist.ownership._placement import Placement
from tt_persist.stores import Stores


@dataclass(frozen=True, kw_only=True)
class NodeDependencies:
    """Everything through which a node touches the world. Each role is given only its share."""

    stores: Stores
    namespaces: NamespaceRegistry
    transport: Transport
    membership: Membership
    clock: Clock
    limits: Limits
    new_id: Callable[[], str] = ids.new_id
    partitions: int = 1
    gate: Gate = field(default_factory=Gate)
    outbound: Outbound = field(default_factory=Outbound)
    http_urls: HttpUrls = field(default_factory=HttpUrls)
    access: Access = field(default_factory=Access)
    store_name: str = "memory"


class _Shared(TypedDict):
    """The arguments that the `Dependencies` of every role take."""

    history: Caller
    matching: Caller
    clock: Clock
    limits: Limits
    new_id: Callable[[], str]
    gate: Gate
    outbound: Outbound
    http_urls: HttpUrls


class Node:
    """A group of hosts. `add` each one, then `start`; `stop` undoes as much as was done."""

    def __init__(self, deps: NodeDependencies) -> None:
        self.deps = deps
        self.history: dict[str, HistoryService] = {}
        self.matching: dict[str, MatchingService] = {}
        self.frontends: dict[str, FrontendService] = {}
        self.housekeeping: dict[str, HousekeepingService] = {}
        self._routers: list[Router] = []
        self._joined = False

    @property
    def members(self) -> list[Host]:
        """The hosts that others call, and that therefore join the roster."""
        history = [Host("history", address) for address in self.history]
        return history + [Host("matching", address) for address in self.matching]

    async def add(self, role: str) -> str:
        """Build a host and return its name. It takes no lease until `start`."""
        deps, stores = self.deps, self.deps.stores
        name = await deps.transport.reserve(role)
        router = Router(name, deps.transport, deps.membership)
        self._routers.append(router)
        # Matching and housekeeping choose the partition that they call. Others' calls are spread.
        is_spread = role in ("frontend", "history") and deps.partitions > 1
        shared: _Shared = {
            "history": router,
            "matching": PartitionedCaller(router, deps.partitions) if is_spread else router,
            "clock": deps.clock,
            "limits": deps.limits,
            "new_id": deps.new_id,
            "gate": deps.gate,
            "outbound": deps.outbound,
            "http_urls": deps.http_urls,
        }
        match role:
            case "history":
                history_deps = HistoryDependencies(
                    address=name,
                    executions=stores.executions,
                    hosts=stores.hosts,
                    visibility=stores.visibility,
                    namespaces=deps.namespaces,
                    **shared,
                )
                self.history[name] = HistoryService(history_deps, KINDS)
                await deps.transport.serve(name, self.history[name].handlers)
            case "matching":
                matching_deps = MatchingDependencies(
                    address=name, tasks=stores.tasks, partitions=deps.partitions, **shared
                )
                self.matching[name] = MatchingService(matching_deps)
                await deps.transport.serve(name, self.matching[name].handlers)
            case "frontend":
                rpcs = [rpc for kind in KINDS.values() for rpc in kind.rpcs]
                frontend_deps = await self._frontend_deps(shared)
                self.frontends[name] = FrontendService(frontend_deps, rpcs, deps.access)
            case "worker":
                relay = None
                if stores.outbox is not None:
                    # The relay checks each request with the frontend's own code.
                    submit = functools.partial(outbox.submit, await self._frontend_deps(shared))
                    relay = Relay(stores.outbox, submit, deps.gate)
                housekeeping_deps = HousekeepingDependencies(
                    executions=stores.executions,
                    tasks=stores.tasks,
                    hosts=stores.hosts,
                    visibility=stores.visibility,
                    namespaces=deps.namespaces,
                    kinds=KINDS,
                    **shared,
                )
                self.housekeeping[name] = HousekeepingService(housekeeping_deps, relay)
            case _:
                raise ValueError(f"there is no role {role!r}")
        return name

    async def _frontend_deps(self, shared: _Shared) -> FrontendDependencies:
        deps, stores = self.deps, self.deps.stores
        return FrontendDependencies(
            store_name=deps.store_name,
            visibility=stores.visibility,
            namespaces=deps.namespaces,
            cluster_id=await stores.hosts.cluster_id(),
            shard_count=stores.executions.shard_count,
            registers_on_first_use=isinstance(deps.clock, SkippingClock),
            **shared,
        )

    async def start(self) -> None:
        """Join the roster, and return once this node's shards are loaded."""
        membership, link = self.deps.membership, self.deps.transport.link
        for name, history in self.history.items():
            history.deps.reservers = [link(name, each) for each in self.matching.values()]
        self._joined = True
        await membership.join(self.members)
        membership.watchers.append(self)
        self.hosts_changed(membership.placement)
        for history in self.history.values():
            await history.ready()
        for housekeeping in self.housekeeping.values():
            housekeeping.start()
        for frontend in self.frontends.values():
            frontend.set_serving(True)

    async def stop(self, *, leaving: bool = True) -> None:
        """Stop every host, whatever fails. Callers go first, so that their calls can finish."""
        async with contextlib.AsyncExitStack() as in_reverse:
            for matching in self.matching.values():
                in_reverse.push_async_callback(matching.stop)
            for history in self.history.values():
                in_reverse.push_async_callback(history.stop)
            in_reverse.push_async_callback(self._withdraw, leaving)
            # The frontends have ended their polls, whose tasks only History can take back.
            for matching in self.matching.values():
                in_reverse.push_async_callback(matching.settle_starts)
            for housekeeping in self.housekeeping.values():
                in_reverse.push_async_callback(housekeeping.stop)
            for frontend in self.frontends.values():
                in_reverse.push_async_callback(frontend.stop)

    async def _withdraw(self, leaving: bool) -> None:
        membership = self.deps.membership
        if self in membership.watchers:
            membership.watchers.remove(self)
        for router in self._routers:
            router.stop_waiting()
        if self._joined and leaving and self.members:
            await membership.leave(self.members)
        for member in self.members:
            self.deps.transport.withdraw(member.address)

    def hosts_changed(self, placement: Placement) -> None:
        """Follow a change of membership."""
        self.deps.transport.keep_only(placement.addresses)
        for history in self.history.values():
            history.assign(placement.shard_owner)
        for matching in self.matching.values():
            matching.assign(placement.partition_owner, placement.queue_hosts)

    def leases_seen(self, leases: Sequence[ShardLease]) -> None:
        for history in self.history.values():
            history.observe(leases)

    def lapsed(self) -> None:
        """Recover from a pause in which this node's heartbeat expired."""
        # The roster shows History which shards it lost. Matching has to drop all it holds.
        self.deps.namespaces.forget()
        for matching in self.matching.values():
            matching.assign(lambda _: None, ())
        self.hosts_changed(self.deps.membership.placement)
