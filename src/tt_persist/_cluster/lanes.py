"""Where Matching stores a partition's tasks: in lanes, which the store's `priority` column numbers.

Each priority has numbered slots. Slot 0 holds the tasks that have no fairness key, and its lane is
the priority itself. Only a take-over lists the lanes that have rows, so lane 0 holds notices for
other readers: each is written before the first task of a slot that no earlier notice covers.
"""

from contextlib import suppress

from google.protobuf.message import DecodeError

from tt_persist._cluster.matching import PRIORITIES
from tt_persist._cluster.matching_pb2 import QueuedTask
from tt_persist.tasks import TaskQueueKey, TaskStore

NOTICE_LANE = 0
SLOTS = 32_767 // len(PRIORITIES)
_PAGE_NOTICES = 100


def lane_of(priority: int, slot: int) -> int:
    return slot * len(PRIORITIES) + priority


def priority_of(lane: int) -> int:
    return (lane - 1) % len(PRIORITIES) + 1


def slot_of(lane: int) -> int:
    return (lane - 1) // len(PRIORITIES)


async def lanes_of(tasks: TaskStore, key: TaskQueueKey) -> list[int]:
    """Return the lanes in which a partition may have tasks, by priority. It needs no lease."""
    slots, after = dict.fromkeys(PRIORITIES, 1), 0
    while page := await tasks.read(key, NOTICE_LANE, after, _PAGE_NOTICES):
        after = page[-1].task_id
        for row in page:
            with suppress(DecodeError, KeyError):  # It is damage, for `db check` to report.
                notice = QueuedTask.FromString(row.data)
                slots[notice.priority] = max(slots[notice.priority], min(notice.slots, SLOTS))
    return [lane_of(priority, slot) for priority in PRIORITIES for slot in range(slots[priority])]
