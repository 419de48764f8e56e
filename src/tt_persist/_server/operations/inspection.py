"""A walk over every table of one transaction, in search of damage."""

from collections import Counter
from collections.abc import AsyncIterator
from functools import partial

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError

from tt_persist._cluster.matching import queued_task_identity
from tt_persist._cluster.matching_pb2 import QueuedTask
from tt_persist._kinds.registry import KINDS
from tt_persist._kinds.workflow import rules
from tt_persist._roles.housekeeping.checks import Problem
from tt_persist._server.operations import foreign_check
from tt_persist._server.operations.damage import Damage, Repair
from tt_persist._server.operations.evidence import (
    FOREIGN,
    HAS_VISIBILITY_TASK,
    STORED,
    Evidence,
    foreign_id_fact,
    timer_fact,
)
from tt_persist._server.operations.run_check import RunCheck
from tt_persist._server.operations.territory import Territory
from tt_persist.backends.maintenance.auditing import Audit, OwnedRow
from tt_persist.backends.maintenance.opening import UNREADABLE
from tt_persist.backends.maintenance.progress import Meter
from tt_persist.backends.maintenance.repairing import Repairer
from tt_persist.errors import CorruptData, InvalidRequest
from tt_persist.execution import TASK_ID_RANGE_BITS, Queue, shard_of
from tt_persist.namespaces import Namespace
from tt_persist.stores import Stores


class Inspection:
    """One pass over a database. The caller may repair each `Damage` before it reads the next."""

    def __init__(self, stores: Stores, audit: Audit, territory: Territory, meter: Meter) -> None:
        self._stores, self._audit, self._territory, self._meter = stores, audit, territory, meter
        self._evidence = Evidence()
        self._shard_count = stores.executions.shard_count
        self._range_ids: dict[int, int] = {}
        self._namespaces: dict[str, Namespace | None] = {}
        """The namespaces by ID, with None for one that cannot be read."""
        self.run_count = 0
        self.foreign = Counter[str]()
        """How many of each thing are another engine's, by the thing's name."""

    async def damage(self) -> AsyncIterator[Damage]:
        # Tasks are noted before the runs that need them, and runs before what names them.
        tasks = (self._queue_tasks, self._timers, self._backlog)
        leftovers = (self._rows_without_run, self._streams, self._listings)
        for stage in (self._cluster, *tasks, self._runs, self._pointers, *leftovers):
            async for damage in stage():
                yield damage

    def namespace_of(self, damage: Damage) -> str | None:
        if damage.key is None:
            return None
        namespace = self._namespaces.get(damage.key.namespace_id)
        return namespace.name if namespace else damage.key.namespace_id

    def close(self) -> None:
        self._evidence.close()

    async def _cluster(self) -> AsyncIterator[Damage]:
        """Check what belongs to no run: the shards' leases, the clock and the namespaces."""
        self._range_ids = await self._audit.range_ids()
        for shard_id in range(1, self._shard_count + 1):
            if shard_id not in self._range_ids:
                detail = "the shard has no lease, so no host can take it"
                yield Damage(Problem.BROKEN_LEASE, detail, Repairer.renew_leases, shard_id)
        assert self._stores.clock is not None
        try:
            await self._stores.clock.read()
        except CorruptData as error:
            yield Damage(Problem.CORRUPT_ROW, str(error), Repairer.reset_clock)
        async for namespace_id in self._audit.namespace_ids():
            try:
                namespace = await self._stores.namespaces.get_by_id(namespace_id)
            except UNREADABLE:
                namespace = None
            self._namespaces[namespace_id] = namespace
            if namespace is None:
                yield Damage(Problem.CORRUPT_ROW, f"namespace {namespace_id} cannot be read")
                continue
            for rule_id in rules.unreadable(namespace):
                detail = f"the workflow rule {rule_id!r} of {namespace.name} cannot be read"
                yield Damage(Problem.CORRUPT_ROW, f"{detail}: delete it")

    async def _queue_tasks(self) -> AsyncIterator[Damage]:
        async for row in self._audit.queue_tasks():
            shard_id, task_id, queue, data = row.values
            is_foreign = await self._is_foreign(row, "task")
            if damage := self._misplaced(row, is_foreign, _removal(row)):
                yield damage
                continue
            if damage := self._beyond_lease(shard_id, task_id):
                yield damage
            if is_foreign:
                continue
            assert row.key is not None
            try:
                fact, chain_id = HAS_VISIBILITY_TASK, ""
                if Queue(queue) is Queue.TRANSFER:
                    kind = KINDS[row.key.kind]
                    intent = (kind.intent_type or Empty).FromString(data)
                    fact = kind.task_identity(intent)
                    chain_id = kind.also_serves(intent) if kind.also_serves else ""
            except (DecodeError, *UNREADABLE):
                yield _about(row, Problem.CORRUPT_ROW, "a task cannot be decoded", _removal(row))
                continue
            self._evidence.note(row.run_id, fact)
            if chain_id:
                self._evidence.note(chain_id, fact)

    async def _timers(self) -> AsyncIterator[Damage]:
        async for row in self._audit.timers():
            shard_id, task_id, fire_at_ns = row.values
            if damage := self._misplaced(row, await self._is_foreign(row, "timer"), _removal(row)):
                yield damage
                continue
            self._evidence.note(row.run_id, timer_fact(fire_at_ns, task_id))
            if damage := self._beyond_lease(shard_id, task_id):
                yield damage

    async def _backlog(self) -> AsyncIterator[Damage]:
        async for namespace_id, queue_id in self._audit.task_queues():
            if not self._territory.has_namespace(namespace_id):
                self._evidence.note(repr(queue_id), FOREIGN)
        async for place, data in self._audit.backlog():
            self._meter.advance(1)
            if self._territory.is_empty or self._evidence.has(repr(place.primary_key[0]), FOREIGN):
                self.foreign["backlog task"] += 1
                continue
            try:
                task = QueuedTask.FromString(data)
            except (DecodeError, TypeError):
                remove = partial(Repairer.remove, place=place)
                yield Damage(Problem.CORRUPT_ROW, "a backlog task cannot be decoded", remove)
                continue
            self._evidence.note(task.run_id, queued_task_identity(task))

    async def _runs(self) -> AsyncIterator[Damage]:
        run_check = RunCheck(self._stores, self._audit, self._evidence, self._namespaces)
        check_foreign = partial(foreign_check.run_damage, self._stores.executions)
        async for row in self._audit.runs():
            self.run_count += 1
            self._evidence.note(row.run_id, STORED)
            is_foreign = await self._is_foreign(row, "run")
            if damage := self._misplaced(row, is_foreign, None):
                yield damage
                continue
            assert row.key is not None
            self._evidence.note(row.run_id, repr(row.key))
            if is_foreign:
                fact = foreign_id_fact(row.key.workflow_id.encode())
                self._evidence.note(row.key.namespace_id, fact)
            check = check_foreign if is_foreign else run_check.of
            try:
                async for damage in check(row.values[0], row.key, row.run_id):
                    yield damage
            except (CorruptData, DecodeError, InvalidRequest, *UNREADABLE) as error:
                yield _about(row, Problem.CORRUPT_ROW, f"the run cannot be read: {error!r}", None)

    async def _pointers(self) -> AsyncIterator[Damage]:
        async for row in self._audit.pointers():
            is_foreign = await self._is_foreign(row)
            if damage := self._misplaced(row, is_foreign, _removal(row)):
                yield damage
            elif not self._evidence.has(row.run_id, repr(row.key)):
                detail = "the current run of this workflow ID is not stored"
                # The run may be in the wrong shard, from which a reshard would bring it back.
                is_kept = is_foreign or self._evidence.has(row.run_id, STORED)
                yield _about(
                    row, Problem.POINTER_TO_NOTHING, detail, None if is_kept else _removal(row)
                )

    async def _rows_without_run(self) -> AsyncIterator[Damage]:
        async for table, shard_id, run_id in self._audit.rows_without_run():
            detail = f"{table} has rows of a run that is not stored"
            yield Damage(Problem.ROWS_WITHOUT_RUN, detail, None, shard_id, None, run_id)

    async def _streams(self) -> AsyncIterator[Damage]:
        has, is_servers = self._evidence.has, self._territory.has_namespace
        async for shard_id, uid, namespace_id, workflow_id in self._audit.streams():
            if not is_servers(namespace_id) or has(namespace_id, foreign_id_fact(workflow_id)):
                self.foreign["stream"] += 1
                fault = await foreign_check.stream_fault(self._stores, self._audit, shard_id, uid)
                if fault:
                    yield Damage(Problem.BROKEN_STREAM, fault, None, shard_id, None, uid)
            elif not has(uid, STORED):
                detail = "no run that can be read holds the stream of these records"
                yield Damage(Problem.RECORDS_WITHOUT_STREAM, detail, None, shard_id, None, uid)

    async def _listings(self) -> AsyncIterator[Damage]:
        has = self._evidence.has
        async for row in self._audit.visibility_rows():
            if await self._is_foreign(row, "visibility record"):
                fault: str | None = "its listing names no workflow that can exist"
                if row.key is not None:
                    ids = row.key.namespace_id, row.run_id
                    fault = await foreign_check.listing_fault(self._stores, self._audit, *ids)
                if fault:
                    yield _about(row, Problem.STALE_LISTING, fault, None)
            elif not (has(row.run_id, STORED) or has(row.run_id, HAS_VISIBILITY_TASK)):
                remove = partial(Repairer.remove_visibility, stored_run_id=row.place.primary_key[0])
                detail = "searches find a run that is not stored"
                yield _about(row, Problem.LISTING_WITHOUT_RUN, detail, remove)

    async def _is_foreign(self, row: OwnedRow, counted_as: str | None = None) -> bool:
        """Say whether a row is another engine's. It is not if it names a run of the server's."""
        territory, key = self._territory, row.key
        if not territory.is_empty:
            if key is None or territory.has(key.namespace_id, key.kind):
                return False
            # Its own key may be what is damaged.
            key = await self._audit.key_of_run(row.values[0], row.run_id) if row.values else None
            if key is not None and territory.has(key.namespace_id, key.kind):
                return False
        if counted_as is not None:
            self.foreign[counted_as] += 1
        return True

    def _misplaced(
        self, row: OwnedRow, is_foreign: bool, if_unreadable: Repair | None
    ) -> Damage | None:
        """Count a row as checked, and report it if its key is invalid or of another shard."""
        self._meter.advance(1)
        table = row.place.table.name
        if row.key is None or not (is_foreign or row.key.kind in KINDS):
            detail = f"a row of {table} names no workflow that can exist"
            return _about(row, Problem.CORRUPT_ROW, detail, None if is_foreign else if_unreadable)
        home = shard_of(row.key.namespace_id, row.key.workflow_id, self._shard_count)
        if home != row.values[0]:
            command = f"tt-persist db reshard --shards {self._shard_count}"
            detail = f"its row of {table} belongs in shard {home}; `{command}` moves it there"
            return _about(row, Problem.WRONG_SHARD, detail, None)
        return None

    def _beyond_lease(self, shard_id: int, task_id: int) -> Damage | None:
        range_id = self._range_ids.get(shard_id)
        if range_id is None or task_id >> TASK_ID_RANGE_BITS <= range_id:
            return None
        del self._range_ids[shard_id]  # Once for each shard is enough.
        detail = f"task {task_id} is above the shard's range, so its owner may never read it"
        return Damage(Problem.BROKEN_LEASE, detail, Repairer.renew_leases, shard_id)


def _about(row: OwnedRow, problem: Problem, detail: str, repair: Repair | None) -> Damage:
    shard_id = row.values[0] if row.values else None
    return Damage(problem, detail, repair, shard_id, row.key, row.run_id)


def _removal(row: OwnedRow) -> Repair:
    return partial(Repairer.remove, place=row.place)
