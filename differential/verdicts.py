"""Which scenarios the servers disagree on.

tt-persist plays each scenario once. Temporal's development server, on a busy machine, loses
tasks until they time out, so it plays those that disagree again, fewer at a time.
"""

from differential.comparison import differences
from tests.scenarios.catalogue import SCENARIOS_AT_ONCE

PEER_ROUNDS_AT_ONCE = (SCENARIOS_AT_ONCE, 4, 1, 1)


def find_disagreements(scenarios, play_on_ours, play_on_peer):
    """By scenario name: a diff, or an exception. Scenarios that agree are left out."""
    ours = play_on_ours(scenarios, SCENARIOS_AT_ONCE)
    found = {name: _failure("tt-persist", outcome) for name, outcome in ours.items()}
    undecided = [scenario for scenario in scenarios if not found[scenario.name]]
    for at_once in PEER_ROUNDS_AT_ONCE:
        if undecided:
            for name, theirs in play_on_peer(undecided, at_once).items():
                found[name] = _failure("Temporal", theirs) or differences(theirs, ours[name])
            undecided = [scenario for scenario in undecided if found[scenario.name]]
    return {name: what for name, what in found.items() if what}


def _failure(server, outcome):
    if isinstance(outcome, BaseException):
        failure = AssertionError(f"The scenario failed on {server}.")
        failure.__cause__ = outcome
        return failure
    return None if outcome else AssertionError(f"Nothing was recorded on {server}.")
