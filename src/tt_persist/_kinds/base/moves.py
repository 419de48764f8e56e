"""A state machine's legal moves, as one table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

_EventT = TypeVar("_EventT")

NONE = "none"
"""The state of something that has not begun, or that has ended and been forgotten."""


class IllegalMove(Exception):
    """An event came in a state that does not allow it."""


@dataclass(frozen=True, slots=True)
class Moves(Generic[_EventT]):
    """A table that gives, for each state, the events allowed in it and the state after each."""

    noun: str
    table: Mapping[str, Mapping[_EventT, str]]
    name_of: Callable[[_EventT], str] = str

    def after(self, state: str, event: _EventT) -> str:
        """Return the next state, or raise `IllegalMove`."""
        try:
            return self.table[state][event]
        except KeyError:
            problem = f"{self.name_of(event)} is illegal when the {self.noun} is in state {state!r}"
            raise IllegalMove(problem) from None
