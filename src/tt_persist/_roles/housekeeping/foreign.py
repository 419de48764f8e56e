"""The test that tells another program's backlog from Matching's, so that no chore removes it."""

from collections.abc import Iterable

from google.protobuf.message import DecodeError

from tt_persist._cluster.lanes import NOTICE_LANE
from tt_persist._cluster.matching import PRIORITIES
from tt_persist._cluster.matching_pb2 import QueuedTask
from tt_persist.tasks import TaskQueueKey, TaskStore
from tt_persist.visibility.values import is_uuid

_SAMPLE_TASKS = 8
"""More than one, so that a damaged task does not make its queue seem foreign."""


async def holds_foreign_tasks(
    tasks: TaskStore, key: TaskQueueKey, lanes: Iterable[int] = (NOTICE_LANE, *PRIORITIES)
) -> bool:
    """Say whether one of these lanes begins with tasks of which Matching has written none."""
    for lane in lanes:
        sample = await tasks.read(key, lane, 0, _SAMPLE_TASKS)
        if sample and not any(_is_from_matching(task.data) for task in sample):
            return True
    return False


def _is_from_matching(data: bytes) -> bool:
    try:
        task = QueuedTask.FromString(data)
    except DecodeError:
        return False
    return is_uuid(task.run_id) or bool(task.slots and task.priority in PRIORITIES)
