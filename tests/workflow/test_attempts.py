"""An activity's attempts, with no workflow."""

import itertools

import pytest
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import RetryState, TimeoutType
from temporalio.api.failure.v1 import Failure

from tests.scenarios import commands as c
from tt_persist._api.retry import fill_retry_defaults
from tt_persist._api.times import SECOND_NS as S
from tt_persist._kinds.base import attempts
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.base.moves import IllegalMove

FAILURE, FAILURE_BYTES = Failure(**c.failure()), 200
DETAILS = Payloads(**c.payloads("half"))
MOVES = {
    "offer": attempts.offer,
    "start": lambda activity, now_ns=S: attempts.start(activity, now_ns, "request", "worker", ""),
    "heartbeat": lambda activity: attempts.heartbeat(activity, S, None),
    "retry": lambda activity, now_ns=S: attempts.retry(activity, now_ns, FAILURE, FAILURE_BYTES),
    "postpone": lambda activity: attempts.postpone(activity, 9 * S),
    "pause": lambda activity: attempts.pause(activity, S),
    "unpause": attempts.unpause,
}
WAYS_INTO = {
    attempts.QUEUED: [],
    attempts.RUNNING: ["start"],
    attempts.BACKING_OFF: ["start", "retry"],
    attempts.PAUSE_REQUESTED: ["start", "pause"],
    attempts.PAUSED: ["pause"],
}


def scheduled(**fields):
    """Return an activity that was scheduled at the first second."""
    activity = PendingActivity(
        attempt=1, scheduled_at_ns=S, attempt_scheduled_at_ns=S, start_to_close_ns=60 * S, **fields
    )
    fill_retry_defaults(activity.retry_policy)
    return activity


def reach_deadline(activity):
    return attempts.reach_deadline(activity, attempts.next_deadline_ns(activity), FAILURE_BYTES)


@pytest.mark.parametrize(("phase", "move"), list(itertools.product(attempts.MOVES.table, MOVES)))
def test_each_move_does_what_the_table_says(phase, move):
    activity = scheduled()
    for earlier in WAYS_INTO[phase]:
        MOVES[earlier](activity)
    assert attempts.phase_of(activity) == phase
    if move in attempts.MOVES.table[phase]:
        MOVES[move](activity)
        assert attempts.phase_of(activity) == attempts.MOVES.table[phase][move]
    else:
        with pytest.raises(IllegalMove, match=f"{move} is illegal .* '{phase}'"):
            MOVES[move](activity)


def test_retries_back_off_until_the_attempts_are_used_up():
    activity, offered_at_ns = scheduled(retry_policy={"maximum_attempts": 4}), [S]
    MOVES["start"](activity)
    while (state := MOVES["retry"](activity, offered_at_ns[-1])) == attempts.RETRYING:
        offered_at_ns.append(attempts.next_deadline_ns(activity))
        assert reach_deadline(activity) is None
        MOVES["start"](activity, offered_at_ns[-1])
    assert offered_at_ns == [S, 2 * S, 4 * S, 8 * S]
    assert state == RetryState.RETRY_STATE_MAXIMUM_ATTEMPTS_REACHED


def test_a_heartbeat_postpones_its_timeout_whose_failure_carries_the_details():
    activity = scheduled(heartbeat_ns=5 * S, retry_policy={"maximum_attempts": 1})
    MOVES["start"](activity)
    attempts.heartbeat(activity, 4 * S, DETAILS)
    assert attempts.next_deadline_ns(activity) == 9 * S
    info = reach_deadline(activity).failure.timeout_failure_info
    assert info.timeout_type == TimeoutType.TIMEOUT_TYPE_HEARTBEAT
    assert info.last_heartbeat_details == DETAILS


def test_an_attempt_that_no_worker_starts_times_out_and_is_not_retried():
    failure, state = reach_deadline(scheduled(schedule_to_start_ns=5 * S))
    assert failure.timeout_failure_info.timeout_type == TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START
    assert state == RetryState.RETRY_STATE_TIMEOUT


def test_a_timed_out_attempt_is_retried_within_the_activitys_own_timeout():
    activity = scheduled(schedule_to_close_ns=100 * S)
    MOVES["start"](activity)
    assert reach_deadline(activity) is None
    assert reach_deadline(activity) is None
    MOVES["start"](activity, 62 * S)
    assert (activity.attempt, attempts.next_deadline_ns(activity)) == (2, 101 * S)
    failure = reach_deadline(activity).failure
    assert failure.timeout_failure_info.timeout_type == TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE
    assert failure.cause.message == "activity StartToClose timeout"


def test_a_pause_stops_the_timeouts_and_does_not_use_up_the_last_attempt():
    activity = scheduled(retry_policy={"maximum_attempts": 1})
    MOVES["start"](activity)
    MOVES["pause"](activity)
    assert attempts.next_deadline_ns(activity) == 0
    assert MOVES["retry"](activity) == attempts.RETRYING


def test_a_request_to_cancel_stops_retries():
    activity = scheduled(cancel_requested_event_id=1)
    MOVES["start"](activity)
    assert MOVES["retry"](activity) == RetryState.RETRY_STATE_CANCEL_REQUESTED
