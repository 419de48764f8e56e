"""The memory backend at the far end of a connection that is slow and breaks."""

import asyncio
import dataclasses
from collections.abc import Callable
from typing import Any

from simulation.ledger import Ledger
from simulation.loop import Process, at_once, settle
from simulation.world import World
from tt_persist.errors import OutcomeUnknown, StoreError, StoreUnavailable
from tt_persist.stores import Stores

_WRITES = ("take", "commit", "acknowledge", "append", "save", "delete", "write", "purge")
"""How the names of the stores' writing methods begin."""


class Database:
    def __init__(self, world: World, stores: Stores) -> None:
        self.stores = stores
        self.ledger = Ledger()
        self.down_until = 0.0
        self.no_heartbeats_until: dict[Process, float] = {}
        self._world = world
        self._loop = world.loop

    def connect(self, process: Process) -> Stores:
        """Namespaces never change in a run, so they are read directly."""
        far: dict[str, Any] = {
            name: _FarStore(self, process, getattr(self.stores, name))
            for name in ("executions", "tasks", "visibility", "hosts")
        }
        return dataclasses.replace(self.stores, **far)

    def apply(self, method: Callable[..., Any], *args: Any, **options: Any) -> Any:
        """Carry out a store's method now."""
        result = at_once(method(*args, **options))
        if method.__name__.startswith(_WRITES):
            self.ledger.record(method.__name__, args[0], result)
        return result

    def request(
        self, process: Process, method: Callable[..., Any], args: Any, options: Any
    ) -> asyncio.Future[Any]:
        """Once it is sent, a request is carried out even if its caller is cancelled or killed."""
        world, loop, name = self._world, self._loop, method.__name__
        answer = loop.create_future()

        def fail(error: StoreError) -> None:
            loop.run_in(process, world.latency_seconds(), settle, answer, error)

        def carry_out(reply_seconds: float | None) -> None:
            try:
                outcome = self.apply(method, *args, **options)
                world.note(process.name, "stores", name)
            except StoreError as error:
                outcome = error.with_traceback(None)
                world.note(process.name, "is refused", name, repr(error))
            if reply_seconds is not None:
                loop.run_in(process, reply_seconds, settle, answer, outcome)

        rates, roll = world.rates, world.random.random
        if loop.now < self.down_until:
            fail(StoreUnavailable("the database is down"))
        elif name == "heartbeat" and loop.now < self.no_heartbeats_until.get(process, 0.0):
            fail(StoreUnavailable("no connection"))
        elif roll() < rates.failed_operation:
            world.fault("failed operation", process.name, name)
            fail(StoreUnavailable("no connection"))
        elif roll() < rates.unknown_outcome and name.startswith(_WRITES):
            fate = world.random.choice(("never lands", "has landed", "lands later"))
            world.fault(f"unknown outcome that {fate}", process.name, name)
            if fate != "never lands":
                delay_seconds = world.hold_up_seconds() if fate == "lands later" else 0.0
                loop.run_in(loop.outside, delay_seconds, carry_out, None)
            fail(OutcomeUnknown("the connection was lost"))
        else:
            legs_seconds = [world.latency_seconds(), world.latency_seconds()]
            if roll() < rates.slow_operation:
                world.fault("slow operation", process.name, name)
                legs_seconds[roll() < 0.5] = world.hold_up_seconds()
            loop.run_in(loop.outside, legs_seconds[0], carry_out, legs_seconds[1])
        return answer


class _FarStore:
    def __init__(self, database: Database, process: Process, store: object) -> None:
        self._database, self._process, self._store = database, process, store

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._store, name)
        if not callable(member):
            return member

        async def call(*args: Any, **options: Any) -> Any:
            return await self._database.request(self._process, member, args, options)

        setattr(self, name, call)
        return call
