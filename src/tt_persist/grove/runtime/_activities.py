"""Defines how a workflow calls an activity, and how a worker performs or relays one."""

import inspect
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from temporalio import activity, exceptions, workflow
from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue, RetryPolicy, WorkflowIDConflictPolicy

from tt_persist.grove._language.source import GroveError
from tt_persist.grove.runtime import _attempts as attempts
from tt_persist.grove.runtime import _effects as effects
from tt_persist.grove.runtime import _wire as wire

if TYPE_CHECKING:
    from tt_persist.grove.runtime._flow import Flow

MAX_ATTEMPT_LENGTH = timedelta(days=365)
"""The start-to-close timeout of an activity that has none, because Temporal requires one."""

_HEARTBEAT_TIMEOUT_ERROR = "TemporalTimeout:Heartbeat"

Input = TypeVar("Input")
Output = TypeVar("Output")


@dataclass(frozen=True, kw_only=True)
class Activity(Generic[Input, Output]):
    """One of Grove's activities, or an operation of a service.

    `name` is its Temporal activity type. `input` and `output` are the type hints against which its
    argument and its result are checked.
    """

    name: str
    task_queue: str
    input: Any
    output: Any
    timeout: timedelta | None = None
    """The start-to-close timeout. Without one, an attempt lasts while its worker heartbeats."""

    heartbeats: bool = False
    """Whether its worker is known to heartbeat, as Grove's own do."""

    retry_policy: RetryPolicy | None = None
    function: str | None = None
    """The dotted name of the Python function, if this module performs the activity."""

    async def call(self, flow: "Flow[Any]", input: Input) -> Output:
        """Run the activity from a step of `flow`, and return its checked result."""
        arguments = wire.arguments(self.input, input, f"the input of {self.name}")
        raw = await flow.execute(self, arguments)
        result: Output = wire.decode(self.output, raw, f"the result of {self.name}")
        return result

    def find_function(self) -> Callable[..., Any]:
        """Import the function, or raise `GroveError` if it cannot take the input's fields."""
        assert self.function
        try:
            function: Callable[..., Any] = pkgutil.resolve_name(self.function)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise GroveError(f"cannot import {self.function}: {reason}") from error
        fields = self.input.__annotations__
        try:
            inspect.signature(function).bind(**fields)
        except (TypeError, ValueError) as error:
            call = f"{self.function}({', '.join(f'{name}=...' for name in fields)})"
            raise GroveError(f"cannot call {call}: {error}") from error
        return function

    async def perform(self, payload: RawValue) -> RawValue:
        """Run one attempt: call the function with the input's fields as keyword arguments."""
        assert self.function
        function = pkgutil.resolve_name(self.function)
        call = partial(function, **wire.decode(self.input, payload, f"the input of {self.name}"))
        attempt = attempts.Attempt()

        async def work() -> RawValue:
            result = await attempt.call(call)
            try:
                return wire.encode(self.output, result, f"the result of {self.function}")
            except wire.TypeMismatch as error:
                if not attempts.is_compensable():
                    raise
                usable = effects.salvage_json(self.output, result)
                raise wire.TypeMismatch(error.message, usable) from None

        return await attempt.supervise(work())

    async def relay(self, payload: RawValue) -> RawValue:
        """Run one attempt by passing it on to a service's operation, through `grove.relay`.

        That is a workflow, because only a workflow can schedule the operation.
        """
        return await attempts.Attempt().supervise(self._relay(payload))

    async def _relay(self, payload: RawValue) -> RawValue:
        argument = wire.pack(wire.decode(self.input, payload, f"the input of {self.name}") or None)
        info = activity.info()
        timeout = self.timeout or info.start_to_close_timeout or MAX_ATTEMPT_LENGTH
        try:
            result: RawValue = await activity.client().execute_workflow(
                "grove.relay",
                args=[self.name, self.task_queue, timeout.total_seconds(), argument],
                id=f"grove.relay/{info.workflow_run_id}/{info.activity_id}",
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_queue=info.task_queue,
                result_type=RawValue,
            )
        except WorkflowFailureError as error:
            raise cause_of(error.cause) from None
        return wire.pack(wire.decode(self.output, result, f"the result of {self.name}"))


async def schedule(
    under_way: list[workflow.ActivityHandle[Any]],
    activity: Activity[Any, Any],
    arguments: list[RawValue],
    policy: RetryPolicy,
    activity_id: str | None,
    may_reschedule: Callable[[], bool],
) -> RawValue:
    """Run an activity under its retry policy, with its handle in `under_way`. Return its result."""
    silence = attempts.HEARTBEAT_TIMEOUT
    # A service's worker that never heartbeats may be dead or only slow. Rather than repeat a
    # slow operation for ever, each attempt that times out doubles the wait for the next.
    doubles = may_reschedule() and not (
        activity.timeout or activity.heartbeats or policy.maximum_attempts
    )
    declared = policy.non_retryable_error_types or ()
    permanent = [*declared, effects.RESULT_TOO_LARGE]
    if doubles:
        permanent.append(_HEARTBEAT_TIMEOUT_ERROR)
    while True:
        watched = activity.timeout is None or (activity.heartbeats and activity.timeout > silence)
        handle = workflow.start_activity(
            activity.name,
            args=arguments,
            activity_id=activity_id,
            task_queue=activity.task_queue,
            start_to_close_timeout=activity.timeout or MAX_ATTEMPT_LENGTH,
            heartbeat_timeout=silence if watched else None,
            retry_policy=replace(policy, non_retryable_error_types=permanent),
            # An attempt that has begun may yet succeed, and then has to be compensated.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            result_type=RawValue,
        )
        under_way.append(handle)
        try:
            return await handle or wire.NO_PAYLOAD
        except exceptions.ActivityError as error:
            # The history decides, and not `doubles`: the settings may have been edited since.
            is_ours = _was_left_unretried(error) and _HEARTBEAT_TIMEOUT_ERROR not in declared
            if not (is_ours and may_reschedule()):
                raise
        finally:
            under_way.remove(handle)
        silence *= 2


def _was_left_unretried(error: exceptions.ActivityError) -> bool:
    """Say whether a heartbeat timeout ended the activity because it was listed as non-retryable."""
    return (
        error.retry_state == exceptions.RetryState.NON_RETRYABLE_FAILURE
        and isinstance(error.cause, exceptions.TimeoutError)
        and error.cause.type == exceptions.TimeoutType.HEARTBEAT
    )


@workflow.defn(name="grove.relay", sandboxed=False)
class Relay:
    """The workflow that makes one attempt at an operation. Its caller's retry policy repeats it."""

    @workflow.run
    async def run(self, name: str, queue: str, timeout_seconds: float, input: RawValue) -> RawValue:
        result: RawValue = await workflow.execute_activity(
            name,
            args=[input] if input.payload.data else [],
            task_queue=queue,
            start_to_close_timeout=timedelta(seconds=timeout_seconds),
            retry_policy=RetryPolicy(maximum_attempts=1),
            result_type=RawValue,
        )
        return result


def cause_of(error: BaseException) -> BaseException:
    """Return what an activity raised, in place of the `ActivityError` that wraps it."""
    return (error.cause or error) if isinstance(error, exceptions.ActivityError) else error
