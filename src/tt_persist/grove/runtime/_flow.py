"""Runs a workflow's steps as a graph, inside the SDK's deterministic event loop."""

import asyncio
import decimal
import hashlib
import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar, cast

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy, SearchAttributeKey, SearchAttributeUpdate
from temporalio.exceptions import ActivityError, ApplicationError, FailureError

from tt_persist.grove.runtime import _attempts as attempts
from tt_persist.grove.runtime import _checkpoint as checkpoints
from tt_persist.grove.runtime import _wire as wire
from tt_persist.grove.runtime._activities import Activity, cause_of, schedule
from tt_persist.grove.runtime._checkpoint import Checkpoint
from tt_persist.grove.runtime._effects import Effect, Guarded
from tt_persist.grove.runtime._waiting import despite_cancellation, let_others_run, wait_until

RUNNING_STEPS_QUERY = "running_steps"

MAX_CHECKPOINT_BYTES = 1024 * 1024
"""The size beyond which a run does not continue as new, since a server may refuse the input."""

_CURRENT_STEP: ContextVar[str] = ContextVar("step")

T = TypeVar("T")
Input = TypeVar("Input")
_Undo = Callable[[], Coroutine[Any, Any, None]]


class StepsEdited(Exception):
    """A run began with other steps. This fails the workflow task, so the run is not lost."""

    def __init__(self, evidence: str = "its steps are not those that the run began with") -> None:
        edited = f"{workflow.info().workflow_type} was edited while this run was open"
        super().__init__(f"{edited}: {evidence}. Restore it, and put the change in a new version.")


@dataclass(frozen=True)
class Signal(Generic[T]):
    """A signal. `name` is its name in Temporal, and `payload` is the type hint of its argument."""

    name: str
    payload: Any

    async def send(self, flow: "Flow[Any]", payload: T, *, to: str) -> None:
        """Check the payload, and send it to the workflow whose ID is `to`."""
        arguments = wire.arguments(self.payload, payload, f"signal '{self.name}'")
        await flow.send(self.name, arguments, to)

    async def wait(self, flow: "Flow[Any]") -> T:
        """Take the oldest such signal, waiting for one if need be, and return its payload."""
        return cast(T, await flow.take(self, None))

    async def wait_at_most(self, flow: "Flow[Any]", timeout: timedelta) -> T | None:
        """Do as `wait` does, but return None if no signal has come within the timeout."""
        return await flow.take(self, timeout)


@dataclass(frozen=True, kw_only=True)
class Workflow(Generic[Input]):
    """A workflow's settings. `name` is its Temporal type, and `input` its input's type hint."""

    name: str
    input: Any
    signals: Sequence[Signal[Any]] = ()
    """The signals that it waits for."""

    max_history: int | None = None
    """The number of events at which a run continues as new."""

    retry_policy: RetryPolicy | None = None
    """The retry policy of the activities that it calls which have none of their own."""

    fingerprint: str | None = None
    """A digest of what its steps do, by which an open run notices that they were edited."""


@dataclass(eq=False)
class Step(Generic[T]):
    """A declared step, which runs `body` once the steps in `after` have finished."""

    name: str
    after: Sequence["Step[Any]"]
    body: Callable[[], Awaitable[T]]
    results: Mapping[str, Any]
    undo: _Undo | None = None

    @property
    def value(self) -> T:
        return cast(T, self.results[self.name])

    def compensation(self, undo: _Undo) -> None:
        self.undo = undo


class Flow(Generic[Input]):
    """One run of a workflow. Generated code declares its steps with `step`, then calls `finish`.

    The steps read the checked input from `input`, and the workflow's ID from `workflow_id`.
    """

    def __init__(self, definition: Workflow[Input], payload: RawValue) -> None:
        # A run begun under 0.1.0 has no fingerprint and no reports, and must replay as it ran.
        self._is_from_0_1_0 = not workflow.patched("grove-2")
        unpack = Checkpoint.unpack_as_recorded if self._is_from_0_1_0 else Checkpoint.unpack
        self._state = unpack(payload)
        is_trusted = self._is_from_0_1_0 or checkpoints.MARK in payload.payload.metadata
        self._is_origin_in_doubt = not is_trusted and self._state != Checkpoint(self._state.input)
        self._is_resumed = self._state.fingerprint is not None or bool(self._state.results)
        checked = self._conform_saved(definition.input, self._state.input, "the workflow's input")
        self._state.input = checked
        self.input: Input = checked
        self.workflow_id = workflow.info().workflow_id
        self._fingerprint = definition.fingerprint
        self._max_history = definition.max_history
        if workflow.info().cron_schedule and not self._is_from_0_1_0:
            self._max_history = None  # Continuing as new would end the schedule.
        self._retry_policy = definition.retry_policy
        self._steps: dict[str, Step[Any]] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        self._activities: list[workflow.ActivityHandle[Any]] = []
        self._effects: dict[str, Effect] = {}
        self._sending = 0
        self._progress = 0
        self._failure: tuple[str, BaseException] | None = None
        for signal in definition.signals:
            self._state.inbox.setdefault(signal.name, [])
        workflow.set_dynamic_signal_handler(self._receive)
        workflow.set_query_handler(RUNNING_STEPS_QUERY, lambda: sorted(self._running))
        # The default context would round sums and products to 28 digits.
        decimal.setcontext(decimal.Context(prec=decimal.MAX_PREC))

    def step(
        self, name: str, after: Sequence[Step[Any]] = ()
    ) -> Callable[[Callable[[], Awaitable[T]]], Step[T]]:
        """Return a decorator that declares a function as a step, to start after those in `after`.

        The declared step has its result in `value`, and a decorator `compensation` for the function
        that undoes it.
        """

        def declare(body: Callable[[], Awaitable[T]]) -> Step[T]:
            step = self._steps[name] = Step(name, after, body, self._state.results)
            return step

        return declare

    async def execute(self, activity: Activity[Any, Any], arguments: list[RawValue]) -> RawValue:
        """Run an activity on encoded arguments for the current step, and return its raw result."""
        policy = activity.retry_policy or self._retry_policy or RetryPolicy()
        execute = partial(schedule, self._activities, activity, arguments, policy)
        if self._is_from_0_1_0:
            return await execute(None, lambda: False)
        name = _CURRENT_STEP.get()
        if name not in self._steps or not self._steps[name].undo:
            return await execute(name, lambda: not self._is_stopping_step())
        effect = self._effects[name] = Effect(activity.output, policy.maximum_attempts)
        try:
            raw = await execute(attempts.COMPENSABLE + name, lambda: not self._is_stopping_step())
        except ActivityError as error:
            effect.note_failure(cause_of(error))
            raise
        effect.note_result(raw.payload.data or "null")
        return raw

    def _is_stopping_step(self) -> bool:
        """Say whether the caller is a step, not a compensation, of a workflow that is failing."""
        return self._failure is not None and _CURRENT_STEP.get() in self._steps

    async def send(self, signal: str, arguments: list[RawValue], to: str) -> None:
        """Send a signal with encoded arguments to the workflow whose ID is `to`."""
        if not to:
            self.fail(f"signal '{signal}' is addressed to an empty workflow ID")
        self._sending += 1
        try:
            if not self._is_from_0_1_0:
                # A signal cannot be taken back, so a `fail` that is also ready goes first.
                await let_others_run()
                if self._is_stopping_step():
                    raise asyncio.CancelledError
            await workflow.get_external_workflow_handle(to).signal(signal, args=arguments)
        finally:
            self._sending -= 1

    async def sleep(self, length: timedelta) -> None:
        """Sleep on a durable timer, whose deadline carries over if the run continues as new."""
        await self.sleep_until(self._deadline(length))

    async def sleep_until(self, end: datetime) -> None:
        """Sleep on a durable timer until `end`. A time in the past ends the sleep at once."""
        await self._pause(lambda: False, end)

    async def take(self, signal: Signal[T], timeout: timedelta | None) -> T | None:
        """Return the oldest payload that fits its type, or None on timeout."""
        deadline = self._deadline(timeout) if timeout else None
        queue = self._state.inbox[signal.name]
        what = f"signal '{signal.name}'"
        in_time = True
        while True:
            while queue:
                try:
                    payload = wire.parse_json(queue.pop(0), what)
                    return cast(T, wire.conform(signal.payload, payload, what))
                except wire.TypeMismatch as error:
                    workflow.logger.warning("Dropped a signal: %s", error.message)
            if not in_time:
                return None
            # Another step may take the signal that wakes this one.
            in_time = await self._pause(lambda: bool(queue), deadline)

    def fail(self, message: str) -> NoReturn:
        """Fail the current step, and so the workflow, with this message."""
        raise ApplicationError(message, type="Fail", non_retryable=True)

    def search(self, attributes: Mapping[str, str | int | datetime | None]) -> None:
        """Upsert the search attributes, except those whose value is None."""
        if updates := [_search_update(*each) for each in attributes.items() if each[1] is not None]:
            workflow.upsert_search_attributes(updates)

    async def finish(self, result: Callable[[], object] | None = None) -> RawValue:
        """Run the steps, and return the encoded value of `result()`.

        If a step fails or the workflow is cancelled, compensate the steps that took effect and
        raise.
        """
        if self._is_origin_in_doubt:
            await self._check_origin()
        self._check_steps()
        try:
            await self._run_steps()
            if self._failure is None:
                hint = result.__annotations__["return"] if result else None
                return wire.encode(hint, result and result(), "the workflow's result")
        except (asyncio.CancelledError, FailureError) as error:
            self._failure = self._failure or ("return", error)
        raise await self._unwind(*self._failure)

    async def _check_origin(self) -> None:
        """Fail the workflow, with no step run or undone, if Grove did not write its checkpoint."""
        previous = workflow.info().continued_run_id
        is_foreign = workflow.start_local_activity(
            checkpoints.has_another_type, previous, start_to_close_timeout=timedelta(seconds=10)
        )
        try:
            await workflow.wait_condition(is_foreign.done)
        except asyncio.CancelledError as error:
            self._failure = ("return", error)  # The steps in a real checkpoint have to be undone.
            await despite_cancellation(is_foreign.done)
        if is_foreign.result():
            raise wire.TypeMismatch("the workflow's input is a $checkpoint from another workflow")

    def _check_steps(self) -> None:
        """Raise `StepsEdited` unless the history and the checkpoint belong to these steps.

        Replay matches results to steps by position, so after an edit it could give a step another's
        result. Each run therefore records a fingerprint of its steps, as a patch marker.
        """
        state = self._state
        outline = {name: sorted(x.name for x in step.after) for name, step in self._steps.items()}
        # Code that 0.1.0 generated has only the outline, and its runs must survive a recompile.
        accepted = [_digest([outline, each]) for each in dict.fromkeys([self._fingerprint, None])]
        if not self._is_from_0_1_0:
            if state.fingerprint not in (None, *accepted):
                raise StepsEdited()
            if gone := sorted({*state.results, *state.deadlines} - self._steps.keys()):
                raise StepsEdited(f"it has no step '{gone[0]}'")
            if not any(workflow.patched(f"grove-steps-{each}") for each in accepted):
                raise StepsEdited()
        state.fingerprint = accepted[0]
        for name, step in self._steps.items():
            if name in state.results:
                hint, what = step.body.__annotations__["return"], f"the result of step '{name}'"
                state.results[name] = self._conform_saved(hint, state.results[name], what)

    def _conform_saved(self, hint: Any, value: object, what: str) -> Any:
        try:
            return wire.conform(hint, value, what)
        except wire.TypeMismatch as error:
            if self._is_resumed:  # Failing the workflow here would compensate nothing.
                raise StepsEdited(error.message) from None
            raise

    async def _run_steps(self) -> None:
        results = self._state.results
        # Steps start in order of name, so moving one in the source changes nothing for open runs.
        waiting = [step for name, step in sorted(self._steps.items()) if name not in results]
        while (waiting or self._running) and not self._failure:
            if not self._history_is_full():
                for step in waiting:
                    if all(each.name in results for each in step.after):
                        self._running[step.name] = asyncio.create_task(self._run_step(step))
                waiting = [step for step in waiting if step.name not in self._running]
            elif self._can_continue_as_new():
                self._continue_as_new()
                continue
            await self._until_something_changes()

    async def _until_something_changes(self) -> None:
        running = len(self._running)
        await workflow.wait_condition(
            lambda: len(self._running) < running or self._can_continue_as_new()
        )

    async def _run_step(self, step: Step[Any]) -> None:
        _CURRENT_STEP.set(step.name)
        try:
            self._state.results[step.name] = await step.body()
        except (Exception, asyncio.CancelledError) as error:
            self._failure = self._failure or (step.name, error)
            if step.name in self._effects:
                self._state.finished.append(step.name)
        else:
            self._state.finished.append(step.name)
            self._state.deadlines.pop(step.name, None)
            self._progress += 1
        finally:
            del self._running[step.name]

    def _history_is_full(self) -> bool:
        # A run must make progress before it continues as new, or a low limit would loop for ever.
        return (
            self._max_history is not None
            and self._progress > 0
            and workflow.info().get_current_history_length() >= self._max_history
        )

    def _can_continue_as_new(self) -> bool:
        """Say whether to continue as new now. An activity or a send under way must end first."""
        return self._history_is_full() and not self._activities and not self._sending

    def _continue_as_new(self) -> None:
        checkpoint = self._state.pack()
        if len(checkpoint.payload.data) <= MAX_CHECKPOINT_BYTES:
            attributes = workflow.info().typed_search_attributes
            retries = checkpoints.remaining_retries()
            workflow.continue_as_new(checkpoint, search_attributes=attributes, retry_policy=retries)
        workflow.logger.warning("Too much state to continue as new; max_history is set aside")
        self._max_history = None

    def _receive(self, name: str, arguments: Sequence[RawValue]) -> None:
        self._progress += 1
        if name in self._state.inbox:
            data = arguments[0].payload.data if arguments else b""
            self._state.inbox[name].append(data.decode(errors="replace") or "null")
        elif name == attempts.REPORT_SIGNAL and arguments:
            self._receive_report(arguments[0])
        else:
            workflow.logger.warning("Dropped signal %r: no step waits for it", name)

    def _receive_report(self, payload: RawValue) -> None:
        try:
            report = wire.decode(attempts.Report, payload, f"signal '{attempts.REPORT_SIGNAL}'")
        except wire.TypeMismatch as error:
            workflow.logger.warning("Dropped a signal: %s", error.message)
        else:
            if effect := self._effects.get(report["step"]):
                effect.note_report(report)

    def _deadline(self, length: timedelta) -> datetime:
        end = (workflow.now() + length).isoformat()
        return datetime.fromisoformat(self._state.deadlines.setdefault(_CURRENT_STEP.get(), end))

    async def _pause(self, condition: Callable[[], bool], deadline: datetime | None) -> bool:
        """Wait for the condition, and say whether it held in time. A failure cancels the wait."""
        if not await wait_until(lambda: self._failure is not None or condition(), deadline):
            return False
        if self._failure:
            raise asyncio.CancelledError
        return True

    async def _unwind(self, failed_step: str, error: BaseException) -> BaseException:
        """Stop the steps, compensate those that took effect, and return the error to end with."""
        if not isinstance(error, FailureError | asyncio.CancelledError):
            return error  # It is a bug: the workflow task fails, and the run waits for a fix.
        # Cancelling an activity whose result has come but is not yet read would lose the result.
        await let_others_run()
        for handle in self._activities:
            handle.cancel()
        await despite_cancellation(lambda: not self._running)

        faults = []
        for name in reversed(self._state.finished):
            if undo := self._steps[name].undo:
                undoing = asyncio.create_task(self._compensate(name, undo))
                await despite_cancellation(undoing.done)
                if fault := undoing.exception():
                    faults.append(f"compensating '{name}' failed: {_reason(fault)}")

        cancelled = isinstance(error, asyncio.CancelledError)
        if cancelled and not faults:
            return error
        summary = "cancelled" if cancelled else f"step '{failed_step}' failed: {_reason(error)}"
        kind = "CompensationFailed" if faults else "StepFailed"
        # A retry would do a second time what could not be undone.
        failure = ApplicationError(
            "; ".join([summary, *faults]), type=kind, non_retryable=bool(faults)
        )
        failure.__cause__ = None if cancelled else error
        return failure

    async def _compensate(self, name: str, undo: _Undo) -> None:
        _CURRENT_STEP.set(f"undo {name}")
        if effect := self._effects.get(name):
            await effect.settle()
        if effect is None or name in self._state.results:
            await undo()
        elif effect.is_possible:
            self._state.results[name] = effect.result
            # If only `when` makes the step optional, generated code asserts that it has a value.
            # That is no read, and Grove allows no other null test of it.
            if (step := self._steps[name]).body.__annotations__["return"] == effect.output:
                step.results = Guarded(self._state.results)
            was_running = effect.is_running
            try:
                await undo()
            except wire.TypeMismatch as error:
                self.fail(f"its result is not known in full, so {error.message}")
            if was_running:
                self.fail("its function had not ended, and may yet take effect")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _reason(error: BaseException) -> str:
    cause = cause_of(error)
    return cause.message if isinstance(cause, FailureError) else repr(cause)


def _search_update(name: str, value: object) -> SearchAttributeUpdate[Any]:
    match value:
        case bool():
            return SearchAttributeKey.for_bool(name).value_set(value)
        case int():
            return SearchAttributeKey.for_int(name).value_set(wire.conform(wire.Int, value, name))
        case datetime():
            return SearchAttributeKey.for_datetime(name).value_set(value)
    return SearchAttributeKey.for_keyword(name).value_set(str(value))
