"""History's handlers for schedules, and the delivery of their intents."""

import contextlib
import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

from google.protobuf.empty_pb2 import Empty
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import AlreadyExists, InvalidArgument, NotFound
from tt_persist._cluster import history
from tt_persist._cluster.calls import Handlers, Target, seconds_left
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.schedule import calls as methods
from tt_persist._kinds.schedule.machine import actions, changes, describe
from tt_persist._kinds.schedule.machine.run import ScheduleRun
from tt_persist._kinds.schedule.schedule_pb2 import ScheduleIntent
from tt_persist._kinds.workflow.calls_pb2 import ScheduledChainClosed
from tt_persist._runtime.background import UnknownTask
from tt_persist.execution import WorkflowKey
from tt_persist.namespaces import NamespaceState

_Result = TypeVar("_Result")
_WAIT_FOR_STARTS_SECONDS = 2.0
_ANSWER_MARGIN_SECONDS = 1.0
_log = logging.getLogger(__name__)


class _Subject:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._deps = engine.deps

    def _open(
        self, target: Target | WorkflowKey
    ) -> AbstractAsyncContextManager[Session[ScheduleRun]]:
        return self._engine.open(ScheduleRun, target)


class _Requests(_Subject):
    def handlers(self) -> Handlers:
        return {
            methods.CREATE: self._create,
            methods.UPDATE: self._update,
            methods.PATCH: self._patch,
            methods.DELETE: self._delete,
            methods.DESCRIBE: self._describe,
            methods.LIST_MATCHING_TIMES: self._list_matching_times,
            methods.RECORD_CHAIN_CLOSED: self._record_chain_closed,
        }

    async def _create(
        self, target: Target, request: api.CreateScheduleRequest
    ) -> api.CreateScheduleResponse:
        async with self._open(target) as session:
            if (run := await session.current()) is None:
                run = session.new_run()
                await session.apply(run, changes.create, request)
            changes.require_created_by(run, request)
            response = api.CreateScheduleResponse(conflict_token=changes.conflict_token(run))
            await self._await_starts(session, run)
        return response

    async def _update(
        self, target: Target, request: api.UpdateScheduleRequest
    ) -> api.UpdateScheduleResponse:
        async with self._open(target) as session:
            await session.apply(await session.load(), changes.update, request)
        return api.UpdateScheduleResponse()

    async def _patch(
        self, target: Target, request: api.PatchScheduleRequest
    ) -> api.PatchScheduleResponse:
        async with self._open(target) as session:
            run = await session.load()
            await session.apply(run, changes.patch, request)
            await self._await_starts(session, run)
        return api.PatchScheduleResponse()

    async def _await_starts(self, session: Session[ScheduleRun], run: ScheduleRun) -> None:
        """Clients expect to see a triggered workflow as soon as they describe the schedule."""
        awaited = [each.execution.run_id for each in run.state.launched if not each.started]

        def have_started() -> bool:
            return all(each.started for each in map(run.launched, awaited) if each is not None)

        if self._deps.background:
            wait_seconds = seconds_left(_WAIT_FOR_STARTS_SECONDS, _ANSWER_MARGIN_SECONDS)
            await session.wait(run, have_started, wait_seconds)

    async def _delete(
        self, target: Target, request: api.DeleteScheduleRequest
    ) -> api.DeleteScheduleResponse:
        async with self._open(target) as session:
            await session.apply(await session.load(), changes.delete)
        return api.DeleteScheduleResponse()

    async def _describe(
        self, target: Target, request: api.DescribeScheduleRequest
    ) -> api.DescribeScheduleResponse:
        async with self._open(target) as session:
            return await session.evaluate(await session.load(), describe.describe)

    async def _list_matching_times(
        self, target: Target, request: api.ListScheduleMatchingTimesRequest
    ) -> api.ListScheduleMatchingTimesResponse:
        async with self._open(target) as session:
            return await session.evaluate(await session.load(), describe.matching_times, request)

    async def _record_chain_closed(self, target: Target, closed: ScheduledChainClosed) -> Empty:
        async with self._open(target) as session:
            await session.apply(await session.load(), actions.record_closed, closed)
        return Empty()


class _Delivery(_Subject):
    """No lock is held during a call to a workflow."""

    async def deliver(self, key: WorkflowKey, run_id: str, intent: ScheduleIntent) -> None:
        # The schedule has been deleted, or the workflow has closed and will say so.
        with contextlib.suppress(NotFound):
            match intent.WhichOneof("intent"):
                case "start":
                    await self._start(key, run_id, intent.start)
                case "cancel" | "terminate":
                    await self._stop(key, run_id, intent)
                case unknown:
                    raise UnknownTask(f"the schedule intent {unknown}")

    async def _apply(
        self, key: WorkflowKey, run_id: str, transition: Callable[[ScheduleRun], _Result]
    ) -> _Result:
        async with self._open(key) as session:
            return await session.apply(await session.load(run_id), transition)

    async def _start(self, key: WorkflowKey, run_id: str, chain: WorkflowExecution) -> None:
        call = await self._apply(key, run_id, lambda run: actions.start_request(run, chain.run_id))
        if call is None:
            return
        namespace = await self._deps.namespaces.get_by_id(key.namespace_id)
        try:
            if namespace is None or namespace.state is not NamespaceState.REGISTERED:
                raise InvalidArgument("the namespace takes no new workflows")
            target = Target(key.namespace_id, chain.workflow_id)
            await self._deps.history.call(history.START_ON_BEHALF, target, call)
        except (AlreadyExists, InvalidArgument) as error:
            in_use = isinstance(error, AlreadyExists)
            _log.log(
                logging.INFO if in_use else logging.WARNING,
                "a schedule could not start a workflow",
                extra={"schedule_id": key.workflow_id, "error": error.message},
            )
            await self._apply(
                key, run_id, lambda run: actions.record_refused(run, chain.run_id, id_in_use=in_use)
            )
        else:
            await self._apply(key, run_id, lambda run: actions.record_started(run, chain.run_id))

    async def _stop(self, key: WorkflowKey, run_id: str, intent: ScheduleIntent) -> None:
        identity = await self._apply(key, run_id, lambda run: run.identity)
        chain = intent.cancel if intent.HasField("cancel") else intent.terminate
        target, call = Target(key.namespace_id, chain.workflow_id), self._deps.history.call
        if intent.HasField("cancel"):
            cancellation = api.RequestCancelWorkflowExecutionRequest(
                first_execution_run_id=chain.run_id,
                identity=identity,
                reason="cancelled by schedule overlap policy",
            )
            await call(history.CANCEL_WORKFLOW, target, cancellation)
        else:
            termination = api.TerminateWorkflowExecutionRequest(
                first_execution_run_id=chain.run_id,
                identity=identity,
                reason="terminated by schedule overlap policy",
            )
            await call(history.TERMINATE_WORKFLOW, target, termination)
