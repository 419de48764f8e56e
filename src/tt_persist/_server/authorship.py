"""The tests that tell what a server has stored from what someone else's engine has.

An engine that uses `tt_persist.ownership` marks its database. One on the bare stores leaves no
mark, and may use any kind of run, so it is known by its bytes.
"""

import asyncio
import contextlib
import enum
import uuid
from collections.abc import Awaitable, Callable, Sequence

from google.protobuf.message import DecodeError

from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist._kinds.registry import KINDS
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowState
from tt_persist._roles.housekeeping import paging
from tt_persist._server.errors import StartupError
from tt_persist.backends.maintenance.opening import UNREADABLE
from tt_persist.errors import CorruptData, InvalidRequest
from tt_persist.execution import (
    ExecutionStore,
    Kind,
    Queue,
    QueueTask,
    StoredRun,
    TimerTask,
    WorkflowKey,
)
from tt_persist.hosts import ClockRecord
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.ownership._engines import DEFAULT_NAMESPACE, find_servers_namespace
from tt_persist.stores import Stores
from tt_persist.visibility import Query

_SHARDS_AT_ONCE = 64
_ROWS_PER_READ = 4

_Run = tuple[WorkflowKey, str]


class Author(enum.Enum):
    """Who has written a run, as far as its state shows."""

    SERVER = enum.auto()
    OTHER = enum.auto()
    UNKNOWN = enum.auto()


def author_of(run: StoredRun) -> Author:
    """Judge a state that has passed its checksum, and so is as its author wrote it."""
    try:
        envelope = StoredState.FromString(run.state)
    except DecodeError:
        return Author.OTHER
    if _holds_its_kind(envelope, run.key.kind):
        return Author.SERVER
    if run.key.kind in KINDS:
        # Most kinds may have an empty state, but no workflow does.
        return Author.OTHER if run.state or run.key.kind == Kind.WORKFLOW else Author.UNKNOWN
    return Author.UNKNOWN if envelope.body else Author.OTHER  # A later release may add a kind.


def _holds_its_kind(envelope: StoredState, kind: int) -> bool:
    # A workflow whose kind is damaged is still the server's.
    state_type = KINDS.get(kind, KINDS[Kind.WORKFLOW]).run_type.state_type
    try:
        state = state_type.FromString(envelope.body)
    except DecodeError:
        return False
    if isinstance(state, WorkflowState):
        return bool(state.status and state.workflow_type)
    # Almost any message parses as any other, so it must have a field that this release knows.
    return bool(state.ListFields() or envelope.entries or envelope.wake_task_id)


async def read_author(
    store: ExecutionStore, shard_id: int, key: WorkflowKey, run_id: str
) -> Author:
    try:
        run = await store.load_run(shard_id, key, run_id)
    except (CorruptData, InvalidRequest, *UNREADABLE):
        return Author.UNKNOWN
    return Author.UNKNOWN if run is None else author_of(run)


def noun_of(kind: int) -> str:
    """Return what to call a run of this kind, which need not be one of the server's."""
    return KINDS[kind].run_type.noun if kind in KINDS else f"kind {kind}"


async def has_been_served(stores: Stores) -> bool:
    """Say whether a server has been at work here, even if it has left no run."""
    with contextlib.suppress(*UNREADABLE):
        # Only a server's `default` has a time-ordered ID. Release 0.1.0 recorded no time.
        default = await stores.namespaces.get(DEFAULT_NAMESPACE)
        if default is not None and uuid.UUID(default.id).version == 7:
            return True
    try:
        return stores.clock is not None and (await stores.clock.read()).record != ClockRecord()
    except CorruptData:
        return True


async def refuse_unmarked_engine(stores: Stores) -> None:
    """Raise `StartupError` if the database has no run of a server's, and rows that one would drop.

    Those are another engine's tasks, timers and visibility records. Its runs and backlogs come to
    no harm, so a program that keeps only those can share a database with a server. Damage is no
    sign of another engine: it is for `db check` to report.
    """
    store, leases = stores.executions, (await stores.hosts.heartbeat((), 0)).leases
    shard_ids = [lease.shard_id for lease in leases if lease.range_id]
    authors = await _sample(store, shard_ids, _runs_of_first_tasks)
    if Author.SERVER in authors:
        return
    is_new = await _is_new_to_servers(stores)
    if Author.OTHER in authors or (authors and is_new):
        found = "tasks or timers"
    elif is_new and await _has_visibility_records(stores):
        found = "visibility records"
    else:
        return
    if Author.SERVER not in await _sample(store, shard_ids, _first_runs):
        raise StartupError(
            f"this database holds {found} of another engine, which a server would destroy; "
            "give the server a database or a schema of its own"
        )


async def _is_new_to_servers(stores: Stores) -> bool:
    if await has_been_served(stores):
        return False
    try:
        return await find_servers_namespace(stores.namespaces) is None
    except UNREADABLE:
        return False


async def _sample(
    store: ExecutionStore,
    shard_ids: Sequence[int],
    pick: Callable[[ExecutionStore, int], Awaitable[list[_Run]]],
) -> set[Author]:
    """Return the authors of the runs that are picked from each shard, up to the first server's."""
    authors: set[Author] = set()
    for start in range(0, len(shard_ids), _SHARDS_AT_ONCE):
        some = shard_ids[start : start + _SHARDS_AT_ONCE]
        picked = await asyncio.gather(*(pick(store, shard_id) for shard_id in some))
        for shard_id, runs in zip(some, picked, strict=True):
            for key, run_id in runs:
                authors.add(await read_author(store, shard_id, key, run_id))
                if Author.SERVER in authors:
                    return authors
    return authors


async def _runs_of_first_tasks(store: ExecutionStore, shard_id: int) -> list[_Run]:
    tasks: list[QueueTask | TimerTask] = []
    with contextlib.suppress(CorruptData, *UNREADABLE):
        tasks += await store.read_timers(shard_id, None, _ROWS_PER_READ)
        for queue in Queue:
            tasks += await store.read_tasks(shard_id, queue, 0, _ROWS_PER_READ)
    runs = [(task.key, task.run_id) for task in tasks]
    # An engine's task need not name a run, so the other runs of its key speak for it too.
    if keys := {task.key for task in tasks}:
        runs += [(key, run_id) for key, run_id in await _first_runs(store, shard_id) if key in keys]
    return list(dict.fromkeys(runs))


async def _first_runs(store: ExecutionStore, shard_id: int) -> list[_Run]:
    with contextlib.suppress(CorruptData, *UNREADABLE):
        return await store.list_runs(shard_id, None, _ROWS_PER_READ)
    return []


async def _has_visibility_records(stores: Stores) -> bool:
    async for namespace in paging.all_namespaces(NamespaceRegistry(stores.namespaces)):
        for kind in KINDS:
            if await stores.visibility.select(Query(namespace.id, kind=kind), 1):
                return True
    return False
