"""The simulated crash of one host in a process that lives on."""

import asyncio
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from tt_persist._api.errors import Unavailable
from tt_persist._cluster.calls import Handler, Handlers, Method, Target
from tt_persist._cluster.transport import NotDelivered, Transport, TransportWrapper
from tt_persist.errors import StoreUnavailable
from tt_persist.stores import Stores


class Power:
    """One host's power switch. Once it is cut, the host reaches no store and no other host.

    Writes that are already in flight may still commit, as after a real crash.
    """

    def __init__(self) -> None:
        self.is_cut = False
        self._serving: dict[asyncio.Timeout, None] = {}

    def cut(self) -> None:
        self.is_cut = True
        for scope in self._serving:
            scope.reschedule(0)

    def guard_stores(self, stores: Stores) -> Stores:
        guarded: dict[str, Any] = {
            name: _GuardedStore(store, self)
            for name in Stores.__annotations__
            if not isinstance(store := getattr(stores, name), bool | None)
        }
        return dataclasses.replace(stores, **guarded)

    def guard_transport(self, transport: Transport) -> Transport:
        return _GuardedTransport(transport, self)

    async def handle(self, handler: Handler, target: Target, request: Any) -> Any:
        """Serve one call, which fails as unavailable if the power is cut before it is answered."""
        # A timeout scope cancels the handler without cancelling the caller, whose task it shares.
        scope = asyncio.timeout(None)
        if not self.is_cut:
            try:
                async with scope:
                    self._serving[scope] = None
                    response = await handler(target, request)
                if not self.is_cut:
                    return response
            except Exception:
                if not self.is_cut:
                    raise
            finally:
                self._serving.pop(scope, None)
        raise Unavailable("The host crashed.")


class _GuardedStore:
    def __init__(self, store: object, power: Power) -> None:
        self._store = store
        self._power = power

    def __getattr__(self, name: str) -> object:
        member = getattr(self._store, name)
        return functools.partial(self._call, member) if callable(member) else member

    async def _call(self, method: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
        if self._power.is_cut:
            raise StoreUnavailable("the host has crashed")
        return await method(*args, **kwargs)


class _GuardedTransport(TransportWrapper):
    def __init__(self, inner: Transport, power: Power) -> None:
        super().__init__(inner)
        self._power = power

    async def serve(self, address: str, handlers: Handlers) -> None:
        guarded = {
            method: functools.partial(self._power.handle, handler)
            for method, handler in handlers.items()
        }
        await super().serve(address, guarded)

    def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Coroutine[Any, Any, Any]:
        if self._power.is_cut:
            raise NotDelivered(f"{source} has crashed")
        return self._inner.send(source, address, method, target, request)
