"""Changes the shard count of a database that holds the engine's runs."""

from collections.abc import Mapping

from google.protobuf.message import DecodeError

from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist.backends.maintenance.progress import Progress
from tt_persist.backends.maintenance.resharding import change_shard_count
from tt_persist.execution import TimerKey


async def reshard(url: str, shard_count: int, progress: Progress | None = None) -> int:
    """Move every row to its shard under the new count, and return the count before."""
    return await change_shard_count(url, shard_count, _renumber_timer, progress)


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
