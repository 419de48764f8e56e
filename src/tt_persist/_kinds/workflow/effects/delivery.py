"""Carrying out a workflow's intents. Each may be carried out twice, with the effect of once.

No lock is held during a call, so two runs that address each other cannot deadlock.
"""

import contextlib
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

from google.protobuf.message import Message
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ParentClosePolicy
from temporalio.api.enums.v1 import failed_cause_pb2 as causes
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import AlreadyExists, InvalidArgument, NotFound, not_found
from tt_persist._api.limits import KIB, MIB
from tt_persist._cluster.calls import Target
from tt_persist._cluster.history_pb2 import RunReference
from tt_persist._kinds.base.dispatch import add_to_queue
from tt_persist._kinds.base.engine import Engine, UnknownTask
from tt_persist._kinds.workflow import calls, calls_pb2
from tt_persist._kinds.workflow.api.workflows import TERMINATE_WORKFLOW
from tt_persist._kinds.workflow.components import children, external
from tt_persist._kinds.workflow.effects.applying import apply_if_found
from tt_persist._kinds.workflow.effects.callbacks import call_back, call_back_last
from tt_persist._kinds.workflow.effects.component import Deliver
from tt_persist._kinds.workflow.effects.nexus import call_handler
from tt_persist._kinds.workflow.effects.registry import COMPONENT_EFFECTS
from tt_persist._kinds.workflow.effects.versioning import reactivate
from tt_persist._kinds.workflow.machine import reset, waiters
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.machine.workflow_task import SERVER_IDENTITY
from tt_persist._kinds.workflow.workflow_pb2 import PendingChild, WorkflowIntent
from tt_persist._runtime.byte_budget import ByteBudget
from tt_persist.execution import WorkflowKey
from tt_persist.namespaces import NamespaceState

_MessageT = TypeVar("_MessageT", bound=Message)
_MAX_CARRIED_BYTES = 16 * MIB
"""The maximum size of all the signals and children's inputs that one host is delivering."""
_SMALL_BYTES = 4 * KIB
"""A message up to this size never waits: the limit on tasks that run at once is bound enough."""


async def deliver(engine: Engine, key: WorkflowKey, run_id: str, intent: WorkflowIntent) -> None:
    """Carry out one intent of a run. One from a newer release fails, and so stays queued."""
    name = intent.WhichOneof("intent")
    if name is None or name not in _DELIVERIES:
        raise UnknownTask(f"the workflow intent {name}")
    await _DELIVERIES[name](engine, key, run_id, getattr(intent, name))


async def _start_child(engine: Engine, key: WorkflowKey, run_id: str, event_id: int) -> None:
    def record_started(run: WorkflowRun) -> bool:
        children.record_started(run, event_id)
        return run.is_open or bool(run.state.reset_run_id)

    child = await apply_if_found(
        engine, key, run_id, lambda run: children.CHILDREN.of(run).get(event_id)
    )
    if child is None:
        return
    target = Target(child.namespace_id, child.workflow_id)
    async with _carrying(engine, key, run_id, children.start_request, event_id) as request:
        cause = await _try_start(engine, target, request) if request else None
        del request
    if cause:
        await apply_if_found(engine, key, run_id, children.record_not_started, event_id, cause)
        return
    # The parent's own close task may have come before there was a child to close.
    if not await apply_if_found(engine, key, run_id, record_started):
        await _apply_close_policy(engine, key, run_id, child)
    await _release_child(engine, child)


async def _try_start(
    engine: Engine, target: Target, request: calls_pb2.StartOnBehalfRequest
) -> children.StartFailure | None:
    if not await _namespace_name(engine, target.namespace_id):
        return causes.START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_NAMESPACE_NOT_FOUND
    try:
        await engine.deps.history.call(calls.START_ON_BEHALF, target, request)
    except AlreadyExists:
        return causes.START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_EXISTS
    return None


async def _close_child(engine: Engine, key: WorkflowKey, run_id: str, child: PendingChild) -> None:
    await _apply_close_policy(engine, key, run_id, child)
    if not child.started:
        await _release_child(engine, child)


async def _apply_close_policy(
    engine: Engine, key: WorkflowKey, run_id: str, child: PendingChild
) -> None:
    target, call = Target(child.namespace_id, child.workflow_id), engine.deps.history.call
    stop: Any = {"first_execution_run_id": child.first_run_id, "identity": SERVER_IDENTITY}
    with contextlib.suppress(NotFound):
        if child.close_policy == ParentClosePolicy.PARENT_CLOSE_POLICY_TERMINATE:
            request = api.TerminateWorkflowExecutionRequest(reason="by parent close policy", **stop)
            await call(TERMINATE_WORKFLOW, target, request)
        elif child.close_policy == ParentClosePolicy.PARENT_CLOSE_POLICY_REQUEST_CANCEL:
            cancel = calls_pb2.CancelFromWorkflowRequest(request=stop, sender=_sender(key, run_id))
            await call(calls.CANCEL_FROM_WORKFLOW, target, cancel)


async def _release_child(engine: Engine, child: PendingChild) -> None:
    """Let the child begin: it has no workflow task until its parent has recorded its start."""
    target, run_id = Target(child.namespace_id, child.workflow_id), child.first_run_id
    with contextlib.suppress(NotFound):
        await engine.deps.history.call(calls.RELEASE_CHILD, target, RunReference(run_id=run_id))


async def _send(engine: Engine, key: WorkflowKey, run_id: str, event_id: int) -> None:
    """Send a signal or a cancellation request to another workflow, and record the outcome."""
    async with _carrying(engine, key, run_id, external.undelivered, event_id) as event:
        if event is None:
            return
        sent, cause = attributes_of(event), ""
        sender = _sender(key, run_id, event_id, child_only=sent.child_workflow_only)
        is_signal = event.HasField("signal_external_workflow_execution_initiated_event_attributes")
        method: Any = calls.SIGNAL_FROM_WORKFLOW if is_signal else calls.CANCEL_FROM_WORKFLOW
        call = method.request_type(sender=sender)
        call.request.identity = SERVER_IDENTITY
        copy_set(call.request, sent, "workflow_execution")
        if is_signal:
            call.request.signal_name = sent.signal_name
            call.request.request_id = f"{run_id}:{event_id}"
            copy_set(call.request, sent, "input", "header")
        else:
            call.request.reason = sent.reason
        namespace = await _namespace_name(engine, sent.namespace_id)
        try:
            if namespace:
                await engine.deps.history.call(method, _other(key, sent), call)
            else:
                cause = "NAMESPACE_NOT_FOUND"
        except NotFound:
            cause = "EXTERNAL_WORKFLOW_EXECUTION_NOT_FOUND"
        except InvalidArgument:
            if not is_signal:
                raise
            cause = "SIGNAL_COUNT_LIMIT_EXCEEDED"
        await apply_if_found(
            engine, key, run_id, external.record_outcome, event_id, namespace, cause
        )


async def _report(
    sort: waiters.Sort, engine: Engine, key: WorkflowKey, run_id: str, report: Message
) -> None:
    """Tell a waiter that the chain has closed, unless it is gone."""
    with contextlib.suppress(NotFound):
        await engine.deps.history.call(sort.method, *sort.address(key, run_id, report))


async def _inquire(engine: Engine, _: WorkflowKey, __: str, asked: WorkflowIntent.Inquiry) -> None:
    """Make and deliver a chain's report again. A chain that goes on will report as it closes."""
    target, first_run_id = Target(asked.namespace_id, asked.workflow_id), asked.first_run_id
    chain = calls_pb2.ChainReference(first_run_id=first_run_id, run_id=first_run_id)
    ending = await engine.deps.history.call(calls.FIND_CHAIN_ENDING, target, chain)
    if ending.run_id:
        for report in waiters.reports(asked, first_run_id, ending.status, ending.closing_event):
            await deliver(engine, WorkflowKey(*target), ending.run_id, report)


async def _mark_reset_base(
    engine: Engine, key: WorkflowKey, run_id: str, mark: WorkflowIntent.ResetMark
) -> None:
    await apply_if_found(engine, key, mark.base_run_id, reset.mark_base, mark, run_id)


_DELIVERIES: dict[str, Deliver] = {
    "dispatch": add_to_queue,
    "start_child": _start_child,
    "close_child": _close_child,
    "signal_external": _send,
    "cancel_external": _send,
    **{sort.intent: partial(_report, sort) for sort in waiters.SORTS.values()},
    "inquire": _inquire,
    "call_back": call_back,
    "call_back_last": call_back_last,
    "mark_reset_base": _mark_reset_base,
    "reactivate_version": reactivate,
    "call_handler": call_handler,
    **{name: how for each in COMPONENT_EFFECTS for name, how in each.deliveries.items()},
}
"""The function that carries out each field of `WorkflowIntent`."""


def _new_budget(deps: object) -> ByteBudget:
    return ByteBudget(_MAX_CARRIED_BYTES)


@contextlib.asynccontextmanager
async def _carrying(
    engine: Engine,
    key: WorkflowKey,
    run_id: str,
    read: Callable[[WorkflowRun, int], _MessageT | None],
    event_id: int,
) -> AsyncIterator[_MessageT | None]:
    """Read the message to deliver for this event, and hold it within the host's byte budget."""
    message = await apply_if_found(engine, key, run_id, read, event_id)
    size_bytes = 0 if message is None else message.ByteSize()
    if size_bytes <= _SMALL_BYTES:
        yield message
        return
    budget = engine.deps.per_host(_new_budget)
    if not budget.try_take(size_bytes):
        message = None
        await budget.take(size_bytes)
    try:
        yield message or await apply_if_found(engine, key, run_id, read, event_id)
    finally:
        budget.give_back(size_bytes)


async def _namespace_name(engine: Engine, namespace_id: str) -> str:
    """Return the namespace's name, or an empty string if it has been deleted."""
    namespace = await engine.deps.namespaces.get_by_id(namespace_id)
    return namespace.name if namespace and namespace.state != NamespaceState.DELETED else ""


def _sender(
    key: WorkflowKey, run_id: str, event_id: int = 0, *, child_only: bool = False
) -> calls_pb2.Sender:
    execution = WorkflowExecution(workflow_id=key.workflow_id, run_id=run_id)
    return calls_pb2.Sender(execution=execution, initiated_event_id=event_id, child_only=child_only)


def _other(key: WorkflowKey, initiated: Any) -> Target:
    """Return the workflow that the event addresses. As in Temporal, its own ID is not found."""
    target = Target(initiated.namespace_id, initiated.workflow_execution.workflow_id)
    if target == key[:2]:
        raise not_found("workflow execution not found")
    return target
