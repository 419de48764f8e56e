"""An activity's attempts: their starts, heartbeats, timeouts, retries and pauses.

This machine needs no workflow. It changes a `PendingActivity`, and leaves three things to whoever
owns the activity: to queue each attempt that is offered, to act at `next_deadline_ns`, and to close
the activity when it succeeds or is not retried.
"""

from collections.abc import Callable
from typing import NamedTuple

from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import RetryState, TimeoutType
from temporalio.api.failure.v1 import Failure

from tt_persist._api.failures import shortened
from tt_persist._api.retry import RETRIED_TIMEOUTS, TIMEOUT_NAMES, plan_retry
from tt_persist._api.times import set_ns
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.base.moves import Moves

QUEUED, RUNNING, BACKING_OFF = "queued", "running", "backing off"
PAUSED, PAUSE_REQUESTED = "paused", "pause requested"

MOVES = Moves(
    "activity's attempt",
    {
        QUEUED: {"start": RUNNING, "postpone": BACKING_OFF, "pause": PAUSED},
        RUNNING: {
            "heartbeat": RUNNING,
            "retry": BACKING_OFF,
            "pause": PAUSE_REQUESTED,
            "undo_start": QUEUED,
        },
        BACKING_OFF: {"offer": QUEUED, "postpone": BACKING_OFF, "pause": PAUSED},
        PAUSE_REQUESTED: {
            "heartbeat": PAUSE_REQUESTED,
            "retry": PAUSED,
            "unpause": RUNNING,
            "undo_start": PAUSED,
        },
        PAUSED: {"postpone": PAUSED, "unpause": BACKING_OFF},
    },
)
"""Each move is the function of that name, which raises `IllegalMove` in any other phase."""

RETRYING = RetryState.RETRY_STATE_IN_PROGRESS
MayPause = Callable[[PendingActivity], object]
"""The owner's chance to pause an activity whose attempt has failed, before the retry is decided."""


class TimedOut(NamedTuple):
    """The outcome of an activity that has timed out and is not retried."""

    failure: Failure
    retry_state: RetryState.ValueType


def phase_of(activity: PendingActivity) -> str:
    if activity.HasField("pause"):
        return PAUSE_REQUESTED if activity.started_at_ns else PAUSED
    if activity.started_at_ns:
        return RUNNING
    return BACKING_OFF if activity.backing_off else QUEUED


def offer(activity: PendingActivity) -> None:
    """End the backoff. The caller queues the attempt."""
    MOVES.after(phase_of(activity), "offer")
    activity.backing_off = False


def start(
    activity: PendingActivity, now_ns: int, request_id: str, identity: str, build_id: str
) -> None:
    MOVES.after(phase_of(activity), "start")
    activity.started_at_ns = now_ns
    activity.request_id, activity.identity, activity.build_id = request_id, identity, build_id


def undo_start(activity: PendingActivity) -> None:
    """Forget a start that reached no worker. The attempt keeps its number and its time."""
    activity.backing_off = MOVES.after(phase_of(activity), "undo_start") == PAUSED
    activity.started_at_ns = 0
    activity.request_id = activity.identity = activity.build_id = ""
    _finish_reset(activity)


def heartbeat(
    activity: PendingActivity, now_ns: int, details: Payloads | None, identity: str = ""
) -> None:
    MOVES.after(phase_of(activity), "heartbeat")
    activity.ClearField("heartbeat_details")
    if details is not None:
        activity.heartbeat_details.CopyFrom(details)
    activity.heartbeat_at_ns = now_ns
    if identity and identity != activity.identity:
        activity.heartbeat_identity = identity


def forget_heartbeat(activity: PendingActivity) -> None:
    activity.ClearField("heartbeat_details")
    activity.heartbeat_at_ns = 0


def retry(
    activity: PendingActivity,
    now_ns: int,
    failure: Failure,
    max_failure_bytes: int,
    may_pause: MayPause | None = None,
) -> RetryState.ValueType:
    """End the running attempt with a failure, and return `RETRYING` or why no attempt follows."""
    if activity.cancel_requested_event_id:
        return RetryState.RETRY_STATE_CANCEL_REQUESTED
    MOVES.after(phase_of(activity), "retry")
    expires_at_ns = deadlines_ns(activity)[0]
    time_left_ns = expires_at_ns - now_ns if expires_at_ns else None
    state, wait_ns = plan_retry(activity.retry_policy, activity.attempt, failure, time_left_ns)
    if state == RetryState.RETRY_STATE_NON_RETRYABLE_FAILURE:
        return state
    if may_pause is not None:
        may_pause(activity)
    if activity.HasField("pause"):
        # A worker ends a paused attempt by failing it, which must not use up the last one.
        activity.backing_off = True
    elif state == RETRYING:
        _back_off(activity, now_ns + wait_ns)
    else:
        return state
    activity.attempt += 1
    activity.last_attempt_ended_at_ns = now_ns
    activity.started_at_ns, activity.request_id = 0, ""
    activity.last_failure.CopyFrom(shortened(failure, max_failure_bytes))
    return RETRYING


def postpone(activity: PendingActivity, due_ns: int) -> None:
    """Give an attempt that has not started a new time, which makes any queued task of it stale."""
    MOVES.after(phase_of(activity), "postpone")
    _back_off(activity, due_ns)
    activity.ClearField("last_failure")


def _back_off(activity: PendingActivity, due_ns: int) -> None:
    activity.backing_off, activity.attempt_scheduled_at_ns = True, due_ns
    _finish_reset(activity)


def _finish_reset(activity: PendingActivity) -> None:
    """Do the part of a reset that had to wait until no attempt was running."""
    if activity.drops_heartbeat:
        forget_heartbeat(activity)
    activity.was_reset = activity.drops_heartbeat = False


def pause(activity: PendingActivity, now_ns: int) -> None:
    """Stop timeouts from passing and attempts from starting. A running attempt may still end."""
    activity.backing_off = MOVES.after(phase_of(activity), "pause") == PAUSED
    set_ns(activity.pause.pause_time, now_ns)


def unpause(activity: PendingActivity) -> None:
    MOVES.after(phase_of(activity), "unpause")
    activity.ClearField("pause")


def deadlines_ns(activity: PendingActivity) -> tuple[int, int, int]:
    """Return when the activity, its current phase and its heartbeat run out. Zero means never."""
    whole = activity.schedule_to_close_ns and (
        activity.scheduled_at_ns + activity.schedule_to_close_ns
    )
    if started_at_ns := activity.started_at_ns:
        heard_at_ns = max(started_at_ns, activity.heartbeat_at_ns)
        silence = activity.heartbeat_ns and heard_at_ns + activity.heartbeat_ns
        return whole, started_at_ns + activity.start_to_close_ns, silence
    if activity.backing_off:
        return whole, activity.attempt_scheduled_at_ns, 0
    queued_ns = activity.schedule_to_start_ns
    return whole, queued_ns and activity.attempt_scheduled_at_ns + queued_ns, 0


def next_deadline_ns(activity: PendingActivity) -> int:
    """Return the earliest deadline, or zero if there is none."""
    return 0 if activity.HasField("pause") else min(filter(None, deadlines_ns(activity)), default=0)


def next_timeout(activity: PendingActivity) -> Failure | None:
    """Return the timeout that passes at the next deadline, or None if a backoff ends then."""
    whole_ns, phase_ns, _ = deadlines_ns(activity)
    due_ns = next_deadline_ns(activity)
    if due_ns == phase_ns and not activity.started_at_ns:
        if activity.backing_off:
            return None
        timeout = TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START
    elif due_ns == whole_ns:
        timeout = TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE
    elif due_ns == phase_ns:
        timeout = TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE
    else:
        timeout = TimeoutType.TIMEOUT_TYPE_HEARTBEAT
    failure = Failure(message=f"activity {TIMEOUT_NAMES[timeout]} timeout")
    failure.timeout_failure_info.timeout_type = timeout
    return failure


def reach_deadline(
    activity: PendingActivity,
    now_ns: int,
    max_failure_bytes: int,
    may_pause: MayPause | None = None,
) -> TimedOut | None:
    """Act on the next deadline. Unless the activity times out, it is queued or backs off."""
    if (failure := next_timeout(activity)) is None:
        offer(activity)
        return None
    info, state = failure.timeout_failure_info, RetryState.RETRY_STATE_TIMEOUT
    timeout, failure.source = info.timeout_type, "Server"
    if timeout in RETRIED_TIMEOUTS or activity.cancel_requested_event_id:
        state = retry(activity, now_ns, failure, max_failure_bytes, may_pause)
    if state == RETRYING:
        return None
    never_started = timeout == TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START
    if state == RetryState.RETRY_STATE_TIMEOUT and not never_started:
        info.timeout_type = TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE
        failure.message = (
            "Not enough time to schedule next retry before activity ScheduleToClose timeout, "
            "giving up retrying"
        )
    if activity.HasField("heartbeat_details"):
        info.last_heartbeat_details.CopyFrom(activity.heartbeat_details)
    if activity.HasField("last_failure"):
        failure.cause.CopyFrom(activity.last_failure)
    return TimedOut(failure, state)
