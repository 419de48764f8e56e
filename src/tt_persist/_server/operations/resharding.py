"""Changes the shard count, and puts the new IDs of a server's timers in the states of its runs."""

from collections.abc import Mapping

from google.protobuf.message import DecodeError

from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist._server.operations.territory import Territory
from tt_persist.backends.maintenance.auditing import Audit
from tt_persist.backends.maintenance.opening import stores_in
from tt_persist.backends.maintenance.progress import Progress
from tt_persist.backends.maintenance.resharding import StateFormat, change_shard_count
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.execution import TimerKey


async def reshard(url: str, shard_count: int, progress: Progress | None = None) -> int:
    """Move every row to its shard under the new count, and return the count before."""
    return await change_shard_count(url, shard_count, _servers_format, progress)


async def _servers_format(transaction: Transaction) -> StateFormat:
    territory = await Territory.survey(await stores_in(transaction), Audit(transaction))
    return StateFormat(territory.has, _renumber_timer)


def _renumber_timer(data: bytes, new_ids: Mapping[TimerKey, int]) -> bytes | None:
    """Give a run's state the new task ID of the one timer that it waits for."""
    try:
        state = StoredState.FromString(data)
    except DecodeError:
        return None  # `db check` reports it.
    new_id = new_ids.get(TimerKey(state.wake_at_ns, state.wake_task_id))
    if new_id is None:
        return None
    state.wake_task_id = new_id
    return state.SerializeToString()
