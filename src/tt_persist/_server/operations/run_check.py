"""The check of one run against its current-run pointer, its tasks and its visibility record."""

import time
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from tt_persist._api.limits import Limits
from tt_persist._cluster.endpoints import WHOLE_CLUSTER
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.base.spec import RecordLog
from tt_persist._kinds.base.step import Step
from tt_persist._kinds.registry import KINDS
from tt_persist._roles.housekeeping.checks import Problem, run_faults
from tt_persist._roles.housekeeping.paging import Pace
from tt_persist._server.ids import new_id
from tt_persist._server.operations.damage import Damage, Repair
from tt_persist._server.operations.evidence import HAS_VISIBILITY_TASK, STORED, Evidence, timer_fact
from tt_persist.backends.maintenance.auditing import Audit
from tt_persist.backends.maintenance.opening import UNREADABLE
from tt_persist.backends.maintenance.repairing import Repairer
from tt_persist.errors import CorruptData, InvalidRequest
from tt_persist.execution import WorkflowKey
from tt_persist.namespaces import Namespace, NamespaceState
from tt_persist.stores import Stores
from tt_persist.visibility import VisibilityRecord

# A visibility record's other fields depend on when it was written.
_COMPARED = ("workflow_id", "kind", "workflow_type", "task_queue", "status", "close_time_ns")
_MAX_DETAIL_LENGTH = 160
_LIMITS = Limits()


@dataclass(frozen=True)
class RunCheck:
    """The check of runs of any kind, by their specifications, once `evidence` holds every task."""

    stores: Stores
    audit: Audit
    evidence: Evidence
    namespaces: Mapping[str, Namespace | None]

    async def of(self, shard_id: int, key: WorkflowKey, run_id: str) -> AsyncIterator[Damage]:
        executions, kind = self.stores.executions, KINDS[key.kind]
        found = partial(Damage, shard_id=shard_id, key=key, run_id=run_id)
        try:
            stored = await executions.load_run(shard_id, key, run_id)
            if stored is None:
                raise CorruptData("the run is listed, but cannot be found by its key")
            run = kind.run_type(key, run_id, stored)
        except (CorruptData, DecodeError) as error:
            yield found(Problem.CORRUPT_STATE, str(error))
            return
        if stored.is_open != run.is_open:
            detail = f"its state says that it is {'open' if run.is_open else 'closed'}"
            set_open = partial(Repairer.set_open, key=key, run_id=run_id, is_open=run.is_open)
            yield found(Problem.WRONG_OPEN_FLAG, detail, set_open)
        logs = list(kind.record_logs(run, executions, shard_id))
        async for detail in self._broken(log for log in logs if not log.needs_history):
            yield found(Problem.BROKEN_STREAM, detail)
        stored = stored._replace(is_open=run.is_open)
        faults = await run_faults(executions, shard_id, stored, Pace())
        # Damage to the history is reported once, and not again for what is found through it.
        async for detail in self._broken(log for log in logs if log.needs_history and not faults):
            yield found(Problem.BROKEN_STREAM, detail)
        for problem, detail in faults:
            point = None
            if problem is Problem.OPEN_RUN_NOT_CURRENT:
                current = await executions.current_run(shard_id, key)
                if current is None or not current.is_open:
                    point = partial(Repairer.set_current_run, key=key, run_id=run_id)
            yield found(problem, detail, point)

        if key.namespace_id not in self.namespaces and key.namespace_id != WHOLE_CLUSTER.id:
            yield found(Problem.UNKNOWN_NAMESPACE, "its namespace is not stored")
        namespace = self.namespaces.get(key.namespace_id)
        # The tasks of a deleted namespace are dropped while its runs wait to be removed.
        if namespace is not None and namespace.state is not NamespaceState.DELETED:
            run.step = Step(time.time_ns(), namespace, _LIMITS, new_id)
            async for problem, detail, repair in self._derived(run):
                yield found(problem, detail, repair)

    async def _broken(self, logs: Iterable[RecordLog]) -> AsyncIterator[str]:
        """Read each log to its end, and describe those that are damaged."""
        for log in logs:
            self.evidence.note(log.stream_uid, STORED)
            try:
                async for _ in log.batches:
                    pass
            except CorruptData as error:
                yield f"{log.name!r}: {error}" if log.name else str(error)

    async def _derived(self, run: Run[Any]) -> AsyncIterator[tuple[Problem, str, Repair]]:
        kind, has = KINDS[run.key.kind], self.evidence.has
        if run.timer is not None and not has(run.run_id, timer_fact(*run.timer)):
            add_timer = partial(Repairer.add_timer, key=run.key, run_id=run.run_id, timer=run.timer)
            yield Problem.MISSING_TIMER, "nothing will wake it at its next deadline", add_timer
        async for owner, intent in kind.owed_tasks(run, self.stores.executions):
            if not has(owner.run_id, KINDS[owner.key.kind].task_identity(intent)):
                text = text_format.MessageToString(intent, as_one_line=True)[:_MAX_DETAIL_LENGTH]
                data = intent.SerializeToString()
                add_task = partial(Repairer.add_task, key=owner.key, run_id=owner.run_id, data=data)
                yield Problem.MISSING_TASK, f"no task is stored for: {text}", add_task
        if kind.visibility_record is not None and not has(run.run_id, HAS_VISIBILITY_TASK):
            due = kind.visibility_record(run)
            if fault := await self._visibility_fault(due):
                yield *fault, partial(Repairer.write_visibility, record=due)

    async def _visibility_fault(self, due: VisibilityRecord) -> tuple[Problem, str] | None:
        try:
            listed = await self.stores.visibility.get(due.namespace_id, due.run_id)
            if listed is None:
                return Problem.MISSING_LISTING, "searches do not find it"
            wrong = [name for name in _COMPARED if getattr(listed, name) != getattr(due, name)]
            if listed.version > due.version:
                wrong.append("version")
            # An attribute that the namespace has gained or lost since is on one side only.
            values = {attribute[:2]: attribute.value for attribute in listed.attributes}
            wrong += [a.name for a in due.attributes if values.get(a[:2], a.value) != a.value]
            if wrong:
                return Problem.STALE_LISTING, f"it is listed with a wrong {', '.join(wrong)}"
            if not await self.audit.is_indexed(listed):
                return Problem.STALE_LISTING, "its search attributes are wrongly indexed"
        except (InvalidRequest, *UNREADABLE):
            return Problem.STALE_LISTING, "its listing cannot be read"
        return None
