"""History's engine, which opens sessions on the shards that `ownership` gives this host."""

from collections.abc import Mapping
from typing import Any

from tt_persist._api.errors import Unavailable
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import HistoryDependencies, RunT
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._roles.history.cache import RunCache
from tt_persist._roles.history.processors import TaskProcessors
from tt_persist._roles.history.session import LockedSession
from tt_persist._roles.history.shard import LoadedShard
from tt_persist.errors import StoreUnavailable
from tt_persist.execution import Queue, WorkflowKey, shard_of
from tt_persist.ownership._controller import ShardController
from tt_persist.ownership._lease import Lease


class HistoryEngine(ShardController[LoadedShard]):
    """The shards of one History host. It is the `Engine` on which kinds of run open sessions."""

    def __init__(self, deps: HistoryDependencies, kinds: Mapping[int, KindSpec[Any]]) -> None:
        self.deps, self.kinds = deps, kinds
        self._cache = RunCache(deps.limits)
        work = TaskProcessors(self, kinds).for_queues()
        super().__init__(deps.address, work, deps.executions, deps.clock, deps.gate)

    def open(
        self, run_type: type[RunT], target: Target | WorkflowKey, *, allow_stale: bool = False
    ) -> LockedSession[RunT]:
        """Return a session on a workflow ID. Entering it waits for a shard that is being taken."""
        shard_id = shard_of(target[0], target[1], self._shard_count)
        shard = self._shards.get(shard_id) or self._await_shard(shard_id)
        key = WorkflowKey(target[0], target[1], run_type.kind)
        return LockedSession(shard, self.kinds[key.kind], key, allow_stale=allow_stale)

    async def stop(self) -> None:
        await super().stop()
        await self.deps.detached.stop()

    async def _await_shard(self, shard_id: int) -> LoadedShard:
        try:
            return await self.loaded(shard_id)
        except StoreUnavailable:
            raise Unavailable("The database cannot be written to just now.") from None

    def _load(self, lease: Lease) -> LoadedShard:
        return LoadedShard(lease, self.deps, self._cache, self._queues.tasks[Queue.VISIBILITY])

    def _unload(self, shard: LoadedShard) -> None:
        self._cache.drop_shard(shard.lease.held)
        shard.watchers.wake_all()
