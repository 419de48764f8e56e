"""The shard controller, which takes, keeps and hands over shards as membership says."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from prometheus_client import Counter, Gauge, Histogram

from tt_persist._runtime.background import Background
from tt_persist._runtime.clock import Clock
from tt_persist._runtime.deadlines import seconds_left
from tt_persist._runtime.gate import Gate
from tt_persist.errors import StoreUnavailable
from tt_persist.execution import ExecutionStore, ShardLease
from tt_persist.metrics import LATENCY_BUCKETS_SECONDS, REGISTRY
from tt_persist.ownership._errors import WrongOwner
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._retries import retry_seconds
from tt_persist.ownership._shard_queues.host import HostQueues, Processors

ShardT = TypeVar("ShardT")

_WAIT_FOR_SHARD_SECONDS = 5.0
_RETAKE_SECONDS = 0.05
"""The mean time between takes of a shard, which slows two hosts that both think it is theirs."""
_TAKES_AT_ONCE = 3
"""How many takes of a shard may follow each other faster than that."""
_RELEASED = "released"
_NAMESAKE_WARNING_SECONDS = 60.0

_log = logging.getLogger(__name__)
_LEASE_CHANGES = Counter(
    "tt_persist_shard_lease_changes",
    "Shard leases acquired, and ended by reason.",
    ["change"],
    registry=REGISTRY,
)
_ACQUIRED = _LEASE_CHANGES.labels("acquired")
_OWNED = Gauge("tt_persist_shards_owned", "Shards that are loaded.", registry=REGISTRY)
_TAKE_OVER = Histogram(
    "tt_persist_shard_take_over_seconds",
    "From wanting a shard until serving it.",
    buckets=LATENCY_BUCKETS_SECONDS,
    registry=REGISTRY,
)


class ShardController(ABC, Generic[ShardT]):
    """The shards of one host. An engine subclasses it, to say what it keeps for each lease."""

    def __init__(
        self, address: str, work: Processors, store: ExecutionStore, clock: Clock, gate: Gate
    ) -> None:
        self._address, self._store, self._shard_count = address, store, store.shard_count
        self._owner_of: Callable[[int], str | None] = lambda shard_id: None
        self._leases: dict[int, Lease] = {}
        self._shards: dict[int, ShardT] = {}
        self._taking: dict[int, asyncio.Event] = {}
        """The shards that are being taken. An event is set when one is loaded or given up."""
        self._wanted: dict[int, asyncio.Event] = {}
        """Those of them for which nothing has been done yet."""
        self._next_take_at: dict[int, float] = {}
        self._observed: Sequence[ShardLease] | None = None
        """The stored leases with which every loaded shard has been compared."""
        self._next_namesake_warning_at = float("-inf")
        self._queues = HostQueues(work, store, clock, gate)
        self._work = Background()

    @abstractmethod
    def _load(self, lease: Lease) -> ShardT:
        """Make what the engine keeps for a lease that has just been taken."""

    @abstractmethod
    def _unload(self, shard: ShardT) -> None:
        """Give up what was learnt under a lease that has ended."""

    async def loaded(self, shard_id: int) -> ShardT:
        """Return a shard, after a short wait if it is being taken, or raise `WrongOwner`."""
        if taking := self._taking.get(shard_id):
            try:
                async with asyncio.timeout(seconds_left(_WAIT_FOR_SHARD_SECONDS)):
                    await taking.wait()
            except TimeoutError:
                raise StoreUnavailable(f"shard {shard_id} cannot be taken just now") from None
        if shard_id in self._shards:
            return self._shards[shard_id]
        raise WrongOwner(self._owner_of(shard_id) or "")

    def assign(self, owner_of: Callable[[int], str | None]) -> None:
        """Begin to take the shards that are now this host's, and release the others."""
        self._owner_of = owner_of
        for shard_id in range(1, self._shard_count + 1):
            owner = owner_of(shard_id)
            if owner == self._address:
                self._want(shard_id)
            elif taking := self._taking.pop(shard_id, None):
                taking.set()
                self._queues.close(shard_id)
            elif lease := self._leases.get(shard_id):
                lease.end(owner or "", _RELEASED)
                self._queues.close(shard_id)

    def observe(self, leases: Sequence[ShardLease]) -> None:
        """Unload each shard whose stored lease is newer than the one that this host holds."""
        if leases is self._observed:
            return
        # Only a tuple is sure to be unchanged if it is given again, as the SQL stores do.
        self._observed = tuple(leases)
        for stored in leases:
            lease = self._leases.get(stored.shard_id)
            if lease is not None and stored.range_id > lease.held.range_id:
                lease.end(stored.owner, "taken")

    async def ready(self) -> None:
        """Wait until every shard that is assigned to this host is loaded."""
        while self._taking:
            await next(reversed(self._taking.values())).wait()

    async def stop(self) -> None:
        self.assign(lambda shard_id: None)
        await asyncio.gather(self._work.stop(), self._queues.stop())

    def _want(self, shard_id: int) -> None:
        if shard_id not in self._shards and shard_id not in self._taking:
            if not self._wanted:
                self._work.start(self._take_wanted())
            self._taking[shard_id] = self._wanted[shard_id] = asyncio.Event()

    async def _take_wanted(self) -> None:
        """Take the shards that are wanted just now, all at once, so that a store can batch them."""
        wanted, self._wanted = self._wanted, {}
        began, attempt = asyncio.get_running_loop().time(), 0
        while wanted := {n: over for n, over in wanted.items() if not over.is_set()}:
            takes = (self._take(shard_id, over, began) for shard_id, over in wanted.items())
            if error := next(filter(None, await asyncio.gather(*takes)), None):
                attempt += 1
                await asyncio.sleep(min(retry_seconds("taking a shard", error, attempt), 1.0))

    async def _take(self, shard_id: int, over: asyncio.Event, began: float) -> Exception | None:
        """Try once to take and load a shard, unless it stops being wanted. Return what failed."""
        loop = asyncio.get_running_loop()
        if (wait_seconds := self._next_take_at.get(shard_id, began) - loop.time()) > 0:
            await asyncio.sleep(wait_seconds)
        if over.is_set():
            return None
        try:
            held = await self._store.take_shard(shard_id, self._address)
        except Exception as error:
            return error
        if over.is_set():
            return None
        now = loop.time()
        earliest = now - _TAKES_AT_ONCE * _RETAKE_SECONDS
        last_take_at = max(self._next_take_at.get(shard_id, earliest), earliest)
        self._next_take_at[shard_id] = last_take_at + _RETAKE_SECONDS
        lease = self._leases[shard_id] = Lease(held, self._store, self._queues.follow, self._on_end)
        lease.confirmed_at = began
        self._shards[shard_id], self._observed = self._load(lease), None
        self._queues.open(lease)
        self._taking.pop(shard_id).set()
        _TAKE_OVER.observe(now - began)
        _ACQUIRED.inc()
        _OWNED.inc()
        _log.debug("took a shard", extra={"shard": shard_id, "range_id": held.range_id})
        return None

    def _on_end(self, lease: Lease, reason: str) -> None:
        shard_id = lease.held.shard_id
        del self._leases[shard_id]
        self._queues.suspend(shard_id)
        self._unload(self._shards.pop(shard_id))
        _LEASE_CHANGES.labels(reason).inc()
        _OWNED.dec()
        # A host that joins takes hundreds of shards before their owners have read the roster.
        level = logging.DEBUG if reason in (_RELEASED, "taken") else logging.INFO
        _log.log(level, "a shard's lease ended", extra={"shard": shard_id, "reason": reason})
        if reason == "taken" and lease.next_owner == self._address:
            self._warn_of_namesake()
        if self._owner_of(shard_id) == self._address:
            self._want(shard_id)

    def _warn_of_namesake(self) -> None:
        # It is not an error, because a take of this host's own that arrives late looks the same.
        if (now := asyncio.get_running_loop().time()) >= self._next_namesake_warning_at:
            self._next_namesake_warning_at = now + _NAMESAKE_WARNING_SECONDS
            _log.warning(
                "a shard was taken in this host's name; if that recurs, two hosts have one address",
                extra={"address": self._address},
            )
