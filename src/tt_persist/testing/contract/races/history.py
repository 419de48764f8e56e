"""A record of overlapping calls, and the check that they are linearizable.

They are if some order of them, one at a time, gives each the outcome that it had. A call may take
effect at any moment between its start and its end. One whose outcome is unknown has no end: it may
take effect at any later moment, or never.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tt_persist.errors import AlreadyRunning, OutcomeUnknown, StoreError, StoreUnavailable
from tt_persist.stores import Stores

StateT = TypeVar("StateT")


class NotLinearizable(AssertionError):
    """No order of the calls explains their outcomes."""


@dataclass(frozen=True)
class Operation(Generic[StateT]):
    """A call of a store, and the same call of its model."""

    text: str
    call: Callable[[Stores], Awaitable[object]]
    model: Callable[[StateT], tuple[StateT, object]]
    """A pure function that gives the next state, and the result or else the `refusal`."""
    is_read: bool = False


def read(
    text: str, call: Callable[[Stores], Awaitable[object]], model: Callable[[StateT], object]
) -> Operation[StateT]:
    return Operation(text, call, lambda state: (state, model(state)), is_read=True)


def refusal(error: StoreError) -> object:
    """Return an error as a model states it. The owner that it names may be a later one."""
    return (AlreadyRunning, error.run_id) if isinstance(error, AlreadyRunning) else type(error)


@dataclass(eq=False)
class _Call(Generic[StateT]):
    operation: Operation[StateT]
    caller: str
    began: int
    ended: float = math.inf
    outcome: object = None

    def __str__(self) -> str:
        outcome = "outcome unknown" if self.ended == math.inf else repr(self.outcome)
        return f"{self.began:3} to {self.ended:3} {self.caller}: {self.operation.text} -> {outcome}"


class History(Generic[StateT]):
    """The calls that have been made since the model's state was `initial`."""

    def __init__(self, initial: StateT) -> None:
        self._initial = initial
        self._calls: list[_Call[StateT]] = []
        self._ticks = itertools.count()

    async def record(
        self,
        operation: Operation[StateT],
        stores: Stores,
        caller: str,
        was_cut: Callable[[], bool] = lambda: False,
    ) -> None:
        """Make the call. Its outcome is unknown if it is cancelled, or fails after a cut."""
        call = _Call(operation, caller, next(self._ticks))
        self._calls.append(call)
        try:
            call.outcome = await operation.call(stores)
        except StoreError as error:
            if was_cut() and isinstance(error, OutcomeUnknown | StoreUnavailable):
                if isinstance(error, StoreUnavailable):
                    self._calls.remove(call)  # It promises that nothing was written.
                return
            call.outcome = error
        call.ended = next(self._ticks)

    def inherit(self, operation: Operation[StateT]) -> None:
        """Add a call from before this history, which may yet take effect."""
        self._calls.append(_Call(operation, "earlier", next(self._ticks)))

    def check(self) -> StateT:
        """Return a state in which the calls can have left the model, or raise `NotLinearizable`."""
        tried: dict[frozenset[_Call[StateT]], list[StateT]] = defaultdict(list)
        furthest = self._calls
        paths = [(self._initial, self._calls)]
        while paths:
            state, left = paths.pop()
            left = _without_observations(state, left)
            if all(call.ended == math.inf for call in left):
                return state
            if state in (states := tried[frozenset(left)]):
                continue
            states.append(state)
            furthest = max(furthest, left, key=_first_end)
            for call in _may_be_next(left):
                after, expected = call.operation.model(state)
                if (after != state) if call.ended == math.inf else _had(call, expected):
                    paths.append((after, [other for other in left if other is not call]))
        stuck = min(furthest, key=lambda call: call.ended)
        shown = [c for c in self._calls if c is stuck or not c.operation.is_read]
        lines = "\n".join(f"{'>' if call is stuck else ' '} {call}" for call in shown)
        raise NotLinearizable(f"no order of these writes explains the call marked >\n{lines}")


def _first_end(calls: list[_Call[StateT]]) -> float:
    return min((call.ended for call in calls), default=math.inf)


def _may_be_next(calls: list[_Call[StateT]]) -> list[_Call[StateT]]:
    first_end = _first_end(calls)
    return [call for call in calls if call.began < first_end]


def _had(call: _Call[StateT], expected: object) -> bool:
    outcome = call.outcome
    return expected == (refusal(outcome) if isinstance(outcome, StoreError) else outcome)


def _without_observations(state: StateT, calls: list[_Call[StateT]]) -> list[_Call[StateT]]:
    """Place each read and refusal that fits now. It changes nothing, so it need not wait."""
    while placed := {
        call
        for call in _may_be_next(calls)
        if call.operation.is_read or isinstance(call.outcome, StoreError)
        if _had(call, call.operation.model(state)[1])
    }:
        calls = [call for call in calls if call not in placed]
    return calls
