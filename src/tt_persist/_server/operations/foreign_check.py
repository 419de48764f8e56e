"""The checks of another engine's rows: all that the stores promise, and nothing of their meaning.

Nothing that they find has a repair, since only that engine knows what its rows should be.
"""

from collections.abc import AsyncIterator

from tt_persist._roles.housekeeping.checks import Problem, run_faults
from tt_persist._roles.housekeeping.paging import Pace
from tt_persist._server.operations.damage import Damage
from tt_persist.backends.maintenance.auditing import Audit
from tt_persist.backends.maintenance.opening import UNREADABLE
from tt_persist.errors import CorruptData, InvalidRequest
from tt_persist.execution import ExecutionStore, WorkflowKey
from tt_persist.stores import Stores

_RECORDS_PER_READ = 256
_BYTES_PER_READ = 4 << 20


async def run_damage(
    store: ExecutionStore, shard_id: int, key: WorkflowKey, run_id: str
) -> AsyncIterator[Damage]:
    try:
        run = await store.load_run(shard_id, key, run_id)
        if run is None:
            raise CorruptData("the run is listed, but cannot be found by its key")
    except CorruptData as error:
        yield Damage(Problem.CORRUPT_STATE, str(error), None, shard_id, key, run_id)
        return
    for problem, detail in await run_faults(store, shard_id, run, Pace()):
        # An engine need not use pointers at all.
        if problem is not Problem.OPEN_RUN_NOT_CURRENT:
            yield Damage(problem, detail, None, shard_id, key, run_id)


async def stream_fault(stores: Stores, audit: Audit, shard_id: int, stream_uid: str) -> str | None:
    """Read a stream from its first stored record to its last, and say what is wrong with it."""
    try:
        reached, end = await audit.stream_extent(shard_id, stream_uid)
        while reached < end:
            until = min(reached + _RECORDS_PER_READ, end)
            batches = await stores.executions.read_stream(
                shard_id, stream_uid, reached, until, _BYTES_PER_READ
            )
            if not batches or batches[0].from_offset > reached:
                return f"stream {stream_uid} has a gap at offset {reached}"
            reached = batches[-1].to_offset
    except (CorruptData, InvalidRequest, *UNREADABLE) as error:
        return str(error)
    return None


async def listing_fault(stores: Stores, audit: Audit, namespace_id: str, run_id: str) -> str | None:
    try:
        record = await stores.visibility.get(namespace_id, run_id)
        if record is not None and not await audit.is_indexed(record):
            return "its search attributes are wrongly indexed"
    except (InvalidRequest, *UNREADABLE):
        return "its listing cannot be read"
    return None
