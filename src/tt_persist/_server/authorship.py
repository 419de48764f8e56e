"""Tells what a server has stored from what someone else's engine has.

An engine that uses `tt_persist.ownership` marks its database. One on the bare stores leaves no
mark, and may use any kind of run, so it is known by its bytes.
"""

import asyncio
import enum
import uuid

from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist._kinds.registry import KINDS
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowState
from tt_persist._roles.housekeeping import paging
from tt_persist._roles.housekeeping.foreign import holds_foreign_tasks
from tt_persist._server.errors import StartupError
from tt_persist._server.provision import DEFAULT_NAMESPACE
from tt_persist.errors import CorruptData, InvalidRequest
from tt_persist.execution import ExecutionStore, Kind, Queue, StoredRun, WorkflowKey
from tt_persist.namespaces import Namespace, NamespaceRegistry
from tt_persist.stores import Stores
from tt_persist.visibility import Query

_SHARDS_AT_ONCE = 16
_RUNS_PER_SHARD = 4
_SAMPLE_QUEUES = 16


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


def may_be_a_servers(namespace: Namespace) -> bool:
    """Say whether a server can have made the namespace. It gives them time-ordered IDs."""
    return namespace.name == DEFAULT_NAMESPACE or uuid.UUID(namespace.id).version == 7


async def refuse_unmarked_engine(stores: Stores) -> None:
    """Raise `StartupError` if the database holds an engine's data, and no run of a server's.

    History would take that engine's shards and drop its tasks, and housekeeping would remove its
    task queues and visibility records as orphans.
    """
    leases = (await stores.hosts.heartbeat((), 0)).leases
    shard_ids = [lease.shard_id for lease in leases if lease.range_id]
    authors: set[Author] = set()
    for start in range(0, len(shard_ids), _SHARDS_AT_ONCE):
        some = shard_ids[start : start + _SHARDS_AT_ONCE]
        authors.update(*await asyncio.gather(*(_authors_in(stores.executions, n) for n in some)))
        if Author.SERVER in authors:
            return
    if found := "runs" if Author.OTHER in authors else await _foreign_rows(stores, shard_ids):
        raise StartupError(
            f"this database holds {found} of another engine, which a server would destroy; "
            "give the server a database or a schema of its own"
        )


async def _authors_in(store: ExecutionStore, shard_id: int) -> set[Author]:
    authors = set()
    for key, run_id in await store.list_runs(shard_id, None, _RUNS_PER_SHARD):
        authors.add(await read_author(store, shard_id, key, run_id))
        if Author.SERVER in authors:
            break
    return authors


async def _foreign_rows(stores: Stores, shard_ids: list[int]) -> str | None:
    """Name what another engine has stored in a database whose runs, if any, tell nothing."""
    queues = await stores.tasks.list_queues(None, _SAMPLE_QUEUES)
    for key in queues:
        if await holds_foreign_tasks(stores.tasks, key):
            return "backlogs"
    # A server makes a namespace before it stores anything else, even if it is starting just now.
    namespaces = []
    async for namespace in paging.all_namespaces(NamespaceRegistry(stores.namespaces)):
        if may_be_a_servers(namespace):
            return None
        namespaces.append(namespace)
    if queues:
        return "task queues"
    executions = stores.executions
    tasks_read = [executions.read_tasks(n, queue, 0, 1) for n in shard_ids for queue in Queue]
    timers_read = [executions.read_timers(n, None, 1) for n in shard_ids]
    if any(await asyncio.gather(*tasks_read, *timers_read)):
        return "tasks or timers"
    for query in (Query(namespace.id, kind=kind) for namespace in namespaces for kind in KINDS):
        if await stores.visibility.select(query, 1):
            return "visibility records"
    return None
