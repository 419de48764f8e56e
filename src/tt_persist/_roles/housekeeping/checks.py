"""Checks of the execution store's invariants, which only read and may run beside a live server.

One check takes several reads, so a finding counts only if its run did not change meanwhile.
"""

import enum
from collections.abc import AsyncIterator
from typing import NamedTuple

from tt_persist._roles.housekeeping.paging import Pace, pointer_pages, run_pages
from tt_persist.errors import CorruptData
from tt_persist.execution import ExecutionStore, StoredRun, WorkflowKey, shard_of

_EVENTS_PER_READ = 256
_BYTES_PER_READ = 4 << 20
_NO_LAST_EVENT = 1 << 62
_TRIES_ON_A_BUSY_RUN = 3


class Problem(enum.StrEnum):
    """The kinds of damage, under the names that logs, metrics and `db check` give them."""

    CORRUPT_STATE = "corrupt_state"
    BROKEN_HISTORY = "broken_history"
    OPEN_RUN_NOT_CURRENT = "open_run_not_current"
    POINTER_TO_NOTHING = "pointer_to_nothing"
    WRONG_SHARD = "wrong_shard"
    # These need the whole database as of one moment, so only `db check` looks for them.
    WRONG_OPEN_FLAG = "wrong_open_flag"
    BROKEN_STREAM = "broken_stream"
    MISSING_TIMER = "missing_timer"
    MISSING_TASK = "missing_task"
    MISSING_LISTING = "missing_listing"
    STALE_LISTING = "stale_listing"
    LISTING_WITHOUT_RUN = "listing_without_run"
    ROWS_WITHOUT_RUN = "rows_without_run"
    RECORDS_WITHOUT_STREAM = "records_without_stream"
    UNKNOWN_NAMESPACE = "unknown_namespace"
    CORRUPT_ROW = "corrupt_row"
    BROKEN_LEASE = "broken_lease"
    DAMAGED_FILE = "damaged_file"


class Finding(NamedTuple):
    """One broken invariant, and the run that breaks it."""

    problem: Problem
    shard_id: int
    key: WorkflowKey
    run_id: str
    detail: str


async def check_shard(store: ExecutionStore, shard_id: int, pace: Pace) -> AsyncIterator[Finding]:
    """Check every run of a shard, and then every pointer to a current run."""
    async for page in run_pages(store, shard_id):
        for key, run_id in page:
            for finding in await _check_run(store, shard_id, key, run_id, pace):
                yield finding
            await pace.after()
    before = None
    async for page in pointer_pages(store, shard_id):
        for key, run_id in page:
            # A run is deleted in the same commit as its pointer, and its ID is never used again.
            # So a pointer that is still there after its run was missed is damage, and not a race.
            if not await run_exists(store, shard_id, key, run_id):
                pointers = await store.list_pointers(shard_id, before, len(page))
                if (key, run_id) in pointers:
                    detail = "the current run of this workflow ID is not stored"
                    yield Finding(Problem.POINTER_TO_NOTHING, shard_id, key, run_id, detail)
            before = key
            await pace.after()


async def _check_run(
    store: ExecutionStore, shard_id: int, key: WorkflowKey, run_id: str, pace: Pace
) -> list[Finding]:
    """Return a run's findings: none if it is sound or gone, or changes too often to be judged."""
    try:
        run = await store.load_run(shard_id, key, run_id)
        for _ in range(_TRIES_ON_A_BUSY_RUN):
            if run is None or not (faults := await run_faults(store, shard_id, run, pace)):
                break
            judged, run = run, await store.load_run(shard_id, key, run_id)
            if run is not None and run.version == judged.version:
                return [Finding(problem, shard_id, key, run_id, why) for problem, why in faults]
    except CorruptData as error:
        return [Finding(Problem.CORRUPT_STATE, shard_id, key, run_id, str(error))]
    return []


async def run_exists(store: ExecutionStore, shard_id: int, key: WorkflowKey, run_id: str) -> bool:
    try:
        return await store.load_run(shard_id, key, run_id) is not None
    except CorruptData:
        return True


async def run_faults(
    store: ExecutionStore, shard_id: int, run: StoredRun, pace: Pace
) -> list[tuple[Problem, str]]:
    """Return what is wrong with a run. The answer holds only if it did not change meanwhile."""
    faults = []
    home = shard_of(run.key.namespace_id, run.key.workflow_id, store.shard_count)
    if home != shard_id:
        faults.append((Problem.WRONG_SHARD, f"the workflow ID belongs in shard {home}"))
    try:
        if why := await _history_fault(store, shard_id, run, pace):
            faults.append((Problem.BROKEN_HISTORY, why))
    except CorruptData as error:
        faults.append((Problem.BROKEN_HISTORY, str(error)))
    if run.is_open:
        current = await store.current_run(shard_id, run.key)
        if current is None or current.run_id != run.run_id:
            why = f"the current run is {current.run_id}" if current else "no run is current"
            faults.append((Problem.OPEN_RUN_NOT_CURRENT, why))
    return faults


async def _history_fault(
    store: ExecutionStore, shard_id: int, run: StoredRun, pace: Pace
) -> str | None:
    expected = 1
    while True:
        # The last read has no end, so that it finds events that should not be there.
        is_last = expected + _EVENTS_PER_READ >= run.next_event_id
        end = _NO_LAST_EVENT if is_last else expected + _EVENTS_PER_READ
        batches = await store.read_history(shard_id, run.run_id, expected, end, _BYTES_PER_READ)
        for batch in batches:
            if batch.first_event_id != expected:
                return f"event {expected} is expected where a batch starts at {batch[0]}"
            expected = batch.next_event_id
        if is_last and sum(len(batch.data) for batch in batches) < _BYTES_PER_READ:
            break
        if not batches:
            return f"event {expected} is missing"
        await pace.after()
    if expected != run.next_event_id:
        return f"the last event is {expected - 1}, and should be {run.next_event_id - 1}"
    return None
