"""The shard controller, which takes, keeps and hands over shards as membership says."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from prometheus_client import Counter, Gauge, Histogram

from tt_persist._api.errors import Unavailable
from tt_persist._cluster.calls import Target, WrongOwner
from tt_persist._kinds.base.engine import HistoryDependencies, RunT
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._roles.history.cache import RunCache
from tt_persist._roles.history.processors import ShardProcessors
from tt_persist._roles.history.retries import retry_seconds
from tt_persist._roles.history.session import LockedSession
from tt_persist._roles.history.shard import LoadedShard
from tt_persist._runtime.background import Background
from tt_persist._runtime.deadlines import seconds_left
from tt_persist.errors import StoreError
from tt_persist.execution import ShardLease, WorkflowKey, shard_of
from tt_persist.metrics import LATENCY_BUCKETS_SECONDS, REGISTRY

_WAIT_FOR_SHARD_SECONDS = 5.0
_HAND_OVER_SECONDS = 2.0
_MIN_RETAKE_SECONDS = 0.05
"""The time between two takes of a shard, which slows two hosts that both think it is theirs."""
_RELEASED = "released"

_log = logging.getLogger(__name__)
_LEASE_CHANGES = Counter(
    "tt_persist_shard_lease_changes",
    "Shard leases acquired, and ended by reason.",
    ["change"],
    registry=REGISTRY,
)
_OWNED = Gauge("tt_persist_shards_owned", "Shards that are loaded.", registry=REGISTRY)
_TAKE_OVER = Histogram(
    "tt_persist_shard_take_over_seconds",
    "From wanting a shard until serving it.",
    buckets=LATENCY_BUCKETS_SECONDS,
    registry=REGISTRY,
)


class ShardController:
    """The shards of one History host. It is the `Engine` on which kinds of run open sessions."""

    def __init__(self, deps: HistoryDependencies, kinds: Mapping[int, KindSpec[Any]]) -> None:
        self.deps, self.kinds = deps, kinds
        self._shard_count = deps.executions.shard_count
        self._cache = RunCache(deps.limits)
        self._owner_of: Callable[[int], str | None] = lambda shard_id: None
        self._shards: dict[int, LoadedShard] = {}
        self._taking: dict[int, asyncio.Task[None]] = {}
        self._taken_at: dict[int, float] = {}
        self._levels: dict[int, tuple[int, int]] = {}
        """Each lost shard's acknowledgement levels, so that it repeats few tasks if it returns."""
        self._work = Background()

    def open(
        self, run_type: type[RunT], target: Target | WorkflowKey, *, allow_stale: bool = False
    ) -> LockedSession[RunT]:
        """Return a session on a workflow ID. Entering it waits for a shard that is being taken."""
        shard_id = shard_of(target[0], target[1], self._shard_count)
        shard = self._shards.get(shard_id) or self._await_shard(shard_id)
        key = WorkflowKey(target[0], target[1], run_type.kind)
        return LockedSession(shard, self.kinds[key.kind], key, allow_stale=allow_stale)

    async def _await_shard(self, shard_id: int) -> LoadedShard:
        if taking := self._taking.get(shard_id):
            await asyncio.wait([taking], timeout=seconds_left(_WAIT_FOR_SHARD_SECONDS))
            if not taking.done():
                raise Unavailable("The database cannot be written to just now.")
        if shard := self._shards.get(shard_id):
            return shard
        raise WrongOwner(self._owner_of(shard_id) or "")

    def assign(self, owner_of: Callable[[int], str | None]) -> None:
        """Begin to take the shards that are now this host's, and release the others."""
        self._owner_of = owner_of
        for shard_id in range(1, self._shard_count + 1):
            owner = owner_of(shard_id)
            if owner == self.deps.address:
                self._want(shard_id)
            elif taking := self._taking.pop(shard_id, None):
                taking.cancel()
            elif shard := self._shards.get(shard_id):
                shard.lease.end(owner or "", _RELEASED)

    def observe(self, leases: Sequence[ShardLease]) -> None:
        """Unload each shard whose stored lease is newer than the one that this host holds."""
        for lease in leases:
            shard = self._shards.get(lease.shard_id)
            if shard is not None and lease.range_id > shard.lease.held.range_id:
                shard.lease.end(lease.owner, "taken")

    async def ready(self) -> None:
        """Wait until every shard that is assigned to this host is loaded."""
        while self._taking:
            await asyncio.wait(list(self._taking.values()))

    async def stop(self) -> None:
        self.assign(lambda shard_id: None)
        await self._work.join()

    def _want(self, shard_id: int) -> None:
        if shard_id not in self._shards and shard_id not in self._taking:
            self._taking[shard_id] = self._work.start(self._take(shard_id))

    async def _take(self, shard_id: int) -> None:
        loop, attempt = asyncio.get_running_loop(), 0
        began = loop.time()
        if shard_id in self._taken_at:
            await asyncio.sleep(self._taken_at[shard_id] + _MIN_RETAKE_SECONDS - began)
        while True:
            try:
                held = await self.deps.executions.take_shard(shard_id, self.deps.address)
                break
            except Exception as error:
                attempt += 1
                await asyncio.sleep(min(retry_seconds("taking a shard", error, attempt), 1.0))
        del self._taking[shard_id]
        self._taken_at[shard_id] = loop.time()
        levels = self._levels.pop(shard_id, (0, 0))
        processors = partial(ShardProcessors, self, self.kinds)
        shard = LoadedShard(held, self.deps, self._cache, processors, self._on_end, levels)
        self._shards[shard_id] = shard
        _TAKE_OVER.observe(loop.time() - began)
        _LEASE_CHANGES.labels("acquired").inc()
        _OWNED.inc()
        _log.debug("took a shard", extra={"shard": shard_id, "range_id": held.range_id})

    def _on_end(self, shard: LoadedShard, reason: str) -> None:
        del self._shards[shard.shard_id]
        self._levels[shard.shard_id] = shard.acknowledgement_levels()
        _LEASE_CHANGES.labels(reason).inc()
        _OWNED.dec()
        level = logging.DEBUG if reason == _RELEASED else logging.INFO
        _log.log(level, "a shard's lease ended", extra={"shard": shard.shard_id, "reason": reason})
        self._work.start(self._retire(shard, reason))
        if self._owner_of(shard.shard_id) == self.deps.address:
            self._want(shard.shard_id)

    async def _retire(self, shard: LoadedShard, reason: str) -> None:
        await shard.join()
        if reason == _RELEASED:
            # This only spares the next owner from repeating tasks, so it may fail.
            with contextlib.suppress(WrongOwner, Unavailable, StoreError, TimeoutError):
                async with asyncio.timeout(_HAND_OVER_SECONDS):
                    await shard.acknowledge()
