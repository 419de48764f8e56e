"""Completion callbacks: the URLs to which a workflow sends its outcome.

A callback stands by until its run closes, and is then scheduled. From there on its moves have no
events: an attempt succeeds, fails for good, or backs off and is scheduled again.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from temporalio.api.common.v1 import Callback, Link
from temporalio.api.enums.v1 import CallbackState, ContinueAsNewInitiator, RetryState
from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import FailedPrecondition
from tt_persist._api.text import cut
from tt_persist._api.times import set_ns
from tt_persist._cluster.nexus import SYSTEM_CALLBACK_URL
from tt_persist._cluster.nexus_pb2 import CompleteOperationRequest
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.workflow.callbacks_pb2 import LastCallbacks, StoredCallback
from tt_persist._kinds.workflow.machine import start
from tt_persist._kinds.workflow.machine.component import Component
from tt_persist._kinds.workflow.machine.fields import attributes_of, copy_set
from tt_persist._kinds.workflow.machine.links import link_to_event, link_to_request
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist._runtime.backoff import Backoff

CALLBACKS = Collection("k", "callbacks", StoredCallback)

_STANDBY = CallbackState.CALLBACK_STATE_STANDBY
_SCHEDULED = CallbackState.CALLBACK_STATE_SCHEDULED
_BACKING_OFF = CallbackState.CALLBACK_STATE_BACKING_OFF
_FAILED = CallbackState.CALLBACK_STATE_FAILED
_SUCCEEDED = CallbackState.CALLBACK_STATE_SUCCEEDED
_RETRY = ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_RETRY

_RETRIES = Backoff(first_seconds=1, max_seconds=3600)
_OUTCOME_WAITS = Backoff(first_seconds=20, max_seconds=3600)
"""How long a call may go without an outcome. It grows, so that a long line costs few commits."""
_MAX_ASKS_PAST_RETENTION = 10
"""How often a call is asked for before retention stops waiting for it, after about three hours."""


class Attempt(NamedTuple):
    """One attempt of one of a run's callbacks."""

    key: int
    number: int
    """The number of attempts before it."""


class Setback(NamedTuple):
    """Why an attempt did not succeed."""

    message: str
    is_final: bool


def attach(run: WorkflowRun, request: api.StartWorkflowExecutionRequest) -> None:
    """Answer a start with this open run, if that has room for the callbacks that it brings."""
    count, most = len(CALLBACKS.of(run)), run.step.limits.callbacks_per_run
    is_attaching = request.on_conflict_options.attach_completion_callbacks
    if is_attaching and len(request.completion_callbacks) > max(most - count, 0):
        raise FailedPrecondition(
            f"cannot attach more than {most} callbacks to a workflow "
            f"({count} callbacks already attached)"
        )
    start.attach(run, request)


def _apply_started(run: WorkflowRun, event: HistoryEvent) -> None:
    if callbacks := event.workflow_execution_started_event_attributes.completion_callbacks:
        _register(run, event, callbacks)


def _apply_options_updated(run: WorkflowRun, event: HistoryEvent) -> None:
    updated = event.workflow_execution_options_updated_event_attributes
    _register(run, event, updated.attached_completion_callbacks, updated.attached_request_id)


def _register(
    run: WorkflowRun, event: HistoryEvent, callbacks: Sequence[Callback], request_id: str = ""
) -> None:
    for callback in callbacks:
        stored = StoredCallback(attached_request_id=request_id)
        stored.info.state = _STANDBY
        stored.info.callback.CopyFrom(callback)
        stored.info.trigger.workflow_closed.SetInParent()
        stored.info.registration_time.CopyFrom(event.event_time)
        CALLBACKS.of(run).put(len(CALLBACKS.of(run)), stored)


def _hand_on(
    run: WorkflowRun,
    successor: WorkflowRun,
    initiator: ContinueAsNewInitiator.ValueType,
    has_continued: bool,
) -> None:
    """Start the next run with the callbacks, unless it is only the next of a cron schedule."""
    if (has_continued or initiator == _RETRY) and CALLBACKS.of(run):
        event = successor.events.get(1)
        carried = event.workflow_execution_started_event_attributes.completion_callbacks
        carried.extend(stored.info.callback for _, stored in CALLBACKS.of(run).numbered())
        _apply_started(successor, event)


def _has_heir(run: WorkflowRun) -> bool:
    """Say whether a continue-as-new, a retry or a reset of the closed run has its callbacks."""
    event = _closing_event(run)
    return (
        event.event_type == types.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW
        or getattr(attributes_of(event), "retry_state", 0) == RetryState.RETRY_STATE_IN_PROGRESS
        or bool(run.state.reset_run_id)
    )


def _schedule_all(run: WorkflowRun) -> None:
    if not _has_heir(run):
        for key, stored in CALLBACKS.of(run).numbered():
            _schedule(run, key, stored)


def _schedule(run: WorkflowRun, key: int, stored: StoredCallback) -> None:
    stored.info.state = _SCHEDULED
    stored.info.ClearField("next_attempt_schedule_time")
    # A call to a URL outlives its transfer task, so only the run's timer can make up for its loss.
    if not is_internal(stored.info.callback.nexus):
        stored.ask_count += 1
        stored.due_at_ns = run.step.now_ns + _OUTCOME_WAITS.ns_after(stored.ask_count)
        run.wake_by(stored.due_at_ns)
    CALLBACKS.of(run).put(key, stored)
    run.intents.append(WorkflowIntent(call_back=key))


def _wake(run: WorkflowRun) -> None:
    """Schedule the calls that are due, and put off the run's removal while any is under way."""
    state, now_ns = run.state, run.step.now_ns
    is_expired = state.retained_until_ns <= now_ns
    for key, stored in CALLBACKS.of(run).numbered():
        if 0 < stored.due_at_ns <= now_ns:
            _schedule(run, key, stored)
        elif stored.due_at_ns:
            run.wake_by(stored.due_at_ns)
        if is_expired and 0 < stored.ask_count <= _MAX_ASKS_PAST_RETENTION:
            state.retained_until_ns = max(state.retained_until_ns, stored.due_at_ns)


def _leave_behind(run: WorkflowRun) -> None:
    """Give the callbacks that are still owed a task which does not need the run."""
    owed = [
        LastCallbacks.Owed(callback=stored.info.callback.nexus, link=_link(run, stored))
        for _, stored in CALLBACKS.of(run).numbered()
        if stored.info.state in (_SCHEDULED, _BACKING_OFF)
    ]
    if owed:
        last = LastCallbacks(owed=owed, outcome=_outcome(run))
        run.intents.append(WorkflowIntent(call_back_last=last))


def is_internal(callback: Callback.Nexus) -> bool:
    """Say whether the callback completes a Nexus operation of this cluster, without HTTP."""
    return callback.url == SYSTEM_CALLBACK_URL


def scheduled(run: WorkflowRun, key: int) -> tuple[Attempt, Callback.Nexus] | None:
    """Return the callback's attempt that is to be made now, if it has one."""
    stored = CALLBACKS.of(run).get(key)
    if stored is None or stored.info.state != _SCHEDULED:
        return None
    return Attempt(key, stored.info.attempt), stored.info.callback.nexus


def _awaiting(run: WorkflowRun, attempt: Attempt) -> StoredCallback | None:
    stored = CALLBACKS.of(run).get(attempt.key)
    is_awaited = stored and (stored.info.state, stored.info.attempt) == (_SCHEDULED, attempt.number)
    return stored if is_awaited else None


def to_send(
    run: WorkflowRun, attempt: Attempt
) -> tuple[Callback.Nexus, CompleteOperationRequest] | None:
    """Return where the attempt goes and what it says, unless it has been made already."""
    if (stored := _awaiting(run, attempt)) is None:
        return None
    completion = _outcome(run)
    completion.links.append(_link(run, stored))
    return stored.info.callback.nexus, completion


def record(run: WorkflowRun, attempt: Attempt, setback: Setback | None) -> None:
    """Note how an attempt has ended, unless that is known already."""
    if (stored := _awaiting(run, attempt)) is None:
        return
    info, now_ns = stored.info, run.step.now_ns
    info.attempt += 1
    info.ClearField("last_attempt_failure")
    set_ns(info.last_attempt_complete_time, now_ns)
    stored.due_at_ns = stored.ask_count = 0
    if setback is None:
        info.state = _SUCCEEDED
    else:
        max_bytes = run.step.limits.retry_failure_bytes
        info.last_attempt_failure.message = cut(setback.message, max_bytes)
        info.last_attempt_failure.application_failure_info.non_retryable = setback.is_final
        info.state = _FAILED if setback.is_final else _BACKING_OFF
    if info.state == _BACKING_OFF:
        stored.due_at_ns = now_ns + _RETRIES.ns_after(info.attempt)
        set_ns(info.next_attempt_schedule_time, stored.due_at_ns)
    CALLBACKS.of(run).put(attempt.key, stored)
    # Setting the timer afresh spares the commit of a needless wake.
    if not _has_other_due(run, attempt.key):
        run.wake_at_ns = run.state.retained_until_ns
    if stored.due_at_ns:
        run.wake_by(stored.due_at_ns)


def _has_other_due(run: WorkflowRun, key: int) -> bool:
    entries = CALLBACKS.of(run)
    # They are called in order, so the search is shortest from the end.
    others = (entries.get(other) for other in reversed(range(len(entries))) if other != key)
    return any(stored and stored.due_at_ns for stored in others)


def _closing_event(run: WorkflowRun) -> HistoryEvent:
    return run.events.get(run.events.next_id - 1)


def _outcome(run: WorkflowRun) -> CompleteOperationRequest:
    """Word the run's end for a third party, which learns no reason for a termination."""
    event = _closing_event(run)
    ended, outcome = attributes_of(event), CompleteOperationRequest(close_time=event.event_time)
    set_ns(outcome.start_time, run.state.started_at_ns)
    match event.event_type:
        case types.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED if ended.result.payloads:
            outcome.result.CopyFrom(ended.result.payloads[0])
        case types.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED:
            outcome.failure.CopyFrom(ended.failure)
        case types.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED:
            outcome.cancellation.message = "operation canceled"
            outcome.cancellation.canceled_failure_info.SetInParent()
            copy_set(outcome.cancellation.canceled_failure_info, ended, "details")
        case types.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED:
            outcome.failure.message = "operation terminated"
            outcome.failure.terminated_failure_info.SetInParent()
        case types.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT:
            outcome.failure.message = "operation exceeded internal timeout"
            outcome.failure.timeout_failure_info.SetInParent()
    return outcome


def _link(run: WorkflowRun, stored: StoredCallback) -> Link:
    """Return a link to the event that brought the callback."""
    if request_id := stored.attached_request_id:
        return link_to_request(run, request_id, types.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED)
    return link_to_event(run, 1, types.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED)


def owed(run: WorkflowRun) -> Iterator[WorkflowIntent]:
    """Yield a closed run's transfer tasks whose loss its timer would not make up for."""
    for key, stored in CALLBACKS.of(run).numbered():
        if stored.info.state == _SCHEDULED and not stored.due_at_ns:
            yield WorkflowIntent(call_back=key)


def _describe(run: WorkflowRun, response: api.DescribeWorkflowExecutionResponse) -> None:
    response.callbacks.extend(stored.info for _, stored in CALLBACKS.of(run).numbered())


COMPONENT = Component(
    collections=[CALLBACKS],
    events={
        types.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED: _apply_started,
        types.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED: _apply_options_updated,
    },
    on_successor=_hand_on,
    on_close=_schedule_all,
    wake_closed=_wake,
    on_expiry=_leave_behind,
    on_delete=_leave_behind,
    describe=_describe,
)
