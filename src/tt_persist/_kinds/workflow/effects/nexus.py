"""Sending a workflow's requests to Nexus handlers, and taking in what they answer."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from google.protobuf.empty_pb2 import Empty
from temporalio.api.nexus.v1 import Request
from temporalio.api.workflowservice import v1 as api

from tt_persist._api import errors
from tt_persist._api.nexus import failures
from tt_persist._cluster import nexus
from tt_persist._cluster.calls import Target
from tt_persist._cluster.endpoints import Endpoints
from tt_persist._cluster.nexus_http import call_url
from tt_persist._cluster.nexus_pb2 import CallbackToken, CompleteOperationRequest, NexusOutcome
from tt_persist._kinds.base.engine import Engine, HistoryDependencies
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.workflow.calls import RECORD_NEXUS_ATTEMPT
from tt_persist._kinds.workflow.components.nexus import commands, requests
from tt_persist._kinds.workflow.effects.applying import apply_if_found, knowing
from tt_persist._kinds.workflow.effects.nexus_cancels import CancelsUnderWay
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.nexus_pb2 import OperationAttempt, RecordAttemptRequest
from tt_persist._runtime.deadlines import deadline
from tt_persist.execution import WorkflowKey
from tt_persist.namespaces import NamespaceState

_Result = TypeVar("_Result")
_RECORD_SECONDS = 10.0
_RECORD_PAUSES_SECONDS = (0.1, 1.0)


async def knowing_endpoints(
    engine: Engine,
    request: api.RespondWorkflowTaskCompletedRequest,
    transition: Callable[..., _Result],
) -> Callable[..., _Result]:
    """Return the transition in a form that knows the endpoints which the commands name."""
    ids = {}
    for name in commands.endpoints_in(request):
        found = await engine.deps.per_host(Endpoints).by_name(name)
        ids[name] = found.endpoint.id if found else ""
        if found is None:
            break  # Its command fails the task, and each name that is missed costs a call.
    return knowing(commands.ENDPOINT_IDS, ids, transition)


async def call_handler(
    engine: Engine, key: WorkflowKey, run_id: str, attempt: OperationAttempt
) -> None:
    """Begin an attempt, for which the transfer queue does not wait."""
    attempt_key = (run_id, attempt.scheduled_event_id, attempt.is_cancel, attempt.number)
    work = partial(_cancel if attempt.is_cancel else _attempt, engine, key, run_id, attempt)
    engine.deps.detached.start(attempt.endpoint_id, attempt_key, work)


@handles(RECORD_NEXUS_ATTEMPT)
async def record_attempt(engine: Engine, target: Target, request: RecordAttemptRequest) -> Empty:
    async with engine.open(WorkflowRun, target) as session:
        if (run := await session.find(request.run_id)) is not None:
            await session.apply(run, requests.record_outcome, request.attempt, request.outcome)
    return Empty()


@handles(nexus.COMPLETE_OPERATION)
async def complete_operation(
    engine: Engine, target: Target, request: CompleteOperationRequest
) -> Empty:
    signing_key = await engine.deps.per_host(Endpoints).signing_key()
    token = nexus.verify_callback_token(request.callback_token, signing_key)
    key = WorkflowKey(token.namespace_id, token.workflow_id)
    await engine.deps.per_host(CancelsUnderWay).wait_for(key, token.scheduled_event_id)
    async with engine.open(WorkflowRun, target) as session:
        # The token's own run is current for as long as it is open. After a reset another is, and
        # has the operation under the same event ID and request ID.
        await session.apply(await session.load(), requests.complete, token, request)
    return Empty()


async def _cancel(engine: Engine, key: WorkflowKey, run_id: str, attempt: OperationAttempt) -> None:
    with engine.deps.per_host(CancelsUnderWay).sending(key, attempt.scheduled_event_id):
        await _attempt(engine, key, run_id, attempt)


async def _attempt(
    engine: Engine, key: WorkflowKey, run_id: str, attempt: OperationAttempt
) -> None:
    deps, loop = engine.deps, asyncio.get_running_loop()
    if (prepared := await apply_if_found(engine, key, run_id, requests.prepare, attempt)) is None:
        return
    deadline.set(loop.time() + prepared.timeout_seconds)
    token = CallbackToken(
        namespace_id=key.namespace_id,
        workflow_id=key.workflow_id,
        run_id=run_id,
        scheduled_event_id=attempt.scheduled_event_id,
        request_id=prepared.request.start_operation.request_id,
    )
    try:
        outcome = await _send(deps, attempt.endpoint_id, prepared.request, token)
    except errors.DeadlineExceeded:
        outcome = NexusOutcome(failure=failures.upstream_timeout())
    except errors.ResourceExhausted as error:
        outcome = _handler_error("RESOURCE_EXHAUSTED", error.message)
    except errors.ServiceError as error:
        outcome = _handler_error("UNAVAILABLE", error.message)
    report = RecordAttemptRequest(run_id=run_id, attempt=attempt, outcome=outcome)
    await _record(deps, Target(key.namespace_id, key.workflow_id), report)


async def _send(
    deps: HistoryDependencies, endpoint_id: str, request: Request, token: CallbackToken
) -> NexusOutcome:
    """Send a request to wherever its endpoint now leads. The outcome is never `timed_out`."""
    endpoints = deps.per_host(Endpoints)
    # As in Temporal, an endpoint that is made anew under its name takes over its operations.
    found = await endpoints.by_id(endpoint_id) or await endpoints.by_name(request.endpoint)
    if found is None:
        return _handler_error("NOT_FOUND", "endpoint not registered")
    if request.HasField("start_operation"):
        signed = nexus.sign_callback_token(token, await endpoints.signing_key())
        request.start_operation.callback = nexus.SYSTEM_CALLBACK_URL
        request.start_operation.callback_header[nexus.CALLBACK_TOKEN_HEADER] = signed
    target = found.endpoint.spec.target
    if target.HasField("external"):
        outcome = await call_url(deps, target.external.url, request)
        if outcome.timed_out:
            return NexusOutcome(failure=failures.call_error("request timed out", retryable=True))
        return outcome
    namespace = await deps.namespaces.get_by_id(found.namespace_id)
    if namespace is None or namespace.state is NamespaceState.DELETED:
        return _handler_error("NOT_FOUND", "the endpoint's namespace has been deleted")
    queue = Target(namespace.id, target.worker.task_queue)
    outcome = await deps.matching.call(nexus.DISPATCH_NEXUS_TASK, queue, request)
    return NexusOutcome(failure=failures.upstream_timeout()) if outcome.timed_out else outcome


async def _record(deps: HistoryDependencies, target: Target, report: RecordAttemptRequest) -> None:
    """Give an outcome to whichever host has the run by now. If it is lost, a handler runs again."""
    deadline.set(asyncio.get_running_loop().time() + _RECORD_SECONDS)
    for seconds in _RECORD_PAUSES_SECONDS:
        with contextlib.suppress(errors.Unavailable, errors.ResourceExhausted):
            await deps.history.call(RECORD_NEXUS_ATTEMPT, target, report)
            return
        await deps.gate.pause(seconds)
    await deps.history.call(RECORD_NEXUS_ATTEMPT, target, report)


def _handler_error(error_type: str, message: str) -> NexusOutcome:
    return NexusOutcome(failure=failures.handler_error(error_type, message))
