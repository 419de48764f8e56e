"""Changes the shard count in place, in one transaction.

Task tokens and visibility name runs and their versions, which stay as they are. Task IDs are unique
only within a shard, so they are replaced. But a state may name its run's timers, and is opaque
here. So the caller supplies the format that it knows, and the timers of other runs keep their IDs.
"""

import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple, Self

from sqlalchemy import Table

from tt_persist.backends import schema
from tt_persist.backends.codec import checksum, uuid_text, verified
from tt_persist.backends.maintenance import opening
from tt_persist.backends.maintenance.progress import Meter, Progress
from tt_persist.backends.opening import check_shard_count
from tt_persist.backends.rules import KeyTaken
from tt_persist.backends.sql.database import Row
from tt_persist.backends.sql.transaction import Transaction, equalities, key_of, parameters
from tt_persist.errors import CorruptData, InvalidRequest
from tt_persist.execution import TASK_ID_RANGE_BITS, TimerKey, shard_of

_WORKFLOW = ("namespace_id", "workflow_id")
_RUN = ("shard_id", "run_id")
_READ_STATES = "SELECT run_id, state, checksum FROM tt_runs WHERE shard_id = $1 AND run_id IN ({})"
_WRITE_STATE = f"UPDATE tt_runs SET state = $3, checksum = $4 WHERE {equalities(_RUN)}"
_HIGHEST = """
SELECT (SELECT max(range_id) FROM tt_shards),
    (SELECT max(task_id) FROM tt_queue_tasks), (SELECT max(task_id) FROM tt_timers)"""


class StateFormat(NamedTuple):
    """A format of state whose timers can be given new task IDs."""

    applies_to: Callable[[str, int], bool]
    """Says whether the runs of a namespace ID and a kind have this format."""
    renumber: Callable[[bytes, Mapping[TimerKey, int]], bytes | None]
    """Puts its timers' new task IDs in a run's state, or returns None to leave it."""


class Numbering:
    """A source of task IDs that needs no lease. They are above all that any shard has used."""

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


def placed_tables() -> list[Table]:
    """Return the tables whose rows name their workflow, and so their shard."""
    return [table for table in _sharded_tables() if set(_WORKFLOW) <= set(table.c.keys())]


def following_tables() -> list[Table]:
    """Return the tables whose rows are in the shard of their run."""
    tables = [table for table in _sharded_tables() if table not in placed_tables()]
    assert all(tuple(key_of(table)[:2]) == _RUN for table in tables), "a row must have a home"
    return tables


def _sharded_tables() -> list[Table]:
    return [t for t in opening.declared_tables() if "shard_id" in t.c and t is not schema.shards]


async def change_shard_count(
    url: str,
    shard_count: int,
    find_format: Callable[[Transaction], Awaitable[StateFormat]],
    progress: Progress | None,
) -> int:
    """Move every row to its shard, even if the count is the same, and return the count before."""
    check_shard_count(shard_count)
    async with opening.rewriting(opening.parse_sql_url(url)) as transaction:
        before = (await opening.read_cluster(transaction)).shard_count
        numbering, state_format = await Numbering.begin(transaction), await find_format(transaction)
        tables = placed_tables()
        numbered = [table for table in tables if "task_id" in table.c]
        total = sum([await transaction.count(table) for table in (*numbered, *tables)])
        meter = Meter(progress, "Resharding", total)
        for table in numbered:
            await _renumber(transaction, table, numbering, state_format, meter)
        for table in tables:
            try:
                await _move(transaction, table, shard_count, meter)
            except KeyTaken:
                raise InvalidRequest(
                    f"two shards have rows of {table.name} with the same key, which would meet in "
                    f"one, so nothing was changed; a multiple of {before} shards keeps them apart"
                ) from None
        await numbering.finish(shard_count)
        await transaction.query("UPDATE tt_cluster SET shard_count = $1", shard_count)
    return before


async def _renumber(
    transaction: Transaction,
    table: Table,
    numbering: Numbering,
    state_format: StateFormat,
    meter: Meter,
) -> None:
    """Give the table's rows new task IDs. Each workflow's tasks keep their order."""
    key = key_of(table)
    update = f"UPDATE {table.name} SET task_id = $1 WHERE {equalities(key, 1)}"
    # The plus keeps a planner from taking this for a bound of the index.
    unchanged = "task_id + 0 < $1"
    columns = ["namespace_id", "kind", *key, "run_id"]
    async for page in transaction.scan(table, columns, unchanged, numbering.first_id):
        changes = [
            (numbering.take(), *row)
            for namespace_id, kind, *row in page
            if table is not schema.timers
            or not isinstance(namespace_id, bytes)
            or state_format.applies_to(uuid_text(namespace_id), kind)
        ]
        await transaction.execute_many(update, [change[:-1] for change in changes])
        if table is schema.timers:
            await _renumber_states(transaction, changes, state_format)
        meter.advance(len(page))


async def _renumber_states(
    transaction: Transaction, changes: Sequence[Row], state_format: StateFormat
) -> None:
    """Put the new task IDs of these timers in the states of their runs."""
    shards: dict[int, dict[bytes, dict[TimerKey, int]]] = defaultdict(lambda: defaultdict(dict))
    for new_id, shard_id, fire_at_ns, task_id, run_id in changes:
        shards[shard_id][run_id][TimerKey(fire_at_ns, task_id)] = new_id
    for shard_id, new_ids in shards.items():
        read, states = _READ_STATES.format(parameters(len(new_ids), 1)), []
        for run_id, data, stored_checksum in await transaction.query(read, shard_id, *new_ids):
            # A damaged state is left as it is: a new checksum would hide the damage.
            with contextlib.suppress(CorruptData):
                state = state_format.renumber(
                    verified(data, stored_checksum, "a state"), new_ids[run_id]
                )
                if state is not None:
                    states.append((shard_id, run_id, state, checksum(state)))
        await transaction.execute_many(_WRITE_STATE, states)


async def _move(transaction: Transaction, table: Table, shard_count: int, meter: Meter) -> None:
    key = key_of(table)
    # A row that has moved to a later shard is met again, and is then at home.
    async for page in transaction.scan(table, [*_WORKFLOW, *key]):
        homes = (_home_shard(row[0], row[1], shard_count) for row in page)
        moves = [(home, *row[2:]) for home, row in zip(homes, page, strict=True) if home != row[2]]
        for moved in (table, *(following_tables() if table is schema.runs else ())):
            update = f"UPDATE {moved.name} SET shard_id = $1 WHERE {equalities(key, 1)}"
            await transaction.execute_many(update, moves)
        meter.advance(len(page))


def _home_shard(namespace_id: bytes, workflow_id: bytes, shard_count: int) -> int:
    """Return the shard in which a row belongs, even a damaged one."""
    if not (isinstance(namespace_id, bytes) and isinstance(workflow_id, bytes)):
        return 1
    return shard_of(uuid_text(namespace_id), workflow_id.decode(errors="replace"), shard_count)
