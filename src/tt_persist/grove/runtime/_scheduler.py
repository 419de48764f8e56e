"""Schedules a workflow's activities, with timeouts that tell a slow worker from a dead one."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import exceptions, workflow
from temporalio.common import RawValue, RetryPolicy

from tt_persist.grove.runtime import _attempts as attempts
from tt_persist.grove.runtime import _wire as wire
from tt_persist.grove.runtime._activities import MAX_ATTEMPT_LENGTH, Activity

RESULT_TOO_LARGE = "PayloadsTooLarge"
"""The SDK's error for a result over the server's limit. Another attempt would give the same."""

_HEARTBEAT_TIMEOUT_ERROR = "TemporalTimeout:Heartbeat"


class Scheduler:
    """The activities that one run has under way."""

    def __init__(self) -> None:
        self._handles: list[workflow.ActivityHandle[Any]] = []

    @property
    def is_idle(self) -> bool:
        return not self._handles

    def cancel_all(self) -> None:
        for handle in self._handles:
            handle.cancel()

    async def execute(
        self,
        activity: Activity[Any, Any],
        arguments: list[RawValue],
        policy: RetryPolicy,
        activity_id: str | None,
        may_reschedule: Callable[[], bool],
    ) -> RawValue:
        """Run an activity under its retry policy, and return its result."""
        silence = attempts.HEARTBEAT_TIMEOUT
        # A service's worker that never heartbeats may be dead or only slow. Rather than repeat a
        # slow operation for ever, each attempt that times out doubles the wait for the next.
        doubles = may_reschedule() and not (
            activity.timeout or activity.heartbeats or policy.maximum_attempts
        )
        declared = policy.non_retryable_error_types or ()
        permanent = [*declared, RESULT_TOO_LARGE]
        if doubles:
            permanent.append(_HEARTBEAT_TIMEOUT_ERROR)
        while True:
            handle = workflow.start_activity(
                activity.name,
                args=arguments,
                activity_id=activity_id,
                task_queue=activity.task_queue,
                start_to_close_timeout=activity.timeout or MAX_ATTEMPT_LENGTH,
                heartbeat_timeout=_heartbeat_timeout(activity, silence),
                retry_policy=replace(policy, non_retryable_error_types=permanent),
                # An attempt that has begun may yet succeed, and then has to be compensated.
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
                result_type=RawValue,
            )
            self._handles.append(handle)
            try:
                return await handle or wire.NO_PAYLOAD
            except exceptions.ActivityError as error:
                # The history decides, and not `doubles`: the settings may have been edited since.
                is_ours = _was_left_unretried(error) and _HEARTBEAT_TIMEOUT_ERROR not in declared
                if not (is_ours and may_reschedule()):
                    raise
            finally:
                self._handles.remove(handle)
            silence *= 2


def _heartbeat_timeout(activity: Activity[Any, Any], silence: timedelta) -> timedelta | None:
    if activity.timeout is None or (activity.heartbeats and activity.timeout > silence):
        return silence
    return None


def _was_left_unretried(error: exceptions.ActivityError) -> bool:
    """Say whether a heartbeat timeout ended the activity because it was listed as non-retryable."""
    return (
        error.retry_state == exceptions.RetryState.NON_RETRYABLE_FAILURE
        and isinstance(error.cause, exceptions.TimeoutError)
        and error.cause.type == exceptions.TimeoutType.HEARTBEAT
    )
