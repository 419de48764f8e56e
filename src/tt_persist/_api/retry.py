"""Retry policies: their checks, defaults and arithmetic."""

from temporalio.api.common.v1 import RetryPolicy
from temporalio.api.enums.v1 import RetryState, TimeoutType
from temporalio.api.failure.v1 import Failure

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.times import MAX_DURATION_NS, SECOND_NS, duration_ns, set_ns

_TIMEOUT_PREFIX = "TemporalTimeout:"
TIMEOUT_NAMES = {
    TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE: "StartToClose",
    TimeoutType.TIMEOUT_TYPE_HEARTBEAT: "Heartbeat",
    TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START: "ScheduleToStart",
    TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE: "ScheduleToClose",
}
RETRIED_TIMEOUTS = (TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE, TimeoutType.TIMEOUT_TYPE_HEARTBEAT)


def check_retry_policy(policy: RetryPolicy) -> None:
    """Refuse an invalid policy. Unset fields pass, since they take their defaults."""
    if policy.maximum_attempts == 1:
        return
    initial_ns = duration_ns(policy.initial_interval)
    maximum_ns = duration_ns(policy.maximum_interval)
    if initial_ns < 0:
        raise InvalidArgument("invalid InitialInterval set on retry policy: negative duration")
    if policy.backoff_coefficient != 0 and not policy.backoff_coefficient >= 1:
        raise InvalidArgument("BackoffCoefficient cannot be less than 1 on retry policy.")
    if maximum_ns < 0:
        raise InvalidArgument("invalid MaximumInterval set on retry policy: negative duration")
    if 0 < maximum_ns < (initial_ns or SECOND_NS):
        raise InvalidArgument(
            "MaximumInterval cannot be less than InitialInterval on retry policy."
        )
    if policy.maximum_attempts < 0:
        raise InvalidArgument("MaximumAttempts cannot be negative on retry policy.")
    for name in policy.non_retryable_error_types:
        timeout = name.removeprefix(_TIMEOUT_PREFIX)
        if timeout != name and timeout not in (*TIMEOUT_NAMES.values(), *TimeoutType.keys()):
            raise InvalidArgument(f"Invalid timeout type value: {timeout}.")


def fill_retry_defaults(policy: RetryPolicy) -> None:
    initial_ns = duration_ns(policy.initial_interval)
    if not initial_ns:
        policy.initial_interval.seconds, initial_ns = 1, SECOND_NS
    if not duration_ns(policy.maximum_interval):
        set_ns(policy.maximum_interval, min(100 * initial_ns, MAX_DURATION_NS))
    if not policy.backoff_coefficient:
        policy.backoff_coefficient = 2.0


def retry_interval_ns(policy: RetryPolicy, attempt: int) -> int:
    """Return the policy's backoff after this attempt, counted from 1."""
    maximum_ns = duration_ns(policy.maximum_interval) or MAX_DURATION_NS
    try:
        growth = policy.backoff_coefficient ** (attempt - 1)
        return min(int(duration_ns(policy.initial_interval) * growth), maximum_ns)
    except OverflowError:
        return maximum_ns


def plan_retry(
    policy: RetryPolicy,
    attempt: int,
    failure: Failure,
    time_left_ns: int | None,
    *,
    cap_next_delay: bool = False,
) -> tuple[RetryState.ValueType, int]:
    """Say whether another attempt follows this failed one, and after how many nanoseconds.

    A failure may name its own delay, which the policy's maximum caps only with `cap_next_delay`.
    """
    if not _is_retryable(policy, failure):
        return RetryState.RETRY_STATE_NON_RETRYABLE_FAILURE, 0
    if 0 < policy.maximum_attempts <= attempt:
        return RetryState.RETRY_STATE_MAXIMUM_ATTEMPTS_REACHED, 0
    wait_ns = duration_ns(failure.application_failure_info.next_retry_delay)
    if wait_ns <= 0:
        wait_ns = retry_interval_ns(policy, attempt)
    elif cap_next_delay:
        wait_ns = min(wait_ns, duration_ns(policy.maximum_interval))
    if time_left_ns is not None and wait_ns > time_left_ns:
        return RetryState.RETRY_STATE_TIMEOUT, 0
    return RetryState.RETRY_STATE_IN_PROGRESS, wait_ns


def _is_retryable(policy: RetryPolicy, failure: Failure) -> bool:
    match failure.WhichOneof("failure_info"):
        case "terminated_failure_info" | "canceled_failure_info":
            return False
        case "timeout_failure_info":
            timeout = failure.timeout_failure_info.timeout_type
            if timeout not in RETRIED_TIMEOUTS:
                return False
            return _TIMEOUT_PREFIX + TIMEOUT_NAMES[timeout] not in policy.non_retryable_error_types
        case "server_failure_info":
            return not failure.server_failure_info.non_retryable
        case "application_failure_info":
            info = failure.application_failure_info
            return not info.non_retryable and info.type not in policy.non_retryable_error_types
    return True
