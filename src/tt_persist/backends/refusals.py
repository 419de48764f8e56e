"""Decides whether a well-formed commit is refused, given what is stored.

The memory and SQLite backends lock, read, call `decide`, and write. Postgres does all four in one
statement, so `postgres/commit.sql` holds the only other copy of these rules.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tt_persist.errors import AlreadyRunning, StoreError, VersionConflict
from tt_persist.execution import Commit, CurrentRun, WorkflowKey


class Reason(enum.IntEnum):
    """Why a commit is refused. Where several reasons apply, the lowest is given."""

    LEASE = 0  # This is the fence: the shard has another range ID.
    RUNNING = 1  # The pointer would move away from an open run.
    POINTER = 2  # The current run is not the expected one.
    RUN = 3  # A run's version, or the end of its history, is not the expected one.
    REQUEST = 4  # The request that the commit consumes is not waiting in the outbox.


class Refusal(NamedTuple):
    """A reason, and for `RUNNING` and `RUN` the run that it concerns: of two, the lower ID."""

    reason: Reason
    run_id: str = ""


@dataclass(slots=True)
class RunHead:
    """What `decide` needs of a stored run. `key` may be None if it is not the commit's key."""

    key: WorkflowKey | None
    version: int
    next_event_id: int


def decide(
    commit: Commit,
    range_id: int | None,
    current: CurrentRun | None,
    runs: Mapping[str, RunHead],
    request_waits: bool,
) -> Refusal | None:
    """Return why the commit is refused, or None if it may be written.

    The other arguments are what is stored: the shard's range ID, the workflow ID's current run (if
    the commit moves the pointer), the shard's runs (at least those that the commit changes), and
    whether the request that the commit consumes waits in the outbox.

    A task, a timer or a batch of records whose key is taken is refused after this, as `KeyTaken`:
    by its table's primary key, which needs no read, or by the memory backend's check of that key.
    """
    if commit.lease.range_id != range_id:
        return Refusal(Reason.LEASE)

    pointer, delete = commit.pointer, commit.delete
    if pointer is not None:
        if current is not None and current.run_id != pointer.run_id:
            is_open_after = {write.run_id: write.is_open for write in commit.runs}
            if delete is not None:
                is_open_after[delete.run_id] = False
            if is_open_after.get(current.run_id, current.is_open):
                return Refusal(Reason.RUNNING, current.run_id)
        if pointer.expected_run_id != (None if current is None else current.run_id):
            return Refusal(Reason.POINTER)

    conflicts = []
    for write in commit.runs:
        run = runs.get(write.run_id)
        stored = (commit.key, 0, 1) if run is None else (run.key, run.version, run.next_event_id)
        first_event_id = write.events[0].first_event_id if write.events else write.next_event_id
        if stored != (commit.key, write.version - 1, first_event_id):
            conflicts.append(write.run_id)
    if delete is not None:
        run = runs.get(delete.run_id)
        if run is None or (run.key, run.version) != (commit.key, delete.version):
            conflicts.append(delete.run_id)
    if conflicts:
        return Refusal(Reason.RUN, min(conflicts))

    if commit.consumes is not None and not request_waits:
        return Refusal(Reason.REQUEST)
    return None


def error_for(commit: Commit, refusal: Refusal) -> StoreError:
    """Return the error for any refusal but `LEASE`, whose error needs the new owner's name."""
    workflow_id, run_id = commit.key.workflow_id, refusal.run_id
    if refusal.reason is Reason.RUNNING:
        return AlreadyRunning(workflow_id, run_id)
    is_created = any(run.run_id == run_id and run.version == 1 for run in commit.runs)
    if refusal.reason is Reason.RUN and is_created:
        return VersionConflict(f"run {run_id} cannot be created, because its ID is in use")
    messages = {
        Reason.POINTER: f"the current run of {workflow_id!r} is not the one expected",
        Reason.RUN: f"run {run_id} is not at the version or event that the commit follows",
        Reason.REQUEST: "the request that the commit consumes does not wait in the outbox",
    }
    return VersionConflict(messages[refusal.reason])
