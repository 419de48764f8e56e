"""The wait until the visibility store has caught up, for a batch or a version's drainage.

Visibility lags by no fixed time. So whoever waits notes how far each shard's task IDs had come,
and runs its query once every shard has finished its visibility tasks up to there.
"""

import asyncio
import functools
import itertools
from collections.abc import Mapping

from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.history import SERVICE
from tt_persist._kinds.base.engine import Engine, HistoryDependencies
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.batch.batch_pb2 import BatchCursor, VisibilityLag, VisibilityLagRequest
from tt_persist._kinds.batch.machine import BatchRun
from tt_persist._runtime.background import gather_all
from tt_persist._runtime.backoff import Backoff
from tt_persist.execution import shard_of
from tt_persist.visibility.fields import START_TIME
from tt_persist.visibility.query import Order, Query, Range

_SHARDS_AT_ONCE = 64
_BACKOFF = Backoff(first_seconds=0.05, max_seconds=2.0)
_ROUNDS = 8
_FIND_LAG = Method(SERVICE, "FindVisibilityLag", VisibilityLagRequest, VisibilityLag)
"""Asks about a whole shard. The target's name is any that belongs to the shard."""


async def first_cursor(deps: HistoryDependencies, namespace_id: str) -> BatchCursor:
    """Make the cursor of a batch that starts now."""
    lags = await _ask(deps, namespace_id, _every_shard(deps))
    now_ns = max(lag.now_ns for lag in lags.values())
    # A shard's earlier owner may have had a clock that was ahead of them all.
    ahead = Query(
        namespace_id, Range(START_TIME, low=now_ns), (Order(START_TIME, descending=True),)
    )
    latest = await deps.visibility.select(ahead, 1)
    return BatchCursor(
        latest_start_ns=latest[0].start_time_ns if latest else now_ns, lagging_shards=_lagging(lags)
    )


async def still_lagging(
    deps: HistoryDependencies, namespace_id: str, lagging_shards: Mapping[int, int]
) -> dict[int, int]:
    return _lagging(await _ask(deps, namespace_id, lagging_shards))


async def catches_up(deps: HistoryDependencies, namespace_id: str) -> bool:
    """Wait a few seconds for every commit so far to be listed, and say whether all were."""
    lagging = _every_shard(deps)
    for rounds in range(1, _ROUNDS + 1):
        if not (lagging := await still_lagging(deps, namespace_id, lagging)):
            return True
        await asyncio.sleep(_BACKOFF.seconds_after(rounds))
    return False


@handles(_FIND_LAG)
async def find_lag(engine: Engine, target: Target, request: VisibilityLagRequest) -> VisibilityLag:
    # Leaving the session confirms the lease: a deposed owner knows nothing of later tasks.
    async with engine.open(BatchRun, target) as session:
        task_id = request.through_task_id or session.shard.last_task_id()
        lagging_id = task_id if session.shard.has_visibility_backlog(task_id) else 0
        return VisibilityLag(through_task_id=lagging_id, now_ns=engine.deps.now_ns())


async def _ask(
    deps: HistoryDependencies, namespace_id: str, task_ids: Mapping[int, int]
) -> dict[int, VisibilityLag]:
    names = _name_in_each_shard(namespace_id, deps.executions.shard_count)
    shard_ids, lags = sorted(task_ids), []
    for first in range(0, len(shard_ids), _SHARDS_AT_ONCE):
        calls = (
            deps.history.call(
                _FIND_LAG,
                Target(namespace_id, names[shard_id]),
                VisibilityLagRequest(through_task_id=task_ids[shard_id]),
            )
            for shard_id in shard_ids[first : first + _SHARDS_AT_ONCE]
        )
        lags += await gather_all(calls)
    return dict(zip(shard_ids, lags, strict=True))


def _every_shard(deps: HistoryDependencies) -> dict[int, int]:
    """Return the first question to each shard, in which 0 stands for its latest task ID."""
    return dict.fromkeys(range(1, deps.executions.shard_count + 1), 0)


def _lagging(lags: Mapping[int, VisibilityLag]) -> dict[int, int]:
    return {shard_id: lag.through_task_id for shard_id, lag in lags.items() if lag.through_task_id}


@functools.lru_cache(4)
def _name_in_each_shard(namespace_id: str, shard_count: int) -> dict[int, str]:
    """Find a name that hashes to each shard, since calls are routed by name."""
    names: dict[int, str] = {}
    candidates = map(str, itertools.count())
    while len(names) < shard_count:
        name = next(candidates)
        names.setdefault(shard_of(namespace_id, name, shard_count), name)
    return names
