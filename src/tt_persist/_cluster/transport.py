"""How a call reaches a host. This one stays in the process; others build on it."""

from collections import Counter
from typing import Any

from tt_persist._api.errors import (
    ServiceError,
    Unimplemented,
)
from tt_persist._cluster.calls import Handlers, Method, Target, WrongOwner
from tt_persist._cluster.error_mapping import error_for_caller


class NotDelivered(Exception):
    """No handler has seen the call or ever will, so it is safe to repeat."""


class Transport:
    """Awaits the handler in the caller's own task, so deadline and cancellation come along.

    A subclass that overrides `send` can record, lose, delay or double calls.
    """

    def __init__(self) -> None:
        self._handlers: dict[str, Handlers] = {}
        self._named = Counter[str]()

    async def reserve(self, role: str) -> str:
        """An address for a new host, which is also its name."""
        self._named[role] += 1
        return f"{role}-{self._named[role]}"

    async def serve(self, address: str, handlers: Handlers) -> None:
        self._handlers[address] = handlers

    def withdraw(self, address: str) -> None:
        """Turn new calls away. Those under way go on."""
        self._handlers.pop(address, None)

    def keep_only(self, addresses: frozenset[str]) -> None:
        """Give up on calls to hosts of other processes that are not among these."""

    async def close(self) -> None:
        """Release listeners and connections."""

    async def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Any:
        """Raises `WrongOwner` or `NotDelivered` if nothing was done, or a `ServiceError`."""
        handlers = self._handlers.get(address)
        if handlers is None:
            raise NotDelivered(f"{address} is not serving")
        handler = handlers.get(method)
        if handler is None:
            raise Unimplemented(f"{method.name} is not implemented.")
        try:
            return await handler(target, request)
        except (ServiceError, WrongOwner):
            raise
        except Exception as error:
            raise error_for_caller(error, host=address, method=method.name) from error


class TransportWrapper(Transport):
    """Hands everything to another transport. A subclass overrides `send`."""

    def __init__(self, inner: Transport) -> None:
        self._inner = inner

    async def reserve(self, role: str) -> str:
        return await self._inner.reserve(role)

    async def serve(self, address: str, handlers: Handlers) -> None:
        await self._inner.serve(address, handlers)

    def withdraw(self, address: str) -> None:
        self._inner.withdraw(address)

    def keep_only(self, addresses: frozenset[str]) -> None:
        self._inner.keep_only(addresses)

    async def close(self) -> None:
        await self._inner.close()

    async def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Any:
        return await self._inner.send(source, address, method, target, request)
