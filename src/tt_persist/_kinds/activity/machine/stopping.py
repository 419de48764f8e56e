"""A client's requests to cancel, terminate or delete a standalone activity."""

from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import activity_pb2 as enums
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import FailedPrecondition
from tt_persist._api.text import camel_case, text_payloads
from tt_persist._kinds.activity.machine.run import ActivityRun

_REQUESTED = 1
"""What stands for the ID of the event that requested cancellation, since there is no history."""


def request_cancel(run: ActivityRun, request: api.RequestCancelActivityExecutionRequest) -> None:
    """Tell a running attempt in its next heartbeat's reply. With none, end the activity."""
    activity, cancellation = run.state.activity, run.state.cancellation
    if cancellation.request_id == request.request_id:
        return
    _refuse_if_closed(run)
    if earlier_id := cancellation.request_id:
        raise FailedPrecondition(f"cancellation already requested with request ID {earlier_id}")
    cancellation.request_id = request.request_id
    cancellation.identity, cancellation.reason = request.identity, request.reason
    activity.cancel_requested_event_id = _REQUESTED
    if not activity.started_at_ns:
        cancel_unstarted(run)


def cancel_unstarted(run: ActivityRun) -> None:
    end_canceled(run, text_payloads(run.state.cancellation.reason))


def end_canceled(run: ActivityRun, details: Payloads | None) -> None:
    failure = run.state.outcome.failure
    failure.message = "Activity canceled"
    failure.canceled_failure_info.identity = run.state.cancellation.identity
    if details is not None:
        failure.canceled_failure_info.details.CopyFrom(details)
    run.close(enums.ACTIVITY_EXECUTION_STATUS_CANCELED)


def terminate(run: ActivityRun, request: api.TerminateActivityExecutionRequest) -> None:
    state = run.state
    if earlier_id := state.termination_request_id:
        if earlier_id != request.request_id:
            raise FailedPrecondition(f"already terminated with request ID {earlier_id}")
        return
    _refuse_if_closed(run)
    state.termination_request_id = request.request_id
    end_terminated(run, request.reason, request.identity)


def end_terminated(run: ActivityRun, reason: str, identity: str = "") -> None:
    failure = run.state.outcome.failure
    failure.message, failure.terminated_failure_info.identity = reason, identity
    run.close(enums.ACTIVITY_EXECUTION_STATUS_TERMINATED)


def delete(run: ActivityRun, request: api.DeleteActivityExecutionRequest) -> None:
    run.delete = True


def invalid_transition(state_name: str) -> FailedPrecondition:
    return FailedPrecondition(f"invalid transition from {state_name}")


def _refuse_if_closed(run: ActivityRun) -> None:
    if not run.is_open:
        name = enums.ActivityExecutionStatus.Name(run.state.status)
        raise invalid_transition(camel_case(name, "ACTIVITY_EXECUTION_STATUS_"))
