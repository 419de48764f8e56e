"""Tells what a server has stored from what someone else's engine has.

An engine that uses `tt_persist.ownership` marks its database. One on the bare stores leaves no
mark, and may use any kind of run, so it is known by its bytes.
"""

import asyncio
import contextlib
import enum

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist._kinds.registry import KINDS
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowState
from tt_persist._roles.housekeeping import paging
from tt_persist._server.errors import StartupError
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
from tt_persist.namespaces import NamespaceRegistry
from tt_persist.ownership._engines import find_servers_namespace
from tt_persist.stores import Stores
from tt_persist.visibility import Query

_SHARDS_AT_ONCE = 16
_RUNS_PER_SHARD = 4


class Author(enum.Enum):
    """Who has written a run, as far as its state shows."""

    SERVER = enum.auto()
    OTHER = enum.auto()
    UNKNOWN = enum.auto()


def author_of(run: StoredRun) -> Author:
    """Judge a state that has passed its checksum, and so is as its author wrote it."""
    # A workflow whose kind is damaged is still the server's.
    state_type = KINDS.get(run.key.kind, KINDS[Kind.WORKFLOW]).run_type.state_type
    try:
        envelope = StoredState.FromString(run.state)
        state = state_type.FromString(envelope.body)
    except DecodeError:
        return Author.OTHER
    if len(UnknownFieldSet(envelope)):
        return Author.OTHER
    if isinstance(state, WorkflowState):
        return Author.SERVER if state.status and state.workflow_type else Author.OTHER
    return Author.SERVER if envelope.body or envelope.entries else Author.UNKNOWN


async def read_author(
    store: ExecutionStore, shard_id: int, key: WorkflowKey, run_id: str
) -> Author:
    try:
        run = await store.load_run(shard_id, key, run_id)
    except (CorruptData, InvalidRequest):
        return Author.UNKNOWN
    return Author.UNKNOWN if run is None else author_of(run)


def noun_of(kind: int) -> str:
    """Return what to call a run of this kind, which need not be one of the server's."""
    return KINDS[kind].run_type.noun if kind in KINDS else f"kind {kind}"


async def refuse_unmarked_engine(stores: Stores) -> None:
    """Raise `StartupError` if the database has no run of a server's, and rows that one would drop.

    Those are another engine's tasks, timers and visibility records. Its runs and backlogs come to
    no harm, so a program that keeps only those can share a database with a server.
    """
    leases = (await stores.hosts.heartbeat((), 0)).leases
    shard_ids = [lease.shard_id for lease in leases if lease.range_id]
    is_new_to_servers = await find_servers_namespace(stores.namespaces) is None
    executions, found = stores.executions, None
    for start in range(0, len(shard_ids), _SHARDS_AT_ONCE):
        some = shard_ids[start : start + _SHARDS_AT_ONCE]
        for authors, has_tasks in await asyncio.gather(*(_sample(executions, n) for n in some)):
            if Author.SERVER in authors:
                return
            if has_tasks and (Author.OTHER in authors or is_new_to_servers):
                found = "tasks or timers"
    if not found and is_new_to_servers and await _has_visibility_records(stores):
        found = "visibility records"
    if found:
        raise StartupError(
            f"this database holds {found} of another engine, which a server would destroy; "
            "give the server a database or a schema of its own"
        )


async def _sample(store: ExecutionStore, shard_id: int) -> tuple[set[Author], bool]:
    """Return the authors of a few of a shard's runs, and whether a task or timer was seen."""
    authors = set()
    for key, run_id in await store.list_runs(shard_id, None, _RUNS_PER_SHARD):
        authors.add(await read_author(store, shard_id, key, run_id))
        if Author.SERVER in authors:
            return authors, False  # Nothing more is needed, and this is the usual start.
    tasks: list[QueueTask | TimerTask] = []
    with contextlib.suppress(CorruptData):  # It is for `db check` to report.
        tasks += await store.read_timers(shard_id, None, 1)
        for queue in Queue:
            tasks += await store.read_tasks(shard_id, queue, 0, 1)
    for task in tasks:
        authors.add(await read_author(store, shard_id, task.key, task.run_id))
    return authors, bool(tasks)


async def _has_visibility_records(stores: Stores) -> bool:
    async for namespace in paging.all_namespaces(NamespaceRegistry(stores.namespaces)):
        for kind in KINDS:
            if await stores.visibility.select(Query(namespace.id, kind=kind), 1):
                return True
    return False
