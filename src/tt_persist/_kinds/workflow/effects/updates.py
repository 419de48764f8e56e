"""History's handlers that admit an update, with or without a start, and wait for its stages."""

from typing import TypeVar

from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import errors
from tt_persist._api.nexus import serialization_context
from tt_persist._cluster.calls import Target
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow.api.updates import POLL_UPDATE, UPDATE_WITH_START, UPDATE_WORKFLOW
from tt_persist._kinds.workflow.components import updates as update
from tt_persist._kinds.workflow.effects import versioning
from tt_persist._kinds.workflow.effects.starts import start_or_join, start_response
from tt_persist._kinds.workflow.machine import repeats, start
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._runtime.deadlines import LONG_POLL_SECONDS, seconds_left

_START, _UPDATE = 0, 1
_Response = TypeVar(
    "_Response", api.UpdateWorkflowExecutionResponse, api.PollWorkflowExecutionUpdateResponse
)


@handles(UPDATE_WORKFLOW)
async def update_workflow(
    engine: Engine, target: Target, request: api.UpdateWorkflowExecutionRequest
) -> api.UpdateWorkflowExecutionResponse:
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(request.workflow_execution.run_id)
        run.require_chain(request.first_execution_run_id)
        # A request that names its run cannot have reached another.
        if not request.workflow_execution.run_id:
            run = await _completed_earlier(session, run, request) or run
        return await _admit_and_wait(session, run, request)


@handles(POLL_UPDATE)
async def poll_update(
    engine: Engine, target: Target, request: api.PollWorkflowExecutionUpdateRequest
) -> api.PollWorkflowExecutionUpdateResponse:
    update_id = request.update_ref.update_id
    async with engine.open(WorkflowRun, target) as session:
        run = await session.load(request.update_ref.workflow_execution.run_id)
        if not update.is_known(run, update_id):
            raise errors.not_found(f'update "{update_id}" not found')
        wanted = request.wait_policy.lifecycle_stage
        return await _wait(session, run, update_id, wanted, api.PollWorkflowExecutionUpdateResponse)


@handles(UPDATE_WITH_START)
async def update_with_start(
    engine: Engine, target: Target, request: api.ExecuteMultiOperationRequest
) -> api.ExecuteMultiOperationResponse:
    starting = request.operations[_START].start_workflow
    updating = request.operations[_UPDATE].update_workflow
    response = api.ExecuteMultiOperationResponse()
    if starting.HasField("versioning_override"):
        try:
            await versioning.check_start(engine, target, starting)
        except errors.FailedPrecondition as error:
            raise errors.joint_failure(error, None) from None
    async with engine.open(WorkflowRun, target) as session:
        for may_retry in (True, False):
            blamed = _START
            try:
                run, created = await _start_for_update(session, starting, updating)
                started = start_response(run, starting)
                blamed = _UPDATE
                updated = await _admit_and_wait(session, run, updating)
                break
            except (errors.Unavailable, errors.DeadlineExceeded):
                raise
            except errors.ServiceError as error:
                # The run that was joined closed before it saw the update, so one is started.
                missed = blamed == _UPDATE and isinstance(error, errors.NotFound) and not created
                if not (missed and may_retry):
                    if blamed == _START:
                        raise errors.joint_failure(error, None) from None
                    raise errors.joint_failure(None, error) from None
    response.responses.add(start_workflow=started)
    response.responses.add(update_workflow=updated)
    return response


async def _start_for_update(
    session: Session[WorkflowRun],
    starting: api.StartWorkflowExecutionRequest,
    updating: api.UpdateWorkflowExecutionRequest,
) -> tuple[WorkflowRun, bool]:
    def opening(run: WorkflowRun, _: HistoryEvent) -> None:
        start.schedule_first_task(run)
        update.admit(run, updating.request)

    current = await session.current()
    if current is not None:
        if update.has_or_may_get_outcome(current, updating.request):
            return current, False
        if earlier := await _completed_earlier(session, current, updating):
            return earlier, False
    run, created = await start_or_join(session, starting, opening)
    if (
        current is not None
        and current.first_run_id == run.first_run_id
        and not update.has_or_may_get_outcome(run, updating.request)
    ):
        # The start is a repeat, and its run went on to the next without having done the update.
        return current, False
    return run, created


async def _completed_earlier(
    session: Session[WorkflowRun], run: WorkflowRun, request: api.UpdateWorkflowExecutionRequest
) -> WorkflowRun | None:
    """Return the chain's earlier run that has completed the update, if this is a repeat of it."""
    update_id = request.request.meta.update_id
    run_id = repeats.applied_by(run, repeats.Request.UPDATE, update_id)
    if not run_id or update.is_known(run, update_id):
        return None
    earlier = await session.find(run_id)
    if earlier is None or earlier.first_run_id != run.first_run_id:
        return None
    is_repeat = await session.evaluate(earlier, update.has_completed, request.request)
    return earlier if is_repeat else None


async def _admit_and_wait(
    session: Session[WorkflowRun], run: WorkflowRun, request: api.UpdateWorkflowExecutionRequest
) -> api.UpdateWorkflowExecutionResponse:
    await session.apply(run, update.admit, request.request)
    update_id, wanted = request.request.meta.update_id, request.wait_policy.lifecycle_stage
    return await _wait(session, run, update_id, wanted, api.UpdateWorkflowExecutionResponse)


async def _wait(
    session: Session[WorkflowRun],
    run: WorkflowRun,
    update_id: str,
    wanted: Stage.ValueType,
    response_type: type[_Response],
) -> _Response:
    waiting = update.waiting_for(run, update_id)
    wait_seconds = seconds_left(LONG_POLL_SECONDS)
    reached = await session.wait(
        run, lambda: update.stage(run, update_id, waiting) >= wanted, wait_seconds
    )
    if run.discarded:
        raise errors.Unavailable("workflow update was aborted")
    # An answer short of the stage makes SDKs ask again, which would outlast the caller's timeout.
    if not reached and wait_seconds < LONG_POLL_SECONDS:
        raise errors.DeadlineExceeded("the update did not reach its stage before the deadline")
    response = response_type(stage=update.stage(run, update_id, waiting))
    if context := update.nexus_context(run, update_id, waiting):
        serialization_context.write(response, context)
    reference = response.update_ref
    reference.update_id = update_id
    reference.workflow_execution.workflow_id = run.key.workflow_id
    reference.workflow_execution.run_id = run.run_id
    if response.stage == update.COMPLETED:
        response.outcome.CopyFrom(await session.evaluate(run, update.outcome, update_id, waiting))
    return response
