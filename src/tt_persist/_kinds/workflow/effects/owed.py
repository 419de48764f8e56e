"""The transfer tasks on which a run's pending work depends, derived from stored state."""

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from temporalio.api.enums.v1 import ParentClosePolicy

from tt_persist._cluster.matching import queued_task_identity
from tt_persist._kinds.base.spec import OwedTask, identity_by_bytes
from tt_persist._kinds.workflow.components import callbacks, children
from tt_persist._kinds.workflow.effects.registry import COMPONENT_EFFECTS
from tt_persist._kinds.workflow.machine import rebuild, waiters
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import PendingChild, WorkflowIntent
from tt_persist.errors import CorruptData
from tt_persist.execution import ExecutionStore, WorkflowKey, shard_of

_REPORTS = {sort.intent for sort in waiters.SORTS.values()}


class StoredChain(NamedTuple):
    """A chain of runs that another run has started, as the store has it."""

    key: WorkflowKey
    first_run_id: str
    open_run: WorkflowRun | None
    """The chain's open run, or None if the chain has closed or its last run has been removed."""

    def has_missed_stop(self, *, terminate: bool) -> bool:
        """Say whether a termination, or else a cancellation, has yet to reach the chain."""
        # A later run may have come after the request, by a reset or by continuing as new.
        run = self.open_run
        if run is None or run.run_id != self.first_run_id:
            return False
        return terminate or not run.state.cancel_requested

    def owed_report(self, **waiter: Any) -> OwedTask:
        """Return the task that a closed chain owes to a waiter that it has not reached."""
        # A task outlives its run, so the first run can have one even if it is gone.
        inquiry = waiters.inquiry(self.key, self.first_run_id, **waiter)
        return OwedTask(WorkflowRun(self.key, self.first_run_id), inquiry)


async def owed_tasks(run: WorkflowRun, executions: ExecutionStore) -> AsyncIterator[OwedTask]:
    """Yield the tasks that the run's own work, its children and its parent wait for."""
    if run.is_open:
        for intent in rebuild.owed_intents(run):
            # A sticky or speculative task may be in memory only. Its deadline then brings it back.
            is_workflow_task = intent.HasField("dispatch") and not intent.dispatch.attempt
            if not (is_workflow_task and run.task.deadline_ns):
                yield OwedTask(run, intent)
        for each in COMPONENT_EFFECTS:
            if each.lost_work:
                async for intent in each.lost_work(run, executions):
                    yield OwedTask(run, intent)
    else:
        for intent in callbacks.owed(run):
            yield OwedTask(run, intent)
    # A reset gives a run's children to the new run.
    for event_id, child in () if run.state.reset_run_id else children.CHILDREN.of(run).numbered():
        key = WorkflowKey(child.namespace_id, child.workflow_id)
        chain = await find_chain(executions, key, child.first_run_id) if child.started else None
        if chain is not None and (owed := _owed_for_child(run, event_id, child, chain)):
            yield owed
    if run.is_open and run.state.awaits_parent and await _has_lost_parent(run, executions):
        orphan = PendingChild(
            namespace_id=run.key.namespace_id,
            workflow_id=run.key.workflow_id,
            first_run_id=run.run_id,
            close_policy=ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON,
        )
        yield OwedTask(run, WorkflowIntent(close_child=orphan))


def _owed_for_child(
    parent: WorkflowRun, event_id: int, child: PendingChild, chain: StoredChain
) -> OwedTask | None:
    if chain.open_run is None:
        waiter = waiters.to_parent(parent, event_id)
        return chain.owed_report(parent=waiter) if parent.is_open else None
    if chain.open_run.state.awaits_parent:
        return OwedTask(parent, WorkflowIntent(start_child=event_id))
    terminate = child.close_policy == ParentClosePolicy.PARENT_CLOSE_POLICY_TERMINATE
    cancel = child.close_policy == ParentClosePolicy.PARENT_CLOSE_POLICY_REQUEST_CANCEL
    if not parent.is_open and (terminate or cancel) and chain.has_missed_stop(terminate=terminate):
        return OwedTask(parent, WorkflowIntent(close_child=child))
    return None


def task_identity(intent: WorkflowIntent) -> str:
    """Give two intents of one run the same text if either does the other's work."""
    match intent.WhichOneof("intent"):
        case "dispatch":
            return queued_task_identity(intent.dispatch)
        case name if name == "inquire" or name in _REPORTS:
            return "report the ending"
        case "close_child":
            return f"close {intent.close_child.first_run_id}"
    named = filter(None, (each.task_identity(intent) for each in COMPONENT_EFFECTS))
    return next(named, identity_by_bytes(intent))


def also_serves(intent: WorkflowIntent) -> str:
    """Name the first run of the chain that the intent is about, whose task it may as well be."""
    which = intent.WhichOneof("intent")
    return getattr(getattr(intent, which), "first_run_id", "") if which else ""


async def find_chain(
    executions: ExecutionStore, key: WorkflowKey, first_run_id: str
) -> StoredChain | None:
    """Read a chain from the store. Return None if it is damaged, which `db check` reports apart."""
    shard_id = shard_of(key.namespace_id, key.workflow_id, executions.shard_count)
    try:
        current = await executions.current_run(shard_id, key)
        run_id = current.run_id if current else first_run_id
        stored = await executions.load_run(shard_id, key, run_id)
        if stored is None:
            return None if current else StoredChain(key, first_run_id, None)
        run = WorkflowRun(key, stored.run_id, stored)
    except (CorruptData, DecodeError):
        return None
    goes_on = run.is_open and run.first_run_id == first_run_id
    return StoredChain(key, first_run_id, run if goes_on else None)


async def _has_lost_parent(child: WorkflowRun, executions: ExecutionStore) -> bool:
    parent = child.state.parent
    key = WorkflowKey(parent.namespace_id, parent.execution.workflow_id)
    shard_id = shard_of(key.namespace_id, key.workflow_id, executions.shard_count)
    try:
        return await executions.load_run(shard_id, key, parent.execution.run_id) is None
    except CorruptData:
        return False
