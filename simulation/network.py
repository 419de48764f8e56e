"""Calls between processes, as the network carries them, but lost, late and doubled at times."""

import asyncio
from contextvars import Context
from typing import Any

from simulation.loop import Process, settle
from simulation.world import World
from tt_persist._api.errors import DeadlineExceeded, ServiceError, Unavailable
from tt_persist._cluster.calls import Handlers, Method, Target, WrongOwner
from tt_persist._cluster.transport import NotDelivered, Transport
from tt_persist._runtime.deadlines import deadline


class Network:
    def __init__(self, world: World) -> None:
        self.world = world
        self.listeners: dict[str, Endpoint] = {}
        self.calls: dict[_Call, None] = {}

    def disconnect(self, endpoint: "Endpoint") -> None:
        """Its process has ended, which resets its connections."""
        self.listeners = {at: each for at, each in self.listeners.items() if each is not endpoint}
        for call in list(self.calls):
            if endpoint in (call.caller, call.callee):
                call.abort(Unavailable("The connection was reset."))


class Endpoint(Transport):
    """One process's transport. Calls to its own hosts stay inside it, free of faults."""

    def __init__(self, network: Network, process: Process, machine: str) -> None:
        super().__init__()
        self.process = process
        self._network = network
        self._machine = machine

    async def reserve(self, role: str) -> str:
        return f"{role}-{self._machine}"

    async def serve(self, address: str, handlers: Handlers) -> None:
        await super().serve(address, handlers)
        self._network.listeners[address] = self

    def keep_only(self, addresses: frozenset[str]) -> None:
        for call in list(self._network.calls):
            if call.caller is self and call.address not in addresses:
                call.abort(Unavailable(f"The host {call.address} left during the call."))

    async def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Any:
        callee = self._network.listeners.get(address)
        if callee is None:
            raise NotDelivered(f"{address} cannot be reached")
        if callee is self:
            return await super().send(source, address, method, target, request)
        call = _Call(self._network, self, callee, address, method, target, request)
        try:
            return method.response_type.FromString(await call.reply)
        finally:
            call.hang_up()

    async def answer(self, call: "_Call") -> bytes | Exception:
        deadline.set(call.expires_at)
        request = call.method.request_type.FromString(call.data)
        try:
            response = await super().send("", call.address, call.method, call.target, request)
        except (ServiceError, WrongOwner) as error:
            return error.with_traceback(None)
        except NotDelivered:
            return WrongOwner("")
        data: bytes = response.SerializeToString()
        return data


class _Call:
    def __init__(
        self,
        network: Network,
        caller: Endpoint,
        callee: Endpoint,
        address: str,
        method: Method[Any, Any],
        target: Target,
        request: Any,
    ) -> None:
        self.caller, self.callee = caller, callee
        self.address, self.method, self.target = address, method, target
        self.data: bytes = request.SerializeToString()
        self.expires_at = deadline.get()
        self._network = network
        world = self._world = network.world
        loop = self._loop = world.loop
        self.reply: asyncio.Future[bytes] = loop.create_future()
        self._handler: asyncio.Task[None] | None = None
        self._expiry = None
        if self.expires_at is not None:
            self._expiry = loop.run_in(loop.outside, self.expires_at - loop.now, self._expire)
        network.calls[self] = None
        world.note(caller.process.name, "calls", address, method.name, target.name)
        if (delay_seconds := self._travel_seconds("call")) is not None:
            loop.run_in(callee.process, delay_seconds, self._arrive)
        if world.random.random() < world.rates.doubled_call:
            world.fault("doubled call", method.name, target.name)
            loop.run_in(callee.process, world.hold_up_seconds(), self._arrive_again)

    def abort(self, error: Exception) -> None:
        self._loop.run_in(self.caller.process, 0.0, settle, self.reply, error)
        self.hang_up()

    def hang_up(self) -> None:
        self._network.calls.pop(self, None)
        if self._expiry is not None:
            self._expiry.cancel()
        # A call that is still on its way will be served in full, for nobody.
        if self._handler is not None and not self._handler.done():
            delay_seconds = self._world.latency_seconds()
            self._loop.run_in(self.callee.process, delay_seconds, self._handler.cancel)
        self._handler = None

    def _expire(self) -> None:
        self.abort(DeadlineExceeded("The deadline passed."))

    def _travel_seconds(self, what: str) -> float | None:
        """None if the message is lost."""
        world = self._world
        roll = world.random.random()
        if roll < world.rates.lost_message:
            world.fault(f"lost {what}", self.method.name, self.target.name)
            reset = Unavailable("The connection was reset.")
            self._loop.run_in(self._loop.outside, world.hold_up_seconds(), self.abort, reset)
            return None
        if roll < world.rates.lost_message + world.rates.late_message:
            world.fault(f"late {what}", self.method.name, self.target.name)
            return world.hold_up_seconds()
        return world.latency_seconds()

    def _arrive(self) -> None:
        self._handler = self._loop.create_task(self._serve(), context=Context())

    def _arrive_again(self) -> None:
        self._loop.create_task(self.callee.answer(self), context=Context())

    async def _serve(self) -> None:
        outcome = await self.callee.answer(self)
        said = repr(outcome) if isinstance(outcome, Exception) else len(outcome)
        self._world.note(self.address, "answers", self.method.name, self.target.name, said)
        if (delay_seconds := self._travel_seconds("reply")) is not None:
            self._loop.run_in(self.caller.process, delay_seconds, settle, self.reply, outcome)
