"""The transport that carries calls inside one process, on which the others build."""

from collections import Counter
from typing import Any

from tt_persist._api.errors import ServiceError, Unimplemented
from tt_persist._cluster.calls import Handlers, Method, Target, WrongOwner
from tt_persist._cluster.error_mapping import error_for_caller
from tt_persist._cluster.reservations import Reserver


class NotDelivered(Exception):
    """A call that no handler has seen or ever will, and that is therefore safe to repeat."""


class Transport:
    """The carrier of calls between the hosts of one process.

    It awaits the handler in the caller's own task, so the deadline and cancellation come along. A
    subclass that overrides `send` can record, lose, delay or duplicate calls.
    """

    def __init__(self) -> None:
        self._handlers: dict[str, Handlers] = {}
        self._named = Counter[str]()

    async def reserve(self, role: str) -> str:
        """Return an address for a new host, which is also its name."""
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

    def link(self, source: str, host: Reserver) -> Reserver:
        """Return the object through which `source` reserves pollers at a host in its process."""
        return host

    async def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Any:
        """Make one call. `WrongOwner` and `NotDelivered` mean that nothing was done.

        Any other failure is a `ServiceError`.
        """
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
    """A transport that hands everything to another. A subclass overrides `send`."""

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

    def link(self, source: str, host: Reserver) -> Reserver:
        return self._inner.link(source, host)

    async def send(
        self, source: str, address: str, method: Method[Any, Any], target: Target, request: Any
    ) -> Any:
        return await self._inner.send(source, address, method, target, request)
