"""History's handler for a query, which goes with the pending workflow task or else on its own."""

import asyncio

from temporalio.api.enums.v1 import QueryResultType, WorkflowTaskFailedCause
from temporalio.api.errordetails.v1 import QueryFailedFailure
from temporalio.api.query.v1 import QueryRejected, WorkflowQueryResult
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.checks import check_payloads
from tt_persist._api.errors import DeadlineExceeded, InvalidArgument, Unavailable
from tt_persist._api.times import SECOND_NS
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import DispatchQueryRequest
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow.api.workflows import QUERY_WORKFLOW
from tt_persist._kinds.workflow.effects.reading import read_page
from tt_persist._kinds.workflow.effects.worker_tasks import describe_run
from tt_persist._kinds.workflow.machine import query, workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._runtime.deadlines import deadline, seconds_left

_MAX_QUERY_SECONDS = 3600.0
_INFORMATIVE_CAUSES = set(WorkflowTaskFailedCause.values()) - {
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_UNSPECIFIED,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
}


@handles(QUERY_WORKFLOW)
async def query_workflow(
    engine: Engine, target: Target, request: api.QueryWorkflowRequest
) -> api.QueryWorkflowResponse:
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(request.execution.run_id)
        if query.is_rejected(run, request.query_reject_condition):
            return _rejection(run)
        while query.must_wait(run):
            if result := await _wait_for_task(session, run, request):
                check_payloads(result.answer, engine.deps.limits)
                return _answer(result)
        if run.is_paused:
            return _rejection(run)
        query.require_ready(run, 0)
        dispatch = DispatchQueryRequest()
        describe_run(dispatch.task, run)
        dispatch.task.query.CopyFrom(request.query)
        dispatch.task.attempt = 1
        state = run.state
        if state.is_versioned:
            run.components.versioning.direct(run, dispatch.directive)
        sticky = Target(target.namespace_id, state.sticky_queue)
        sticky_seconds = state.sticky_timeout_ns / SECOND_NS
        normal = Target(target.namespace_id, state.task_queue)
        whole = range(1, run.events.next_id)

    if sticky.name:
        if answer := await _ask_sticky_worker(engine, sticky, dispatch, sticky_seconds):
            return _answer(answer)
        await _forget_sticky_worker(engine, target, run.run_id, sticky.name)
    task, page_size = dispatch.task, engine.deps.limits.history_page_events
    task.next_page_token = await read_page(task.history, session, run, whole, page_size)
    del run, state  # The wait for a worker can be long, and the cache may evict the run.
    reply = await engine.deps.matching.call(matching.DISPATCH_QUERY, normal, dispatch)
    return _answer(_as_result(reply.answer))


def _rejection(run: WorkflowRun) -> api.QueryWorkflowResponse:
    return api.QueryWorkflowResponse(query_rejected=QueryRejected(status=run.state.status))


async def _wait_for_task(
    session: Session[WorkflowRun], run: WorkflowRun, request: api.QueryWorkflowRequest
) -> WorkflowQueryResult | None:
    """Wait for the answer, or return None once no workflow task is left to carry the query."""
    deps, wait_seconds = session.shard.deps, seconds_left(_MAX_QUERY_SECONDS)
    query.require_ready(run, deps.clock.now_ns() + int(wait_seconds * SECOND_NS))
    query_id = deps.new_id()
    waiting = await session.evaluate(run, query.hold, query_id, request.query)
    try:
        was_ready = await session.wait(
            run, lambda: waiting.result is not None or not query.must_wait(run), wait_seconds
        )
    finally:
        run.waiting_queries.pop(query_id, None)
    if waiting.result is not None:
        return waiting.result
    if run.discarded:
        raise Unavailable("buffered query cleared, please retry")
    if not was_ready:
        raise DeadlineExceeded("query timed out before a worker completed the workflow task")
    return None


async def _ask_sticky_worker(
    engine: Engine, sticky: Target, dispatch: DispatchQueryRequest, wait_seconds: float
) -> WorkflowQueryResult | None:
    request = DispatchQueryRequest(sticky=True)
    request.MergeFrom(dispatch)
    request.task.history.SetInParent()
    outer = deadline.set(asyncio.get_running_loop().time() + seconds_left(wait_seconds))
    try:
        reply = await engine.deps.matching.call(matching.DISPATCH_QUERY, sticky, request)
    except DeadlineExceeded:
        return None
    finally:
        deadline.reset(outer)
    return _as_result(reply.answer) if reply.HasField("answer") else None


async def _forget_sticky_worker(engine: Engine, target: Target, run_id: str, queue: str) -> None:
    async with engine.open(WorkflowRun, target, allow_stale=True) as session:
        run = await session.load(run_id)
        if run.state.sticky_queue == queue:
            await session.apply(run, workflow_task.clear_sticky)


def _as_result(answer: api.RespondQueryTaskCompletedRequest) -> WorkflowQueryResult:
    message = answer.error_message
    # The caller's error has no field for a cause. The usual one says only that the query failed.
    if answer.cause in _INFORMATIVE_CAUSES:
        message = f"{message} ({WorkflowTaskFailedCause.Name(answer.cause)})".lstrip()
    return WorkflowQueryResult(
        result_type=answer.completed_type,
        answer=answer.query_result if answer.HasField("query_result") else None,
        error_message=message,
        failure=answer.failure if answer.HasField("failure") else None,
    )


def _answer(result: WorkflowQueryResult) -> api.QueryWorkflowResponse:
    if result.result_type != QueryResultType.QUERY_RESULT_TYPE_ANSWERED:
        failure = result.failure if result.HasField("failure") else None
        raise InvalidArgument(result.error_message, QueryFailedFailure(failure=failure))
    answer = result.answer if result.HasField("answer") else None
    return api.QueryWorkflowResponse(query_result=answer)
