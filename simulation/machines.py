"""Machines that run a process, such as the server's `Node`, and start it again when it ends."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from contextvars import Context
from functools import partial
from typing import Any

from simulation.database import Database
from simulation.loop import Process
from simulation.network import Endpoint, Network
from simulation.outside import ORIGIN, Outside
from simulation.plan import Plan
from simulation.world import SkewedClock, World
from tt_persist._outbound.client import Outbound
from tt_persist._outbound.urls import AllowList
from tt_persist._server.node import Node, NodeDependencies
from tt_persist.errors import StoreError
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.ownership._membership import HeartbeatMembership

RESTART_SECONDS = 0.3


class Site:
    """The machines, and the network and database between them."""

    def __init__(self, world: World, plan: Plan, database: Database, kind: type["Machine"]) -> None:
        self.world, self.plan, self.database = world, plan, database
        self.network = Network(world)
        self.outside = Outside(world)
        self.names = map(str, itertools.count(1))
        self.cancel_polls: Callable[[], None] = lambda: None
        self.machines = [kind(self, roles) for roles in plan.machines]

    def new_node(self, endpoint: Endpoint, clock: SkewedClock) -> Node:
        stores = self.database.connect(endpoint.process)
        return Node(
            NodeDependencies(
                stores=stores,
                namespaces=NamespaceRegistry(stores.namespaces),
                transport=endpoint,
                membership=HeartbeatMembership(stores.hosts, self.plan.shards),
                clock=clock,
                new_id=self.world.new_id,
                limits=self.plan.limits,
                partitions=self.plan.partitions,
                outbound=Outbound(AllowList([ORIGIN]), self.outside),
            )
        )


class Machine(ABC):
    """What the storm can do to a host, whatever it runs."""

    def __init__(self, site: Site, roles: Sequence[str]) -> None:
        self._site, self._roles = site, roles
        self._world, self._loop = site.world, site.world.loop
        self.name = next(site.names)
        self.clock = SkewedClock(self._world, self._world.random.uniform(-0.1, 0.1))
        self._boot()

    @property
    def is_up(self) -> bool:
        return self._serving and not self.process.frozen

    def crash(self, down_seconds: float) -> None:
        self._serving = False
        self._loop.freeze(self.process)
        if self._world.random.random() < 0.5:
            self.name = next(self._site.names)
        self._loop.run_in(self._loop.outside, down_seconds, self._boot)

    def pause(self, seconds: float) -> None:
        self._loop.freeze(self.process)
        self._loop.run_in(self._loop.outside, seconds, self._loop.thaw, self.process)

    def split_off(self, seconds: float) -> None:
        """It goes on with its old roster, so it fights the others for the shards it had."""
        self._site.database.no_heartbeats_until[self.process] = self._loop.now + seconds

    def stop(self, down_seconds: float) -> None:
        async def hand_over() -> None:
            await self._hand_over()
            self.crash(down_seconds)

        self._serving = False
        self._spawn(hand_over)

    def _boot(self) -> None:
        self._serving = False
        self.process = Process(f"machine-{self.name}")
        self._world.note(self.process.name, "boots")
        self._spawn(self._start)

    def _spawn(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        loop = self._loop
        loop.run_in(self.process, 0.0, lambda: loop.create_task(work(), context=Context()))

    @abstractmethod
    async def _start(self) -> None:
        """Start to serve, in a new process."""

    @abstractmethod
    async def _hand_over(self) -> None:
        """Stop serving gracefully."""


class ServerMachine(Machine):
    """A machine that runs some of the server's roles."""

    def crash(self, down_seconds: float) -> None:
        self._site.network.disconnect(self._endpoint)
        super().crash(down_seconds)

    def _boot(self) -> None:
        super()._boot()
        self._endpoint = Endpoint(self._site.network, self.process, self.name)
        self._node = self._site.new_node(self._endpoint, self.clock)

    async def _hand_over(self) -> None:
        await self._node.stop()
        await self._node.deps.membership.stop()

    async def _start(self) -> None:
        try:
            for role in self._roles:
                await self._node.add(role)
            for matching in self._node.matching.values():
                matching.reserve = partial(self._reserve, self.process, matching.reserve)
            await self._node.start()
            self._serving = True
        except StoreError:
            self.crash(RESTART_SECONDS)

    def _reserve(
        self, process: Process, reserve: Callable[..., Any], *args: Any, **options: Any
    ) -> Any:
        """Reserve a poller, and at times upset the commit that follows."""
        world, reservation = self._world, reserve(*args, **options)
        if reservation is not None and world.random.random() < world.rates.broken_handover:
            self._loop.run_in(self._loop.outside, world.latency_seconds(), self._upset, process)
        return reservation

    def _upset(self, process: Process) -> None:
        world = self._world
        if world.random.random() < 0.8:
            world.fault("poller leaves during a combined commit")
            self._site.cancel_polls()
        elif self.is_up and process is self.process:
            world.fault("crash during a combined commit", self.name)
            world.quiet_at = max(world.quiet_at, self._loop.now + RESTART_SECONDS)
            self.crash(RESTART_SECONDS)
