"""Fairness in a task queue that routes by version: among pinned tasks, others, and both."""

import asyncio
from collections import Counter

import pytest

from tests.matching.rig import name_of
from tests.matching.test_fairness import (
    assert_in_order_within_keys,
    configure,
    key_of,
    keys_of,
    tasks_of,
    times_of,
)
from tests.matching.versioned_rig import UNVERSIONED, pinned, versioned, worker
from tests.matching.virtual_time import in_virtual_time

each_backlog = pytest.mark.parametrize(
    "directive", [UNVERSIONED, pinned("1")], ids=["any", "pinned"]
)


def put(rig, task_names, directive=UNVERSIONED, **options):
    adds = (
        rig.put(name, directive, key=key_of(name), spread=True, **options) for name in task_names
    )
    return asyncio.gather(*adds)


async def take(rig, count, build="1"):
    return [await name_of(rig.poll_as(build)) for _ in range(count)]


@each_backlog
@in_virtual_time
async def test_keys_share_a_version_by_weight_after_a_restart(directive):
    async with versioned() as rig:
        await rig.route("1")
        await configure(rig, weights={"b": 3})
        await put(rig, tasks_of("a", 600), directive)
        await put(rig, tasks_of("b", 60), directive)
        await rig.start()
        taken = await take(rig, 40)
        assert Counter(keys_of(taken)) == {"a": 10, "b": 30}
        assert_in_order_within_keys(taken)


@pytest.mark.parametrize("flipped", [False, True])
@in_virtual_time
async def test_a_key_has_the_same_share_whether_or_not_it_is_pinned(flipped):
    many, one = (pinned("1"), UNVERSIONED) if flipped else (UNVERSIONED, pinned("1"))
    async with versioned() as rig:
        await rig.route("1")
        await put(rig, [name for key in "abcd" for name in tasks_of(key, 100)], many)
        await put(rig, tasks_of("e", 100), one)
        shares = Counter(keys_of(await take(rig, 100)))
        assert all(19 <= shares[key] <= 21 for key in "abcde"), shares


@in_virtual_time
async def test_a_new_key_is_not_held_behind_a_short_backlog():
    async with versioned() as rig:
        await rig.route("1")
        await put(rig, tasks_of("a", 100))
        await take(rig, 1)
        await asyncio.wait([put(rig, ["b/0"])], timeout=0.01)
        assert "b/0" in await take(rig, 3)


@in_virtual_time
async def test_a_new_key_passes_the_tasks_that_wait_for_a_slow_version():
    async with versioned() as rig:
        await rig.route("1", "2", 20)
        await put(rig, tasks_of("a", 1000))
        await take(rig, 120, "2")
        await put(rig, tasks_of("b", 10))
        assert keys_of(await take(rig, 24)).count("b") >= 6


@each_backlog
@pytest.mark.parametrize("partitions", [1, 3])
@in_virtual_time
async def test_keys_at_their_limit_hold_up_no_other(directive, partitions):
    async with versioned(partitions=partitions) as rig:
        await rig.route("1")
        await configure(rig, rate=0.1)
        await put(rig, [name for key in "ab" for name in tasks_of(key, 1600 // 2)], directive)
        polling = asyncio.create_task(times_of(rig, 25, **worker("1")))
        await asyncio.sleep(5)
        await put(rig, ["x/0"], priority=5)
        await put(rig, ["y/0"], pinned("1"), priority=5)
        times = await polling
        assert Counter(keys_of(times)) == {"a": 3, "b": 3, "x": 1, "y": 1}
        assert max(times["x/0"], times["y/0"]) < 5.1


@pytest.mark.parametrize("partitions", [1, 2])
@in_virtual_time
async def test_one_limit_covers_a_key_in_every_version(partitions):
    async with versioned(partitions=partitions) as rig:
        await rig.route("1", "2", 50)
        await configure(rig, rate=2)
        await put(rig, [*tasks_of("a", 100), *tasks_of("b", 100)])
        await put(rig, tasks_of("a", 100, 200), pinned("1"))
        served = await asyncio.gather(*(times_of(rig, 10.1, **worker(build)) for build in "12"))
        assert all(served)
        assert Counter(keys_of([*served[0], *served[1]])) == {"a": 22, "b": 22}
