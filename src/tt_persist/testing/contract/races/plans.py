"""What Hypothesis generates: races, each a few calls that overlap on separate connections."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hypothesis import strategies as st

CONNECTIONS = 3
CHOICES = 4

Fault = Literal["cancel", "cut"] | None
_FAULTS: tuple[Fault, ...] = (None, "cancel", "cut")


class Move(NamedTuple):
    """One call in a race."""

    action: str
    connection: int = 0
    is_deposed: bool = False
    """Whether the caller holds an earlier lease or version than the latest."""
    choice: int = 0
    """Which of the action's variants it is."""
    is_held: bool = False
    """Whether its connection is paused until the other moves have ended, or wait."""
    fault: Fault = None
    """What befalls the call. Where a connection cannot be cut, the call is cancelled instead."""
    turns: int = 0
    """How many turns of the event loop pass before its fault, and before the next move."""


Race = Sequence[Move]
"""Moves that are all planned from one state. They are begun in order, and released in order."""
Plan = Sequence[Race]
"""The races of one example, each of which begins when the one before has ended."""


def plans(action: str, rivals: Sequence[str], actions: Sequence[str]) -> st.SearchStrategy[Plan]:
    """Plan a race for each fault, in which the action meets a rival on another connection.

    Chance alone would seldom bring the three together. It chooses all else, and adds other actions.
    """

    @st.composite
    def plan(draw: st.DrawFn) -> Plan:
        # The first race has no take-over, which would hide the writes' conflicts with each other.
        others = [each for each in actions if each not in rivals] or actions
        races = [draw(st.lists(_moves(others), min_size=3, max_size=5))]
        for fault in draw(st.permutations(_FAULTS)):
            mine, theirs, *_ = draw(st.permutations(range(CONNECTIONS)))
            move = draw(_moves([action]))._replace(connection=mine, is_deposed=False, fault=fault)
            rival = draw(_moves(rivals))._replace(connection=theirs, is_held=False)
            first, second = draw(st.permutations([move, rival]))
            # Unless the first is held, it has usually ended before the second reaches the database.
            first = first._replace(is_held=draw(st.sampled_from([True, True, False])))
            races.append([first, second, *draw(st.lists(_moves(actions), max_size=2))])
        return races

    return plan()


def _moves(actions: Sequence[str]) -> st.SearchStrategy[Move]:
    return st.builds(
        Move,
        action=st.sampled_from(actions),
        connection=st.sampled_from(range(CONNECTIONS)),
        is_deposed=st.sampled_from([False, False, False, True]),
        choice=st.sampled_from(range(CHOICES)),
        is_held=st.sampled_from([False, False, False, True]),
        fault=st.sampled_from([None, None, None, *_FAULTS]),
        turns=st.sampled_from([3, 0, 1, 9, 27]),
    )


def duels(*rivals: Sequence[str]) -> list[Plan]:
    """Plan each action alone and deposed, and each pair of a group with the first of it held."""
    actions = dict.fromkeys(itertools.chain(*rivals))
    pairs = dict.fromkeys(pair for group in rivals for pair in itertools.product(group, repeat=2))
    return [
        *([[Move(action, is_deposed=True)]] for action in actions),
        *([[Move(first, 0, is_held=True), Move(second, 1)]] for first, second in pairs),
    ]
