"""What Hypothesis generates: races, each a few calls that overlap on separate connections."""

import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from hypothesis import strategies as st

CONNECTIONS = 3
CHOICES = 4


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
    fault: Literal["cancel", "cut"] | None = None
    turns: int = 0
    """How many turns of the event loop pass before its fault, and before the next move."""


Race = Sequence[Move]
"""Moves that are all planned from one state. They are begun in order, and released in order."""
Plan = Sequence[Race]
"""The races of one example, each of which begins when the one before has ended."""


def plans(actions: Sequence[str]) -> st.SearchStrategy[Plan]:
    moves = st.builds(
        Move,
        action=st.sampled_from(actions),
        connection=st.sampled_from(range(CONNECTIONS)),
        is_deposed=st.sampled_from([False, False, False, True]),
        choice=st.sampled_from(range(CHOICES)),
        is_held=st.sampled_from([False, False, False, True]),
        fault=st.sampled_from([None, None, None, None, "cancel", "cut"]),
        turns=st.sampled_from([0, 1, 3, 9, 27]),
    )
    return st.lists(st.lists(moves, min_size=2, max_size=5), min_size=2, max_size=4)


def duels(*rivals: Sequence[str]) -> list[Plan]:
    """Plan each action alone and deposed, and each pair of a group with the first of it held."""
    actions = dict.fromkeys(itertools.chain(*rivals))
    pairs = dict.fromkeys(pair for group in rivals for pair in itertools.product(group, repeat=2))
    return [
        *([[Move(action, is_deposed=True)]] for action in actions),
        *([[Move(first, 0, is_held=True), Move(second, 1)]] for first, second in pairs),
    ]
