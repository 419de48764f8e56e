"""Hosts that start and stop together, as those of one process do."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tt_persist._api.limits import Limits
from tt_persist._cluster.calls import Caller
from tt_persist._cluster.membership import Membership
from tt_persist._cluster.partitions import PartitionedCaller
from tt_persist._cluster.placement import Placement
from tt_persist._cluster.router import Router
from tt_persist._cluster.transport import Transport
from tt_persist._kinds.base.engine import HistoryDependencies
from tt_persist._kinds.base.rpcs import FrontendDependencies
from tt_persist._kinds.registry import KINDS
from tt_persist._kinds.workflow.api import outbox
from tt_persist._roles.frontend.access import Access
from tt_persist._roles.frontend.service import FrontendService
from tt_persist._roles.history.service import HistoryService
from tt_persist._roles.housekeeping.relay import Relay
from tt_persist._roles.housekeeping.service import WorkerService
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.service import MatchingService
from tt_persist._runtime.clock import Clock, SkippingClock
from tt_persist.execution import ShardLease
from tt_persist.hosts import Host
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.stores import Stores


@dataclass(frozen=True, kw_only=True)
class Resources:
    """Everything through which a host touches the world."""

    stores: Stores
    namespaces: NamespaceRegistry
    transport: Transport
    membership: Membership
    clock: Clock
    new_id: Callable[[], str]
    limits: Limits
    partitions: int = 1
    background: bool = True
    access: Access = field(default_factory=Access)
    store_name: str = "memory"


class Node:
    """`add` each host, then `start`. Whatever happens in between, `stop` undoes it."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.history: dict[str, HistoryService] = {}
        self.matching: dict[str, MatchingService] = {}
        self.frontends: dict[str, FrontendService] = {}
        self.workers: dict[str, WorkerService] = {}
        self._routers: list[Router] = []
        self._joined = False

    @property
    def members(self) -> list[Host]:
        """The hosts that others call, and that therefore join the roster."""
        return [
            *(Host("history", address) for address in self.history),
            *(Host("matching", address) for address in self.matching),
        ]

    async def add(self, role: str) -> str:
        """Build a host and return its name. It takes no lease until `start`."""
        resources, stores = self.resources, self.resources.stores
        name = await resources.transport.reserve(role)
        router = Router(name, resources.transport, resources.membership)
        self._routers.append(router)
        queues: Caller = router
        if resources.partitions > 1:
            queues = PartitionedCaller(router, resources.partitions)
        match role:
            case "history":
                deps = HistoryDependencies(
                    address=name,
                    executions=stores.executions,
                    hosts=stores.hosts,
                    visibility=stores.visibility,
                    namespaces=resources.namespaces,
                    history=router,
                    matching=queues,
                    clock=resources.clock,
                    limits=resources.limits,
                    new_id=resources.new_id,
                    background=resources.background,
                )
                self.history[name] = HistoryService(deps, KINDS)
                await resources.transport.serve(name, self.history[name].handlers)
            case "matching":
                self.matching[name] = MatchingService(
                    MatchingDependencies(
                        address=name,
                        tasks=stores.tasks,
                        history=router,
                        matching=router,
                        clock=resources.clock,
                        limits=resources.limits,
                        new_id=resources.new_id,
                        partitions=resources.partitions,
                        background=resources.background,
                    )
                )
                await resources.transport.serve(name, self.matching[name].handlers)
            case "frontend":
                rpcs = [rpc for kind in KINDS.values() for rpc in kind.rpcs]
                frontend_deps = await self._frontend_deps(router, queues)
                self.frontends[name] = FrontendService(frontend_deps, rpcs, resources.access)
            case "worker":
                self.workers[name] = WorkerService(
                    executions=stores.executions,
                    tasks=stores.tasks,
                    hosts=stores.hosts,
                    visibility=stores.visibility,
                    namespaces=resources.namespaces,
                    history=router,
                    matching=router,
                    clock=resources.clock,
                    relay=await self._relay(router),
                    background=resources.background,
                )
            case _:
                raise ValueError(f"there is no role {role!r}")
        return name

    async def _relay(self, router: Router) -> Relay | None:
        """The Worker's relay, which checks requests with the frontend's own handlers."""
        if (store := self.resources.stores.outbox) is None:
            return None
        return Relay(
            store, functools.partial(outbox.submit, await self._frontend_deps(router, router))
        )

    async def _frontend_deps(self, history: Caller, matching: Caller) -> FrontendDependencies:
        resources, stores = self.resources, self.resources.stores
        return FrontendDependencies(
            store_name=resources.store_name,
            visibility=stores.visibility,
            namespaces=resources.namespaces,
            history=history,
            matching=matching,
            clock=resources.clock,
            limits=resources.limits,
            new_id=resources.new_id,
            cluster_id=await stores.hosts.cluster_id(),
            shard_count=stores.executions.shard_count,
            registers_on_first_use=isinstance(resources.clock, SkippingClock),
        )

    async def start(self) -> None:
        """Join the roster, and return once this node's shards are loaded."""
        membership = self.resources.membership
        self._joined = True
        await membership.join(self.members)
        membership.watchers.append(self)
        self.hosts_changed(membership.placement)
        for history in self.history.values():
            await history.ready()
        for worker in self.workers.values():
            worker.start()
        for frontend in self.frontends.values():
            frontend.set_serving(True)

    async def stop(self, *, leaving: bool = True) -> None:
        """Callers go first, so that what they have begun can finish. Each step is always run."""
        async with contextlib.AsyncExitStack() as in_reverse:
            for matching in self.matching.values():
                in_reverse.push_async_callback(matching.stop)
            for history in self.history.values():
                in_reverse.push_async_callback(history.stop)
            in_reverse.push_async_callback(self._withdraw, leaving)
            for worker in self.workers.values():
                in_reverse.push_async_callback(worker.stop)
            for frontend in self.frontends.values():
                in_reverse.push_async_callback(frontend.stop)

    async def _withdraw(self, leaving: bool) -> None:
        membership = self.resources.membership
        if self in membership.watchers:
            membership.watchers.remove(self)
        for router in self._routers:
            router.stop_waiting()
        if self._joined and leaving and self.members:
            await membership.leave(self.members)
        for member in self.members:
            self.resources.transport.withdraw(member.address)

    def hosts_changed(self, placement: Placement) -> None:
        self.resources.transport.keep_only(placement.addresses)
        for history in self.history.values():
            history.assign(placement.shard_owner)
        for matching in self.matching.values():
            matching.assign(placement.partition_owner)

    def leases_seen(self, leases: Sequence[ShardLease]) -> None:
        for history in self.history.values():
            history.observe(leases)

    def lapsed(self) -> None:
        # The roster shows History which shards it lost. Matching has to drop all it holds.
        self.resources.namespaces.forget()
        for matching in self.matching.values():
            matching.assign(lambda _: None)
        self.hosts_changed(self.resources.membership.placement)
