"""The `Caller` of every role: it finds the owner, and waits while ownership settles."""

import asyncio

from prometheus_client import Counter

from tt_persist._api.errors import Unavailable
from tt_persist._cluster.calls import Method, RequestT, ResponseT, Target, WrongOwner
from tt_persist._cluster.membership import Membership
from tt_persist._cluster.transport import NotDelivered, Transport
from tt_persist._runtime.backoff import Backoff
from tt_persist._runtime.deadlines import seconds_left
from tt_persist.hosts import Host
from tt_persist.metrics import REGISTRY

MAX_SEARCH_SECONDS = 10.0
_BACKOFF = Backoff(first_seconds=0.002, max_seconds=0.1)

_REROUTED = Counter(
    "tt_persist_rerouted_calls",
    "Internal calls whose first host was absent or not the owner.",
    ["role"],
    registry=REGISTRY,
)


class Router:
    """A client that sends each call to its target's owner.

    It repeats only calls that are known to have done nothing. Any other failure is the caller's.
    """

    def __init__(self, source: str, transport: Transport, membership: Membership) -> None:
        self._source = source
        self._transport = transport
        self._membership = membership
        self._waits_for_owner = True

    def stop_waiting(self) -> None:
        """Fail from now on instead of waiting for an owner, so that stopping is quick."""
        self._waits_for_owner = False

    async def call(
        self, method: Method[RequestT, ResponseT], target: Target, request: RequestT
    ) -> ResponseT:
        response: ResponseT
        search: _Search | None = None
        address = self._membership.placement.owner(method.service, target)
        while True:
            try:
                if address is None:
                    raise NotDelivered("none is running")
                response = await self._transport.send(
                    self._source, address, method, target, request
                )
            except (WrongOwner, NotDelivered) as error:
                # The traceback is dropped, because it holds this frame and would form a cycle.
                miss = error.with_traceback(None)
            else:
                return response
            search = search or _Search(method.service)
            address = await self._next_host(search, target, address, miss)

    async def _next_host(
        self, search: "_Search", target: Target, missed: str | None, miss: WrongOwner | NotDelivered
    ) -> str | None:
        self._membership.refresh_soon()
        search.tried.append(missed)
        if (
            isinstance(miss, WrongOwner)
            and miss.owner not in search.tried
            and Host(search.role, miss.owner) in self._membership.placement.hosts
        ):
            return miss.owner
        if not self._waits_for_owner or not await search.pause():
            raise Unavailable(f"No {search.role} host can serve this request now: {miss}.")
        return self._membership.placement.owner(search.role, target)


class _Search:
    """One call's rounds of attempts. A round asks no host twice."""

    def __init__(self, role: str) -> None:
        _REROUTED.labels(role).inc()
        self.role = role
        self.tried: list[str | None] = []
        self._ends_at = asyncio.get_running_loop().time() + seconds_left(MAX_SEARCH_SECONDS)
        self._rounds = 0

    async def pause(self) -> bool:
        """Wait for the next round, unless time would run out first."""
        self._rounds += 1
        seconds = _BACKOFF.seconds_after(self._rounds)
        if asyncio.get_running_loop().time() + seconds >= self._ends_at:
            return False
        await asyncio.sleep(seconds)
        self.tried.clear()
        return True
