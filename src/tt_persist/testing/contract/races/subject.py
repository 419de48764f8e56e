"""What callers race for."""

import itertools
from collections.abc import Iterable, Sequence
from typing import ClassVar, Generic

from tt_persist.stores import Stores
from tt_persist.testing.contract.races.history import History, Operation, StateT
from tt_persist.testing.contract.races.plans import Move, Plan


class Subject(Generic[StateT]):
    """A part of a database that callers race for, with a model of it whose state is a `StateT`.

    One subject serves all the examples of a test, and begins each with keys that are new.
    """

    actions: ClassVar[tuple[str, ...]]
    rivals: ClassVar[tuple[str, ...]]
    """The actions that put another caller out of date. Every action is raced against them."""
    fixed_plans: ClassVar[Sequence[Plan]]
    """The examples that are run whatever the seed, so that no fence is left to chance."""
    last_move: ClassVar[Move | None] = None
    """A move that ends each example, to bring out what no read shows."""
    history: History[StateT]

    def __init__(self, stores: Stores) -> None:
        self.stores = stores
        """The stores that set up and look on, which suffer no fault."""
        self.numbers = itertools.count(1)

    async def begin(self) -> None:
        """Start a new `history`, and store enough that every action has something to change."""
        raise NotImplementedError

    def plan(self, move: Move, state: StateT) -> Operation[StateT]:
        """Return the write that a caller would make who has last seen this state."""
        raise NotImplementedError

    def reads(self) -> Iterable[Operation[StateT]]:
        """Yield reads that show all that the writes can have changed."""
        raise NotImplementedError

    async def set_up(self, operation: Operation[StateT]) -> None:
        await self.history.record(operation, self.stores, "set-up")
