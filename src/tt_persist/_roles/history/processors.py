"""The executors of a host's transfer, visibility and timer tasks, for runs of any kind."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any, Protocol

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from prometheus_client import Counter

from tt_persist._api.errors import (
    DataLoss,
    Internal,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    ServiceError,
    is_refused_by_store,
)
from tt_persist._api.limits import MIB
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, RunT, UnknownTask
from tt_persist._kinds.base.spec import KindSpec
from tt_persist._roles.history.session import LockedSession
from tt_persist._runtime.background import uninterrupted
from tt_persist._runtime.clock import SkippingClock
from tt_persist._runtime.deadlines import deadline
from tt_persist.errors import CorruptData, InvalidRequest, StoreError
from tt_persist.execution import Queue, TimerKey, TimerTask, WorkflowKey, shard_of
from tt_persist.hosts import confirm_shard_count
from tt_persist.metrics import REGISTRY
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._retries import RetryPolicy
from tt_persist.ownership._shard_queues.host import Processors
from tt_persist.ownership._shard_queues.immediate_queue import TaskProcessor
from tt_persist.ownership._shard_queues.shard_tasks import Item
from tt_persist.ownership._shard_queues.timer_queue import TimerProcessor
from tt_persist.visibility import VisibilityDelete, VisibilityRecord

_Change = VisibilityRecord | VisibilityDelete

TRANSFER_TIMEOUT_SECONDS = 20.0
_TRUSTED_LEASE_SECONDS = 30.0
"""For how long after a lease is confirmed its cached runs may be listed."""
_LATE_VISIBILITY_SECONDS = 60.0
"""How long a listing may take unchecked. With the time above, it is less than a tombstone lasts."""
_UNDO_WAITS_SECONDS = (0.0, 1.0, 4.0)
_FINAL_VERSION = 1 << 62
_RUN_OF = attrgetter("task.key", "task.run_id")
_DETAILS_BYTES_PER_WRITE = 4 * MIB
"""The size at which visibility records are written. With their memos a batch could be huge."""
_log = logging.getLogger(__name__)
_SET_ASIDE = Counter(
    "tt_persist_corrupt_run_tasks",
    "Tasks that were dropped because their run is corrupt.",
    registry=REGISTRY,
)
_REFUSED = Counter(
    "tt_persist_refused_tasks",
    "Tasks that were dropped because a store can never take what they write.",
    registry=REGISTRY,
)


class _Host(Engine, Protocol):
    """The engine as History knows it, whose sessions can also fire timers."""

    def open(
        self, run_type: type[RunT], target: Target | WorkflowKey, *, allow_stale: bool = False
    ) -> LockedSession[RunT]: ...


class _HistoryRetries(RetryPolicy):
    """What the errors of other roles, and of later releases' tasks, mean to the queues."""

    def is_transient(self, error: Exception) -> bool:
        if isinstance(error, ServiceError):
            return not isinstance(error, Internal)
        return super().is_transient(error)

    def is_bug(self, error: Exception) -> bool:
        return super().is_bug(error) and not isinstance(error, UnknownTask)

    def may_concern_one_run(self, error: Exception) -> bool:
        # One run may be too busy or too large.
        return super().may_concern_one_run(error) or isinstance(error, ResourceExhausted)


class TaskProcessors:
    """The executors of one host's tasks. An exception leaves a task queued for a retry."""

    def __init__(self, engine: _Host, kinds: Mapping[int, KindSpec[Any]]) -> None:
        self._engine, self._kinds, self._deps = engine, kinds, engine.deps

    def for_queues(self) -> Processors:
        # The wait lets a short run's start and close become one write. A clock that skips time
        # waits for the queues, so there it would delay every skip.
        gather_seconds = 0.0 if isinstance(self._deps.clock, SkippingClock) else 0.25
        tasks = {
            # This has room for two dozen workflows that each run as many slow tasks as they may.
            Queue.TRANSFER: TaskProcessor(self.transfer, batch_size=1, concurrency=4096),
            Queue.VISIBILITY: TaskProcessor(
                self.update_visibility, batch_size=200, concurrency=4, gather_seconds=gather_seconds
            ),
        }
        return Processors(tasks, TimerProcessor(self.fire), _HistoryRetries())

    async def transfer(self, items: Sequence[Item]) -> None:
        for item in items:
            task = item.task
            kind = self._kind_of(task.key)
            if kind.intent_type is None or kind.deliver is None:
                raise UnknownTask(f"the intents of a {kind.run_type.noun}")
            try:
                intent = item.parsed or _decode_intent(kind.intent_type, task.data)
            except DecodeError:
                _set_aside(task.key, task.run_id, "a task of the run cannot be decoded")
                continue
            deadline.set(asyncio.get_running_loop().time() + TRANSFER_TIMEOUT_SECONDS)
            try:
                await kind.deliver(self._engine, task.key, task.run_id, intent)
            except CorruptData as error:
                _set_aside(task.key, task.run_id, error)
            except DataLoss:
                _set_aside(task.key, task.run_id, "its task is for a corrupt run")
            except (InvalidRequest, InvalidArgument) as error:
                if not is_refused_by_store(error):
                    raise
                async with self._engine.open(kind.run_type, task.key, allow_stale=True) as session:
                    await _terminate(session, kind, task.run_id, error)
                _drop_refused(task.key, task.run_id, error)

    async def update_visibility(self, items: Sequence[Item]) -> None:
        try:
            await self._record_runs(items)
        except InvalidRequest as error:
            if len(items) > 1:
                raise  # The queue halves the batch until it has found the run at fault.
            _drop_refused(items[0].task.key, items[0].task.run_id, error)

    async def _record_runs(self, items: Sequence[Item]) -> None:
        changes: list[_Change] = []
        to_confirm: dict[Lease, None] = {}
        details_bytes, read_at = 0, asyncio.get_running_loop().time()
        for key, run_id in dict.fromkeys(map(_RUN_OF, items)):
            kind = self._kind_of(key)
            if kind.visibility_record is None:
                raise UnknownTask(f"how to list a {kind.run_type.noun}")
            try:
                async with self._engine.open(kind.run_type, key, allow_stale=True) as session:
                    run, lease = await session.find(run_id), session.shard.lease
                    # A reshard ends the lease, and makes every run that it moves seem deleted.
                    # A host that was frozen may have in its cache a run that is long deleted.
                    if run is None or read_at - lease.confirmed_at > _TRUSTED_LEASE_SECONDS:
                        to_confirm[lease] = None
                    if run is None:
                        changes.append(VisibilityDelete(key.namespace_id, run_id, _FINAL_VERSION))
                    while run is not None:
                        run.awaits_listing = False
                        record = await session.evaluate(run, kind.visibility_record)
                        changes.append(record)
                        details_bytes += len(record.details)
                        # In one write, or a workflow that has continued would seem to have ended.
                        current = None if run.is_open else await session.current()
                        run = current if current is not None and current.is_open else None
            except CorruptData as error:
                _set_aside(key, run_id, error)
            except NotFound:
                pass  # Its namespace has been removed.
            if details_bytes >= _DETAILS_BYTES_PER_WRITE:
                await self._write_visibility(changes, to_confirm, read_at)
                changes, to_confirm, details_bytes = [], {}, 0
        await self._write_visibility(changes, to_confirm, read_at)

    async def _write_visibility(
        self, changes: Sequence[_Change], to_confirm: Collection[Lease], read_at: float
    ) -> None:
        if to_confirm:
            await asyncio.gather(*(lease.confirm() for lease in to_confirm))
        try:
            await self._deps.visibility.write(changes)
        finally:
            # Even if cancelled: a host that was frozen learns just now that it has lost its shard.
            if asyncio.get_running_loop().time() - read_at > _LATE_VISIBILITY_SECONDS:
                await uninterrupted(self._undo_late_write(changes))

    async def _undo_late_write(self, changes: Sequence[_Change]) -> None:
        """Unlist the runs whose deletion is older than its tombstone. No later owner knows to."""
        records = [change for change in changes if isinstance(change, VisibilityRecord)]
        # The connections may not have outlasted the freeze.
        for wait_seconds in _UNDO_WAITS_SECONDS:
            await asyncio.sleep(wait_seconds)
            with contextlib.suppress(StoreError):
                while records:
                    await self._unlist_if_deleted(records[-1])
                    records.pop()
                return

    async def _unlist_if_deleted(self, record: VisibilityRecord) -> None:
        executions = self._deps.executions
        key = WorkflowKey(record.namespace_id, record.workflow_id, record.kind)
        shard_id = shard_of(key.namespace_id, key.workflow_id, executions.shard_count)
        with contextlib.suppress(CorruptData):  # Such a run is still stored.
            if await executions.load_run(shard_id, key, record.run_id) is None:
                await confirm_shard_count(executions, self._deps.hosts)
                delete = VisibilityDelete(key.namespace_id, record.run_id, _FINAL_VERSION)
                await self._deps.visibility.write([delete])

    async def fire(self, timer: TimerTask) -> None:
        kind, timer_key = self._kind_of(timer.key), TimerKey(timer.fire_at_ns, timer.task_id)
        async with self._engine.open(kind.run_type, timer.key, allow_stale=True) as session:
            try:
                await session.fire(await session.find(timer.run_id), timer_key)
                return
            except CorruptData as error:
                _set_aside(timer.key, timer.run_id, error)
            except InvalidRequest as error:
                await _terminate(session, kind, timer.run_id, error)
                _drop_refused(timer.key, timer.run_id, error)
            except NotFound:
                pass  # Its namespace has been removed.
            await session.fire(None, timer_key)

    def _kind_of(self, key: WorkflowKey) -> KindSpec[Any]:
        if (kind := self._kinds.get(key.kind)) is None:
            raise UnknownTask(f"runs of kind {int(key.kind)}")
        return kind


def _decode_intent(intent_type: type[Message], data: bytes) -> Message:
    """Parse an intent. One with a field that this release does not know must stay queued."""
    intent = intent_type.FromString(data)
    if unknown := UnknownFieldSet(intent):
        raise UnknownTask(f"field {unknown[0].field_number} of {intent.DESCRIPTOR.name}")
    return intent


def _set_aside(key: WorkflowKey, run_id: str, error: CorruptData | str) -> None:
    """Log a corrupt run's task as dropped, so that it cannot stop the queue. Repair restores it."""
    _SET_ASIDE.inc()
    _log.error(
        "set aside a corrupt run; see `tt-persist db check`",
        extra={"workflow_id": key.workflow_id, "run_id": run_id, "error": str(error)},
    )


async def _terminate(
    session: LockedSession[Any], kind: KindSpec[Any], run_id: str, refusal: Exception
) -> None:
    """Close a run that would wait for ever for its refused task, so that its users learn why."""
    with contextlib.suppress(InvalidRequest, CorruptData, NotFound):
        run = await session.load(run_id)
        if run.is_open and kind.terminate is not None:
            await session.apply(run, kind.terminate, f"The {run.noun} cannot go on: {refusal}")


def _drop_refused(key: WorkflowKey, run_id: str, error: Exception) -> None:
    """Log a task as dropped because no retry could succeed. Repair restores it if it is needed."""
    _REFUSED.inc()
    _log.error(
        "dropped a task whose write the database refuses; see `tt-persist db check`",
        extra={"workflow_id": key.workflow_id, "run_id": run_id, "error": str(error)},
    )
