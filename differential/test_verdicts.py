"""Only Temporal gets further tries, and a difference that persists is reported."""

from differential.verdicts import PEER_ROUNDS_AT_ONCE, find_disagreements
from tests.scenarios.catalogue import Scenario

ONE, TWO = [("reply", 1)], [("reply", 2)]


def _server(*outcomes):
    remaining = iter(outcomes)
    return lambda scenarios, at_once: {scenario.name: next(remaining) for scenario in scenarios}


def _verdict(ours, theirs):
    return find_disagreements([Scenario("s", None)], _server(*ours), _server(*theirs)).get("s")


def test_temporal_may_stumble():
    assert _verdict([ONE], [TimeoutError(), TWO, ONE]) is None


def test_tt_persist_may_not():
    assert "failed on tt-persist" in str(_verdict([TimeoutError(), ONE], [ONE]))


def test_a_lasting_difference_is_reported():
    assert "+1 reply = 1" in _verdict([ONE, TWO], [TWO] * len(PEER_ROUNDS_AT_ONCE))


def test_empty_transcripts_do_not_agree():
    assert "Nothing was recorded" in str(_verdict([[]], [[]]))
