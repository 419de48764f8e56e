"""With any one fence removed, the contract suite's races fail, under the settings that CI uses.

`make test` removes the fences of the memory backend and the locks of the others. `make test-fences`
removes them all, which mostly takes the time to open a database for each.
"""

import os

import pytest
from hypothesis import Phase, settings

from tests.backends.connections import BuiltInBackends
from tests.backends.fences import FENCES
from tt_persist.testing import contract
from tt_persist.testing.contract.races.history import NotLinearizable
from tt_persist.testing.contract.races.queues import TaskQueue
from tt_persist.testing.contract.races.shards import Shard

REMOVED = [
    fence
    for fence in FENCES
    if os.environ.get("ALL_FENCES") or fence.backend == "memory" or fence.name.endswith(" lock")
]
LOCKS = [fence for fence in FENCES if fence.name in ("a commit's lock", "an append's lock")]
"""Fences that only a take-over which overlaps a write can show to be missing."""


class Races(contract.FencingContract, contract.VersioningContract):
    # This leaves out only what follows a failure.
    race_settings = settings(
        contract.RaceContract.race_settings, phases=[Phase.explicit, Phase.generate]
    )


class TestWithoutAFence(BuiltInBackends, contract.RaceContract):
    @pytest.mark.parametrize(
        ("fence", "db_url"),
        [(f, f.backend) for f in REMOVED],
        ids=map(str, REMOVED),
        indirect=["db_url"],
    )
    async def test_the_races_fail(self, fence, stores, connections, monkeypatch):
        races = Races()
        races.add_request = self.add_request
        test = getattr(races, f"test_races_for_a_{fence.subject}_are_linearizable")
        fence.remove(monkeypatch)
        with pytest.raises(NotLinearizable) as failure:
            await test(stores, connections)
        for sign_of_a_broken_statement in ("could not write", "could not read", "unexpectedly"):
            assert sign_of_a_broken_statement not in str(failure.value)
        print(failure.value, *failure.value.__notes__, sep="\n")

    @pytest.mark.parametrize(
        ("fence", "db_url"),
        [(f, f.backend) for f in LOCKS],
        ids=map(str, LOCKS),
        indirect=["db_url"],
    )
    async def test_generated_races_alone_fail(self, fence, stores, connections, monkeypatch):
        for subject in (Shard, TaskQueue):
            monkeypatch.setattr(subject, "fixed_plans", ())
        await self.test_the_races_fail(fence, stores, connections, monkeypatch)


def test_every_fence_is_where_the_list_says():
    assert len({(fence.backend, fence.subject, fence.source_without()) for fence in FENCES}) == len(
        FENCES
    )
