"""Records for the contract suite, and a way to see all that a shard holds."""

import asyncio
import functools
import uuid
import zlib
from collections.abc import Awaitable
from typing import Any

from tt_persist.errors import StoreError
from tt_persist.execution import (
    TASK_ID_RANGE_BITS,
    Commit,
    EventBatch,
    ExecutionStore,
    PointerMove,
    Queue,
    QueueTask,
    RunWrite,
    ShardLease,
    TimerTask,
    WorkflowKey,
)
from tt_persist.stores import Stores
from tt_persist.tasks import TaskQueueLease

EVERYTHING = 1 << 62

# These are in the order of their UTF-8 bytes, which is neither UTF-16's nor any locale's.
AWKWARD_IDS = (
    "",
    "\0",
    "'; DROP TABLE tt_runs; -- $1 ?",
    "A",
    "a",
    "a\0",
    "a\0b",
    "a ",
    "e\u0301",
    "\u00e9",
    "\uffff",
    "".join(chr(0x1F300 + n * 37 % 700) for n in range(250)),
)


def uuid_of(number: int) -> str:
    return str(uuid.UUID(int=number))


NAMESPACE_ID = uuid_of(0xABCDEF)
_SUFFIX_BITS = 32


def key_in(shard_id: int, name: object, namespace_id: str = NAMESPACE_ID) -> WorkflowKey:
    """Return a key that starts with `name` and belongs in this shard, whatever the shard count.

    Its suffix of binary digits brings the CRC that `shard_of` takes to exactly `shard_id - 1`.
    """
    excess = zlib.crc32(f"{namespace_id}_{name} {0:032b}".encode()) ^ (shard_id - 1)
    suffix = 0
    for effect, digits in _crc_basis():
        if excess ^ effect < excess:
            excess, suffix = excess ^ effect, suffix ^ digits
    return WorkflowKey(namespace_id, f"{name} {suffix:032b}")


@functools.cache
def _crc_basis() -> list[tuple[int, int]]:
    """Return changes to a CRC, each with the digits that make it, by elimination over GF(2)."""
    basis: list[tuple[int, int]] = []
    for digits in (1 << place for place in range(_SUFFIX_BITS)):
        effect = zlib.crc32(f"{digits:032b}".encode()) ^ zlib.crc32(b"0" * _SUFFIX_BITS)
        for other_effect, other_digits in basis:
            if effect ^ other_effect < effect:
                effect, digits = effect ^ other_effect, digits ^ other_digits
        basis.append((effect, digits))
    return basis


KEY = key_in(1, "order")
RUN_A, RUN_B, RUN_C = uuid_of(0xA), uuid_of(0xB), uuid_of(0xC)


async def first_shard(stores: Stores) -> tuple[ExecutionStore, ShardLease]:
    return stores.executions, await stores.executions.take_shard(1, "a")


def task_id(lease: ShardLease | TaskQueueLease, offset: int) -> int:
    return (lease.range_id << TASK_ID_RANGE_BITS) + offset


def run_write(run_id: str, version: int, *, is_open: bool = True) -> RunWrite:
    """Return this version of a run, in which each version adds two events."""
    batch = EventBatch(2 * version - 1, 2 * version + 1, b"events %d" % version)
    return RunWrite(run_id, version, is_open, batch.next_event_id, b"state %d" % version, [batch])


def start(
    lease: ShardLease, run_id: str = RUN_A, key: WorkflowKey = KEY, *, after: str | None = None
) -> Commit:
    return Commit(lease, key, [run_write(run_id, 1)], PointerMove(run_id, after))


def step(lease: ShardLease, version: int, *, is_open: bool = True) -> Commit:
    return Commit(lease, KEY, [run_write(RUN_A, version, is_open=is_open)])


def with_everything(commit: Commit, offset: int) -> Commit:
    """Add an entry, a timer and a task in each queue, which a refused commit must not leave."""
    number = task_id(commit.lease, offset)
    return commit._replace(
        runs=[run._replace(entries=[(b"entry", b"%d" % offset)]) for run in commit.runs],
        tasks=[QueueTask(queue, number, commit.key, RUN_A, b"task") for queue in Queue],
        timers=[TimerTask(offset, number, commit.key, RUN_A)],
    )


async def shard_contents(store: ExecutionStore, shard_id: int = 1) -> dict[Any, Any]:
    contents: dict[Any, Any] = {"timers": await store.read_timers(shard_id, None, EVERYTHING)}
    for queue in Queue:
        contents[queue] = await store.read_tasks(shard_id, queue, 0, EVERYTHING)
    for key, run_id in await store.list_runs(shard_id, None, EVERYTHING):
        contents[key] = await store.current_run(shard_id, key)
        contents[run_id] = (
            await store.load_run(shard_id, key, run_id),
            await store.read_history(shard_id, run_id, 1, EVERYTHING),
        )
    return contents


async def outcome_of(write: Awaitable[Any]) -> Any:
    """Return the write's result, or its error."""
    try:
        return await write
    except StoreError as error:
        return error


async def together(*writes: Awaitable[Any]) -> list[Any]:
    return await asyncio.gather(*map(outcome_of, writes))
