"""Task IDs for tasks that are written while no one holds a lease."""

from typing import Self

from tt_persist.backends import schema
from tt_persist.backends.sql.transaction import Transaction
from tt_persist.execution import TASK_ID_RANGE_BITS

_HIGHEST = """
SELECT (SELECT max(range_id) FROM tt_shards),
    (SELECT max(task_id) FROM tt_queue_tasks), (SELECT max(task_id) FROM tt_timers)"""


class Numbering:
    """A source of task IDs above all that any shard has used, so each is free in every shard."""

    def __init__(self, transaction: Transaction, first_id: int) -> None:
        self._transaction = transaction
        self.first_id = self._next_id = first_id

    @classmethod
    async def begin(cls, transaction: Transaction) -> Self:
        ((range_id, *task_ids),) = await transaction.query(_HIGHEST)
        highest = max(range_id or 0, *((each or 0) >> TASK_ID_RANGE_BITS for each in task_ids))
        return cls(transaction, (highest + 1) << TASK_ID_RANGE_BITS)

    def take(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    async def finish(self, shard_count: int) -> None:
        """Give every shard a range ID that covers these IDs, and so end every earlier lease."""
        range_id = self._next_id >> TASK_ID_RANGE_BITS
        rows = [(shard_id, range_id, b"") for shard_id in range(1, shard_count + 1)]
        await self._transaction.query("DELETE FROM tt_shards")
        await self._transaction.insert(schema.shards, ("shard_id", "range_id", "owner"), rows)
