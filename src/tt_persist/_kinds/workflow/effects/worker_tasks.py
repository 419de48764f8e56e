"""History's handlers that start a task for a poller or undo that, and take workers' reports."""

from collections.abc import Callable

from google.protobuf.empty_pb2 import Empty
from temporalio.api.enums.v1.task_queue_pb2 import TASK_QUEUE_KIND_NORMAL
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.times import set_ns
from tt_persist._api.tokens import decode_task_token, encode_token
from tt_persist._api.tokens_pb2 import WorkflowTaskToken
from tt_persist._cluster import history
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._kinds.base import activity_reports as reports
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles, handles_report
from tt_persist._kinds.workflow.api.workflow_tasks import COMPLETE_WORKFLOW_TASK
from tt_persist._kinds.workflow.components.activities import commands as activity
from tt_persist._kinds.workflow.components.activities import outcome
from tt_persist._kinds.workflow.components.nexus.commands import EndpointsNeeded
from tt_persist._kinds.workflow.components.versioning.queues import RoutingNeeded
from tt_persist._kinds.workflow.effects.nexus import knowing_endpoints
from tt_persist._kinds.workflow.effects.reading import read_page
from tt_persist._kinds.workflow.effects.versioning import knowing_routing
from tt_persist._kinds.workflow.machine import completion, task_events, workflow_task
from tt_persist._kinds.workflow.machine.run import WorkflowRun


@handles(history.START_WORKFLOW_TASK)
async def start_workflow_task(
    engine: Engine, target: Target, request: StartTaskRequest
) -> api.PollWorkflowTaskQueueResponse:
    task = api.PollWorkflowTaskQueueResponse()
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(request.task.run_id)
        await session.apply(run, workflow_task.start_for_poller, request)
        await fill_started_task(task, session, run, partial=bool(run.state.sticky_queue))
    return task


@handles(COMPLETE_WORKFLOW_TASK)
async def complete_workflow_task(
    engine: Engine, target: Target, request: api.RespondWorkflowTaskCompletedRequest
) -> api.RespondWorkflowTaskCompletedResponse:
    token: WorkflowTaskToken = decode_task_token(WorkflowTaskToken, request.task_token)
    complete: Callable[..., api.RespondWorkflowTaskCompletedResponse] = completion.complete
    while True:
        try:
            async with engine.open(WorkflowRun, target) as session:
                run = await session.load(token.run_id)
                response = await session.apply(run, complete, token, request)
                if run.task.request_id == completion.INLINE_REQUEST_ID:
                    resend = not request.force_create_new_workflow_task
                    await fill_started_task(
                        response.workflow_task, session, run, partial=True, resend=resend
                    )
            return response
        except RoutingNeeded as needed:
            complete = await knowing_routing(engine, target, needed, complete)
        except EndpointsNeeded:
            complete = await knowing_endpoints(engine, request, complete)


@handles(history.START_ACTIVITY_TASK)
async def start_activity_task(
    engine: Engine, target: Target, request: StartTaskRequest
) -> api.PollActivityTaskQueueResponse:
    start: Callable[..., api.PollActivityTaskQueueResponse] = activity.start_for_poller
    while True:
        try:
            async with engine.open(WorkflowRun, target) as session:
                return await session.apply(await session.load(request.task.run_id), start, request)
        except RoutingNeeded as needed:
            start = await knowing_routing(engine, target, needed, start)


heartbeat_activity = handles_report(reports.HEARTBEAT_ACTIVITY, WorkflowRun, outcome.heartbeat)
complete_activity = handles_report(reports.COMPLETE_ACTIVITY, WorkflowRun, outcome.complete)
fail_activity = handles_report(reports.FAIL_ACTIVITY, WorkflowRun, outcome.fail)
cancel_activity = handles_report(reports.CANCEL_ACTIVITY, WorkflowRun, outcome.cancel)


@handles(history.RETURN_WORKFLOW_TASK)
async def return_workflow_task(engine: Engine, target: Target, request: StartTaskRequest) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(request.task.run_id)
        await session.apply(run, workflow_task.take_back, request)
    return Empty()


@handles(history.RETURN_ACTIVITY_TASK)
async def return_activity_task(engine: Engine, target: Target, request: StartTaskRequest) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        await session.apply(await session.load(request.task.run_id), activity.take_back, request)
    return Empty()


def describe_run(task: api.PollWorkflowTaskQueueResponse, run: WorkflowRun) -> None:
    execution = task.workflow_execution
    execution.workflow_id, execution.run_id = run.key.workflow_id, run.run_id
    task.workflow_type.name = run.state.workflow_type
    task.previous_started_event_id = run.state.last_started_event_id
    queue = task.workflow_execution_task_queue
    queue.name, queue.kind = run.state.task_queue, TASK_QUEUE_KIND_NORMAL


async def fill_started_task(
    task: api.PollWorkflowTaskQueueResponse,
    session: Session[WorkflowRun],
    run: WorkflowRun,
    *,
    partial: bool,
    resend: bool = True,
) -> None:
    """Fill in the run's started task for a worker. If `partial`, omit the events that it has."""
    state, started = run.state, run.task
    describe_run(task, run)
    task.task_token = encode_token(
        WorkflowTaskToken(
            namespace_id=run.key.namespace_id,
            workflow_id=run.key.workflow_id,
            run_id=run.run_id,
            scheduled_event_id=started.scheduled_event_id,
            started_at_ns=started.started_at_ns,
        )
    )
    task.started_event_id = started.started_event_id
    task.attempt = state.task_failures + 1
    set_ns(task.scheduled_time, started.scheduled_at_ns)
    set_ns(task.started_time, started.started_at_ns)
    # A task that is handed out again lacks the events buffered since, which a query must see.
    if run.waiting_queries and not run.buffer:
        for query_id, waiting in run.waiting_queries.items():
            task.queries[query_id].CopyFrom(waiting.query)
    if messages := run.components.messages.outgoing(run, resend):
        task.messages.extend(messages)
    wanted = range(state.last_started_event_id + 1 if partial else 1, run.events.next_id)
    page_size, unwritten = session.shard.deps.limits.history_page_events, task_events.unwritten(run)
    task.next_page_token = await read_page(task.history, session, run, wanted, page_size, unwritten)
