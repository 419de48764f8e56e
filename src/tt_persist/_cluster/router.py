"""The `Caller` of every role: it finds the owner, and waits while ownership settles."""

import asyncio

from prometheus_client import Counter

from tt_persist._api.errors import Unavailable
from tt_persist._cluster.calls import Method, RequestT, ResponseT, Target, WrongOwner
from tt_persist._cluster.transport import NotDelivered, Transport
from tt_persist._runtime.backoff import Backoff
from tt_persist._runtime.deadlines import seconds_left
from tt_persist.hosts import Host
from tt_persist.metrics import REGISTRY
from tt_persist.ownership._membership import Membership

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
        role, membership, send = method.service, self._membership, self._transport.send
        address = membership.placement.owner(role, target)
        tried: list[str | None] = []  # One round of attempts asks no host twice.
        rounds, ends_at = 0, None
        while True:
            try:
                if address is None:
                    raise NotDelivered("none is running")
                response: ResponseT = await send(self._source, address, method, target, request)
                return response
            except (WrongOwner, NotDelivered) as error:
                named, cause = (error.owner if isinstance(error, WrongOwner) else ""), str(error)
            now = asyncio.get_running_loop().time()
            if ends_at is None:
                _REROUTED.labels(role).inc()
                ends_at = now + seconds_left(MAX_SEARCH_SECONDS)
            membership.refresh_soon(named)
            tried.append(address)
            if named not in tried and Host(role, named) in membership.placement.hosts:
                address = named
                continue
            rounds += 1
            seconds = _BACKOFF.seconds_after(rounds)
            if not self._waits_for_owner or now + seconds >= ends_at:
                raise Unavailable(f"No {role} host can serve this request now: {cause}.")
            await asyncio.sleep(seconds)
            address, tried = membership.placement.owner(role, target), []

    async def call_host(
        self, address: str, method: Method[RequestT, ResponseT], target: Target, request: RequestT
    ) -> ResponseT:
        try:
            if address not in self._membership.placement.addresses:
                raise NotDelivered("it is not in the roster")
            response: ResponseT
            response = await self._transport.send(self._source, address, method, target, request)
        except (WrongOwner, NotDelivered) as error:
            raise Unavailable(f"The host {address} cannot be called: {error}.") from None
        return response
