"""The contract suite's races on all three backends, and the checker that judges them."""

import asyncio

import pytest

from tests.backends.connections import BuiltInBackends
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.testing import contract
from tt_persist.testing.contract.races.history import History, NotLinearizable, Operation, read


class TestRaces(BuiltInBackends, contract.FencingContract, contract.VersioningContract):
    pass


async def _ending_with(outcome):
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def write_one(outcome=None):
    return Operation("write 1", lambda _: _ending_with(outcome), lambda _: (1, None))


def reading(value):
    return read("read", lambda _: _ending_with(value), lambda register: register)


@pytest.mark.parametrize(
    ("outcome", "was_cut", "reads", "is_linearizable"),
    [
        (None, False, [1, 1], True),
        (None, False, [0], False),
        (OutcomeUnknown(), True, [0, 0], True),
        (OutcomeUnknown(), True, [0, 1], True),
        (OutcomeUnknown(), True, [1, 0], False),
        (OutcomeUnknown(), False, [1], False),
        (StoreUnavailable(), True, [0], True),
        (StoreUnavailable(), True, [1], False),
    ],
)
async def test_the_checker_allows_what_an_outcome_leaves_open(
    outcome, was_cut, reads, is_linearizable
):
    history = History(0)
    await history.record(write_one(outcome), None, "writer", lambda: was_cut)
    for value in reads:
        await history.record(reading(value), None, "reader")
    if is_linearizable:
        assert history.check() == reads[-1]
    else:
        with pytest.raises(NotLinearizable):
            history.check()


async def test_the_checker_lets_a_write_take_effect_once_while_it_is_in_flight():
    history, answer = History(0), asyncio.Future()
    write = Operation("write 1", lambda _: answer, lambda _: (1, None))
    writing = asyncio.create_task(history.record(write, None, "writer"))
    await asyncio.sleep(0)
    for value in (0, 1):
        await history.record(reading(value), None, "reader")
    assert history.check() == 1
    await history.record(reading(0), None, "reader")
    answer.set_result(None)
    await writing
    with pytest.raises(NotLinearizable, match=r">.* read -> 0"):
        history.check()
