"""Carrying out a workflow's intents. Each may be carried out twice, with the effect of once."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Concatenate, ParamSpec, TypeVar

from google.protobuf.message import Message
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ParentClosePolicy
from temporalio.api.enums.v1 import failed_cause_pb2 as causes
from temporalio.api.history.v1 import HistoryEvent

from tt_persist._api.errors import AlreadyExists, DataLoss, InvalidArgument, NotFound, not_found
from tt_persist._api.limits import KIB, MIB
from tt_persist._cluster import history as methods
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import AddTaskRequest
from tt_persist._kinds.base.engine import Engine
from tt_persist._kinds.feed_base import calls as feeds
from tt_persist._kinds.feed_base.feed_pb2 import FeedMembership, WakeSubscriberRequest
from tt_persist._kinds.schedule import calls as schedules
from tt_persist._kinds.workflow import calls_pb2 as internal
from tt_persist._kinds.workflow.components import children, external
from tt_persist._kinds.workflow.components.streams import requests as feed_requests
from tt_persist._kinds.workflow.effects.subject import Subject
from tt_persist._kinds.workflow.machine import reset, scheduled
from tt_persist._kinds.workflow.machine.fields import copy_set
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.machine.workflow_task import SERVER_IDENTITY
from tt_persist._kinds.workflow.workflow_pb2 import PendingChild, WorkflowIntent
from tt_persist._runtime.background import UnknownTask
from tt_persist._runtime.byte_budget import ByteBudget
from tt_persist.execution import WorkflowKey
from tt_persist.namespaces import NamespaceState

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MessageT = TypeVar("_MessageT", bound=Message)
_CARRIED_BYTES = 16 * MIB
"""Of the signals and children's inputs that one host is delivering."""
_SMALL_BYTES = 4 * KIB
"""The number of tasks that run at once is bound enough for these, so they never wait."""
_CLOSE_REASON = "by parent close policy"
_SIGNAL_TARGET_NOT_FOUND = (
    causes.SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_EXTERNAL_WORKFLOW_EXECUTION_NOT_FOUND
)
_CANCEL_TARGET_NOT_FOUND = (
    causes.CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_EXTERNAL_WORKFLOW_EXECUTION_NOT_FOUND
)


def _new_budget(deps: object) -> ByteBudget:
    return ByteBudget(_CARRIED_BYTES)


class Delivery(Subject):
    """No lock is held during a call, so two runs that address each other cannot deadlock."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._room = engine.deps.per_host(_new_budget)

    async def deliver(self, key: WorkflowKey, run_id: str, intent: WorkflowIntent) -> None:
        match intent.WhichOneof("intent"):
            case "dispatch":
                await self._dispatch(key, run_id, intent.dispatch)
            case "start_child":
                await self._start_child(key, run_id, intent.start_child)
            case "signal_external":
                event_id = intent.signal_external
                async with self._carrying(key, run_id, external.undelivered, event_id) as event:
                    if event is not None:
                        await self._signal(key, run_id, event)
            case "cancel_external":
                event_id = intent.cancel_external
                async with self._carrying(key, run_id, external.undelivered, event_id) as event:
                    if event is not None:
                        await self._cancel(key, run_id, event)
            case "report_to_parent":
                await self._report(key, run_id, intent.report_to_parent)
            case "report_to_schedule":
                await self._report_to_schedule(key, intent.report_to_schedule)
            case "leave_feed":
                feed = feeds.target_of(key.namespace_id, intent.leave_feed.name)
                with contextlib.suppress(NotFound, DataLoss):
                    await self._deps.history.call(feeds.LEAVE, feed, intent.leave_feed)
            case "rejoin_feed":
                await self._rejoin_feed(key, run_id, intent.rejoin_feed)
            case "close_child":
                await self._close_child(key, run_id, intent.close_child)
                if not intent.close_child.started:
                    await self._release_child(intent.close_child)
            case "inquire":
                await self._inquire(intent.inquire)
            case "mark_reset_base":
                mark = intent.mark_reset_base
                await self._on_run(key, mark.base_run_id, reset.mark_base, mark, run_id)
            case unknown:
                raise UnknownTask(f"the workflow intent {unknown}")

    async def _on_run(
        self,
        key: WorkflowKey,
        run_id: str,
        transition: Callable[Concatenate[WorkflowRun, _Arguments], _Result],
        /,
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result | None:
        """None if the run is gone. A deposed owner sees old state, but none older than the task."""
        with contextlib.suppress(NotFound):
            async with self._open(key, allow_stale=True) as session:
                return await session.apply(await session.load(run_id), transition, *args, **kwargs)
        return None

    @contextlib.asynccontextmanager
    async def _carrying(
        self,
        key: WorkflowKey,
        run_id: str,
        read: Callable[[WorkflowRun, int], _MessageT | None],
        event_id: int,
    ) -> AsyncIterator[_MessageT | None]:
        """What is to be delivered for this event, once the host has room to hold it."""
        message = await self._on_run(key, run_id, read, event_id)
        size_bytes = 0 if message is None else message.ByteSize()
        if size_bytes <= _SMALL_BYTES:
            yield message
            return
        if not self._room.try_take(size_bytes):
            message = None
            await self._room.take(size_bytes)
        try:
            yield message or await self._on_run(key, run_id, read, event_id)
        finally:
            self._room.give_back(size_bytes)

    async def _namespace_name(self, namespace_id: str) -> str | None:
        namespace = await self._deps.namespaces.get_by_id(namespace_id)
        return namespace.name if namespace and namespace.state != NamespaceState.DELETED else None

    async def _rejoin_feed(self, key: WorkflowKey, run_id: str, member: FeedMembership) -> None:
        """A channel is made again and joined. A stream's next delivery says that it is gone."""
        if member.is_stream:
            await self._on_run(key, run_id, feed_requests.look_for_stream, member)
            return
        feed = feeds.target_of(key.namespace_id, member.name)
        joined = await self._deps.history.call(feeds.JOIN, feed, member)
        news = WakeSubscriberRequest(run_id=run_id, notification=joined.channel_state)
        await self._on_run(key, run_id, feed_requests.wake_subscriber, news)

    async def _dispatch(self, key: WorkflowKey, run_id: str, what: WorkflowIntent.Dispatch) -> None:
        request = AddTaskRequest(task_type=what.task_type)
        task = request.task
        task.workflow_id, task.run_id = key.workflow_id, run_id
        task.scheduled_event_id, task.attempt = what.scheduled_event_id, what.attempt
        task.priority, task.scheduled_at_ns = what.priority, what.scheduled_at_ns
        call = self._deps.matching.call
        if what.sticky_queue:
            sticky = AddTaskRequest(task_type=what.task_type, task=task, sticky=True)
            reply = await call(matching.ADD_TASK, Target(key[0], what.sticky_queue), sticky)
            if not reply.declined:
                return
        await call(matching.ADD_TASK, Target(key.namespace_id, what.task_queue), request)

    async def _start_child(self, key: WorkflowKey, run_id: str, event_id: int) -> None:
        def pending(run: WorkflowRun) -> PendingChild | None:
            return children.CHILDREN.of(run).get(event_id)

        def record_started(run: WorkflowRun) -> bool:
            children.record_started(run, event_id)
            return run.is_open or bool(run.state.reset_run_id)

        child = await self._on_run(key, run_id, pending)
        if child is None:
            return
        target = Target(child.namespace_id, child.workflow_id)
        async with self._carrying(key, run_id, children.start_request, event_id) as request:
            cause = await self._try_start(target, request) if request else None
            del request
        if cause:
            await self._on_run(key, run_id, children.record_not_started, event_id, cause)
            return
        # The parent's own close task may have come before there was a child to close.
        if not await self._on_run(key, run_id, record_started):
            await self._close_child(key, run_id, child)
        await self._release_child(child)

    async def _release_child(self, child: PendingChild) -> None:
        target = Target(child.namespace_id, child.workflow_id)
        with contextlib.suppress(NotFound):
            reference = internal.RunReference(run_id=child.first_run_id)
            await self._deps.history.call(methods.RELEASE_CHILD, target, reference)

    async def _try_start(
        self, target: Target, request: internal.StartOnBehalfRequest
    ) -> causes.StartChildWorkflowExecutionFailedCause.ValueType | None:
        if await self._namespace_name(target.namespace_id) is None:
            return causes.START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_NAMESPACE_NOT_FOUND
        try:
            await self._deps.history.call(methods.START_ON_BEHALF, target, request)
        except AlreadyExists:
            return causes.START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_EXISTS
        return None

    async def _close_child(self, key: WorkflowKey, run_id: str, child: PendingChild) -> None:
        target, call = Target(child.namespace_id, child.workflow_id), self._deps.history.call
        sender = _sender(key, run_id, 0, child_only=False)
        with contextlib.suppress(NotFound):
            if child.close_policy == ParentClosePolicy.PARENT_CLOSE_POLICY_TERMINATE:
                terminate = internal.TerminateFromWorkflowRequest(sender=sender)
                terminate.request.first_execution_run_id = child.first_run_id
                terminate.request.reason = _CLOSE_REASON
                terminate.request.identity = SERVER_IDENTITY
                await call(methods.TERMINATE_FROM_WORKFLOW, target, terminate)
            elif child.close_policy == ParentClosePolicy.PARENT_CLOSE_POLICY_REQUEST_CANCEL:
                cancel = internal.CancelFromWorkflowRequest(sender=sender)
                cancel.request.first_execution_run_id = child.first_run_id
                cancel.request.identity = SERVER_IDENTITY
                await call(methods.CANCEL_FROM_WORKFLOW, target, cancel)

    async def _inquire(self, inquiry: WorkflowIntent.Inquiry) -> None:
        key, chain_id = WorkflowKey(inquiry.namespace_id, inquiry.workflow_id), inquiry.first_run_id
        chain = internal.ChainReference(first_run_id=chain_id, run_id=chain_id)
        ending = await self._deps.history.call(methods.FIND_CHAIN_ENDING, Target(*key[:2]), chain)
        if not ending.run_id:
            return  # It will report when it closes.
        event = ending.closing_event
        if inquiry.HasField("parent"):
            report = WorkflowIntent.Report(
                parent=inquiry.parent, first_run_id=chain_id, closing_event=event
            )
            await self._report(key, ending.run_id, report)
        else:
            closed = scheduled.report_of_close(inquiry.schedule_id, chain_id, ending.status, event)
            await self._report_to_schedule(key, closed)

    async def _report(self, key: WorkflowKey, run_id: str, report: WorkflowIntent.Report) -> None:
        parent = report.parent
        request = internal.RecordChildClosedRequest(
            parent_run_id=parent.execution.run_id,
            initiated_event_id=parent.initiated_event_id,
            child=WorkflowExecution(workflow_id=key.workflow_id, run_id=run_id),
            child_first_run_id=report.first_run_id,
            closing_event=report.closing_event,
        )
        target = Target(parent.namespace_id, parent.execution.workflow_id)
        with contextlib.suppress(NotFound):
            await self._deps.history.call(methods.RECORD_CHILD_CLOSED, target, request)

    async def _report_to_schedule(
        self, key: WorkflowKey, closed: internal.ScheduledChainClosed
    ) -> None:
        target = Target(key.namespace_id, closed.schedule_id)
        with contextlib.suppress(NotFound):
            await self._deps.history.call(schedules.RECORD_CHAIN_CLOSED, target, closed)

    async def _signal(self, key: WorkflowKey, run_id: str, event: HistoryEvent) -> None:
        event_id = event.event_id
        sent = event.signal_external_workflow_execution_initiated_event_attributes
        call = internal.SignalFromWorkflowRequest(
            sender=_sender(key, run_id, event_id, child_only=sent.child_workflow_only)
        )
        request = call.request
        request.signal_name, request.identity = sent.signal_name, SERVER_IDENTITY
        request.request_id = f"{run_id}:{event_id}"
        copy_set(request, sent, "workflow_execution", "input", "header")
        namespace, cause = await self._namespace_name(sent.namespace_id), None
        try:
            if namespace is None:
                cause = causes.SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_NAMESPACE_NOT_FOUND
            else:
                target = _other(key, sent.namespace_id, sent.workflow_execution)
                await self._deps.history.call(methods.SIGNAL_FROM_WORKFLOW, target, call)
        except NotFound:
            cause = _SIGNAL_TARGET_NOT_FOUND
        except InvalidArgument:
            cause = (
                causes.SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_SIGNAL_COUNT_LIMIT_EXCEEDED
            )
        await self._on_run(
            key, run_id, external.record_signal_outcome, event_id, namespace or "", cause
        )

    async def _cancel(self, key: WorkflowKey, run_id: str, event: HistoryEvent) -> None:
        event_id = event.event_id
        sent = event.request_cancel_external_workflow_execution_initiated_event_attributes
        call = internal.CancelFromWorkflowRequest(
            sender=_sender(key, run_id, event_id, child_only=sent.child_workflow_only)
        )
        call.request.reason, call.request.identity = sent.reason, SERVER_IDENTITY
        copy_set(call.request, sent, "workflow_execution")
        namespace, cause = await self._namespace_name(sent.namespace_id), None
        try:
            if namespace is None:
                cause = causes.CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_NAMESPACE_NOT_FOUND
            else:
                target = _other(key, sent.namespace_id, sent.workflow_execution)
                await self._deps.history.call(methods.CANCEL_FROM_WORKFLOW, target, call)
        except NotFound:
            cause = _CANCEL_TARGET_NOT_FOUND
        await self._on_run(
            key, run_id, external.record_cancel_outcome, event_id, namespace or "", cause
        )


def _sender(key: WorkflowKey, run_id: str, event_id: int, *, child_only: bool) -> internal.Sender:
    execution = WorkflowExecution(workflow_id=key.workflow_id, run_id=run_id)
    return internal.Sender(execution=execution, initiated_event_id=event_id, child_only=child_only)


def _other(key: WorkflowKey, namespace_id: str, execution: WorkflowExecution) -> Target:
    """As in Temporal, a workflow cannot address its own ID."""
    target = Target(namespace_id, execution.workflow_id)
    if target == key[:2]:
        raise not_found("workflow execution not found")
    return target
