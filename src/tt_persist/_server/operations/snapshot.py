"""The stores' contents as JSON values, for inspection."""

import base64
import contextlib
import dataclasses
import itertools
from collections.abc import AsyncIterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from temporalio.api.history.v1 import History

from tt_persist._api.outbox_pb2 import OutboxRequest
from tt_persist._cluster.endpoints import REGISTRY
from tt_persist._cluster.lanes import priority_of
from tt_persist._cluster.matching_pb2 import QueuedTask
from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist._kinds.registry import KINDS
from tt_persist._roles.housekeeping import paging
from tt_persist._server.authorship import Author, author_of, noun_of
from tt_persist.backends.maintenance.opening import parse_sql_url, reading, stores_in
from tt_persist.errors import CorruptData, InvalidRequest
from tt_persist.execution import Queue, StoredRun, TimerKey, WorkflowKey, shard_of
from tt_persist.namespaces import Namespace, NamespaceRegistry
from tt_persist.ownership._engines import engine_of
from tt_persist.ownership._task_queues.backlog import MAX_PRIORITY
from tt_persist.stores import Stores
from tt_persist.visibility import VisibilityRecord

Item = dict[str, Any]

_SECTIONS = "namespaces shards clock runs stream_records queue_tasks timers backlog outbox"
_LARGE_ROWS = 16
"""The page size for rows that can each hold a payload."""


async def snapshot(
    source: str | Stores, *, namespace: str | None = None, workflow_id: str | None = None
) -> dict[str, list[dict[str, Any]]]:
    """Return what a database holds, as `tt-persist db snapshot` prints it. Raises `StoreError`.

    A database URL is read as of one moment, and may be in use. Open stores, which may be those of
    `memory://`, are read as they change. Later releases may change what is inside a section.
    """
    async with snapshot_sections(source, namespace, workflow_id) as sections:
        return {name: [item async for item in items] for name, items in sections.items()}


@contextlib.asynccontextmanager
async def snapshot_sections(
    source: str | Stores, namespace: str | None, workflow_id: str | None
) -> AsyncIterator[dict[str, AsyncIterator[Item]]]:
    """Open a snapshot as an iterator for each section, so that one item is in memory at a time."""
    async with contextlib.AsyncExitStack() as stack:
        if isinstance(source, str):
            transaction = await stack.enter_async_context(reading(parse_sql_url(source)))
            source = await stores_in(transaction)
        every = paging.all_namespaces(NamespaceRegistry(source.namespaces))
        chosen = {each.id: each async for each in every if namespace in (None, each.name)}
        if namespace is not None and not chosen:
            raise InvalidRequest(f"there is no namespace {namespace!r}")
        is_engines = await engine_of(source.namespaces) is not None
        view = _View(source, chosen, namespace, workflow_id, is_engines)
        yield {name: getattr(view, name)() for name in _SECTIONS.split()}


@dataclasses.dataclass
class _View:
    """The rows that pass the filters by namespace and workflow ID, with a method per section."""

    stores: Stores
    chosen: dict[str, Namespace]
    """The namespaces that are shown, by ID."""
    namespace: str | None
    workflow_id: str | None
    is_engines: bool
    """Whether an engine has joined the database, so that no bytes are in a server's formats."""

    def __post_init__(self) -> None:
        self._executions, count = self.stores.executions, self.stores.executions.shard_count
        self._shard_ids = list(range(1, count + 1))
        if self.workflow_id is not None:
            owners = list(self.chosen)
            if self.namespace is None and self.workflow_id == REGISTRY.name:
                owners.append(REGISTRY.namespace_id)
            self._shard_ids = sorted({shard_of(n, self.workflow_id, count) for n in owners})

    async def namespaces(self) -> AsyncIterator[Item]:
        for namespace in self.chosen.values():
            types = {name: type_.name for name, type_ in namespace.search_attributes.items()}
            item = {f.name: getattr(namespace, f.name) for f in dataclasses.fields(namespace)}
            item |= {"state": namespace.state.name, "data": dict(namespace.data)}
            yield item | {"search_attributes": types}

    async def shards(self) -> AsyncIterator[Item]:
        for lease in (await self.stores.hosts.heartbeat((), 0)).leases:
            if lease.shard_id in self._shard_ids:
                yield lease._asdict()

    async def clock(self) -> AsyncIterator[Item]:
        if self.stores.clock is not None:
            yield (await self.stores.clock.read()).record._asdict()

    async def runs(self) -> AsyncIterator[Item]:
        """Describe as much of each run as can be read, and add `damage` if that is not all."""
        store = self._executions
        async for shard_id, key, run_id in self._shown_runs():
            item = self._owner(shard_id, key, run_id)
            current = await store.current_run(shard_id, key)
            item["is_current"] = current is not None and current.run_id == run_id
            try:
                if stored := await store.load_run(shard_id, key, run_id):
                    is_foreign = self.is_engines or _is_foreign(stored)
                    item |= _opaque_state(stored) if is_foreign else _state(stored)
                    record = await self.stores.visibility.get(key.namespace_id, run_id)
                    item["listing"] = _visibility(record) if record else None
                    batches = await store.read_history(shard_id, run_id, 1, stored.next_event_id)
                    item["history"] = [
                        _decoded(None if is_foreign else History, each.data) for each in batches
                    ]
            except (CorruptData, DecodeError, ValueError) as error:
                item["damage"] = str(error)
            yield item

    async def stream_records(self) -> AsyncIterator[Item]:
        async for shard_id, key, run_id in self._shown_runs():
            owner = self._owner(shard_id, key, run_id)
            try:
                stored = await self._executions.load_run(shard_id, key, run_id)
                if stored is None or self.is_engines or _is_foreign(stored):
                    continue
                kind = KINDS[key.kind]
                run = kind.run_type(key, run_id, stored)
                for log in kind.record_logs(run, self._executions, shard_id):
                    async for labels, data in log.batches:
                        yield owner | labels | _decoded(log.batch_type, data)
            except (CorruptData, DecodeError) as error:
                yield owner | {"damage": str(error)}

    async def queue_tasks(self) -> AsyncIterator[Item]:
        for shard_id, queue in itertools.product(self._shard_ids, Queue):
            after = 0
            while page := await self._executions.read_tasks(shard_id, queue, after, _LARGE_ROWS):
                after = page[-1].task_id
                for _, task_id, key, run_id, data in page:
                    if self._shows(*key[:2]):
                        kind = None if self.is_engines else KINDS.get(key.kind)
                        intent = _decoded(kind.intent_type if kind else None, data)
                        task = {"queue": queue.name, "task_id": task_id, "intent": intent}
                        yield self._owner(shard_id, key, run_id) | task

    async def timers(self) -> AsyncIterator[Item]:
        for shard_id in self._shard_ids:
            after = None
            while page := await self._executions.read_timers(shard_id, after, paging.PAGE_ROWS):
                for fire_at_ns, task_id, key, run_id in page:
                    after = TimerKey(fire_at_ns, task_id)
                    if self._shows(*key[:2]):
                        yield self._owner(shard_id, key, run_id) | after._asdict()

    async def backlog(self) -> AsyncIterator[Item]:
        async for queue in paging.all_queues(self.stores.tasks):
            where = {"namespace": self._name_of(queue.namespace_id), "task_queue": queue.name}
            where["task_type"] = queue.task_type.name
            lanes = range(MAX_PRIORITY + 1) if self.is_engines else None
            async for lane, task_id, data in paging.backlog_of(self.stores.tasks, queue, lanes):
                task = _decoded(None if self.is_engines else QueuedTask, data)
                if self._shows(queue.namespace_id, task.get("workflow_id")):
                    priority = lane if self.is_engines else priority_of(lane)
                    yield where | {"priority": priority, "task_id": task_id, "task": task}

    async def outbox(self) -> AsyncIterator[Item]:
        outbox = self.stores.outbox
        for failed in (False, True):
            after = 0
            while outbox and (page := await outbox.list_after(after, _LARGE_ROWS, failed=failed)):
                after = page[-1].id
                for row in page:
                    request = _decoded(OutboxRequest, row.request)
                    call: Item = next((v for v in request.values() if isinstance(v, dict)), {})
                    target = call.get("workflow_execution", call).get("workflow_id")
                    in_namespace = self.namespace in (None, call.get("namespace"))
                    if in_namespace and self.workflow_id in (None, target):
                        yield {"id": row.id, "failure": row.failure, "request": request}

    async def _shown_runs(self) -> AsyncIterator[tuple[int, WorkflowKey, str]]:
        for shard_id in self._shard_ids:
            async for page in paging.run_pages(self._executions, shard_id):
                for key, run_id in page:
                    if self._shows(*key[:2]):
                        yield shard_id, key, run_id

    def _shows(self, namespace_id: str, workflow_id: str | None) -> bool:
        in_namespace = self.namespace is None or namespace_id in self.chosen
        return in_namespace and self.workflow_id in (None, workflow_id)

    def _name_of(self, namespace_id: str) -> str:
        namespace = self.chosen.get(namespace_id)
        return namespace.name if namespace else namespace_id

    def _owner(self, shard_id: int, key: WorkflowKey, run_id: str) -> Item:
        return {
            "shard_id": shard_id,
            "namespace": self._name_of(key.namespace_id),
            "kind": noun_of(key.kind).upper(),
            "workflow_id": key.workflow_id,
            "run_id": run_id,
        }


def _visibility(record: VisibilityRecord) -> Item:
    repeated = ("namespace_id", "run_id", "workflow_id", "kind", "details")
    item = {name: value for name, value in record._asdict().items() if name not in repeated}
    values = {name: list(v) if isinstance(v, tuple) else v for name, _, v in record.attributes}
    return item | {"attributes": values}


def _is_foreign(stored: StoredRun) -> bool:
    return stored.key.kind not in KINDS or author_of(stored) is Author.OTHER


def _opaque_state(stored: StoredRun) -> Item:
    entries = {
        name.decode(errors="backslashreplace"): _decoded(None, data)
        for name, data in stored.entries.items()
    }
    state = _decoded(None, stored.state)
    return {
        "version": stored.version,
        "is_open": stored.is_open,
        "state": state,
        "entries": entries,
    }


def _state(stored: StoredRun) -> Item:
    kind, envelope = KINDS[stored.key.kind], StoredState.FromString(stored.state)
    rows = {name.decode(): data for name, data in stored.entries.items()}
    declared = {each.letter: (each.name, each.entry_type) for each in kind.collections}
    secret = {each.letter for each in kind.collections if each.is_secret}
    entries: dict[str, Item] = {}
    for name, data in sorted({**envelope.entries, **rows}.items()):
        if name[0] not in secret:
            collection, entry_type = declared.get(name[0], (name[0], None))
            entries.setdefault(collection, {})[name[1:]] = _decoded(entry_type, data)
    return {
        "version": stored.version,
        "is_open": stored.is_open,
        "wake_at_ns": envelope.wake_at_ns or None,
        "state": _decoded(kind.run_type.state_type, envelope.body),
        "entries": entries,
    }


def _decoded(message_type: type[Message] | None, data: bytes) -> Item:
    # A client can store an `Any` of an unknown type, or a time that JSON has no form for.
    with contextlib.suppress(DecodeError, json_format.Error, TypeError, ValueError):
        if message_type is not None:
            message = message_type.FromString(data)
            return json_format.MessageToDict(message, preserving_proto_field_name=True)
    return {"base64": base64.b64encode(data).decode()}
