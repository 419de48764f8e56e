"""Each scenario has its expected outcome on both servers, and their transcripts are equal.

`pytest differential -k NAME` plays only the scenarios that match. `RANDOM_SEEDS=first:end` chooses
other random sequences.
"""

import os

import pytest

from tests.scenarios.catalogue import scenarios_in
from tests.scenarios.random_play import random_scenarios

SEEDS = range(*map(int, os.environ.get("RANDOM_SEEDS", "0:40").split(":")))
SCENARIOS = [*scenarios_in("slow"), *scenarios_in("sdk"), *scenarios_in("raw")]
SCENARIOS += random_scenarios(SEEDS)


@pytest.mark.timeout(func_only=True)  # Each scenario has its own timeout while it is played.
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_servers_agree(scenario, disagreements):
    found = disagreements.get(scenario.name)
    if isinstance(found, BaseException):
        raise found
    if found:
        pytest.fail(found, pytrace=False)
