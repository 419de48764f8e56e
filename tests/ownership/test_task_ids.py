import random

import pytest

from tt_persist.ownership._shard_queues import task_ids
from tt_persist.ownership._shard_queues.task_ids import TaskIds


@pytest.mark.parametrize("maximum_ranges", [4, 1000])
@pytest.mark.parametrize("seed", range(20))
def test_no_id_is_lost_and_none_is_gained_while_there_is_room(monkeypatch, seed, maximum_ranges):
    monkeypatch.setattr(task_ids, "_MAX_RANGES", maximum_ranges)
    rng, ids, model = random.Random(seed), TaskIds(), set()
    for _ in range(100):
        first = rng.randrange(1, 200)
        last = first + rng.randrange(-1, 4)
        ids.add(first, last)
        model.update(range(first, last + 1))
        if ids and rng.random() < 0.2:
            taken = ids.take_first(rng.randrange(1, 20))
            done_through = taken.first + rng.randrange(3)
            model -= {number for number in range(done_through + 1) if number in taken}
            ids.add_all(taken, above=done_through)
        held = {number for number in range(210) if number in ids}
        assert held == model if maximum_ranges == 1000 else held >= model
        assert len({number for number in held if number - 1 not in held}) <= maximum_ranges
        assert (ids.count(), ids.first if ids else 0) == (len(held), min(held, default=0))
