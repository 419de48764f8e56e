"""How writes are formed into batches."""

import asyncio
import random

import pytest

from tests.matching.virtual_time import in_virtual_time
from tt_persist.backends.group_commit import (
    MAX_BATCH_BYTES,
    MAX_BATCH_WRITES,
    BatchRejected,
    GroupCommit,
)
from tt_persist.backends.opening import open_stores
from tt_persist.errors import InvalidRequest, OutcomeUnknown, StoreUnavailable
from tt_persist.metrics import REGISTRY
from tt_persist.testing.contract.samples import key_in, start, together, uuid_of


@pytest.fixture
def batches():
    return []


@pytest.fixture
async def group(batches):
    async def run_batch(items):
        batches.append(items)
        await asyncio.sleep(0)
        if "poison" in items:
            raise BatchRejected(InvalidRequest("poison"))
        if "cut" in items:
            raise OutcomeUnknown("cut")
        if "bug" in items:
            raise ZeroDivisionError
        return items

    return GroupCommit(run_batch)


async def test_what_arrives_during_a_batch_forms_the_next(group, batches):
    first = group.submit(0)
    await asyncio.sleep(0)
    assert await together(first, group.submit(1), group.submit(2, lane=1)) == [0, 1, 2]
    assert [sorted(batch) for batch in batches] == [[0], [1, 2]]


async def test_one_task_runs_lone_writes_and_ends_when_the_group_is_closed():
    async def run_batch(items):
        return [asyncio.current_task()]

    group = GroupCommit(run_batch)
    [task] = {await group.submit(n) for n in range(3)}
    await group.close()
    assert task.done() and not task.cancelled()


async def test_a_write_still_goes_after_the_idle_task_is_cancelled():
    """`asyncio.run` cancels every task at once, and the stores then write as they close."""

    async def run_batch(items):
        return [asyncio.current_task()]

    group = GroupCommit(run_batch)
    (cancelled := await group.submit(0)).cancel()
    assert await group.submit(1) is not cancelled
    await group.close()


@pytest.mark.parametrize("earlier_writes", [0, 1])
async def test_writes_still_go_after_the_task_is_cancelled_as_it_starts(
    group, batches, earlier_writes
):
    others = asyncio.all_tasks()
    for n in range(earlier_writes):
        await group.submit(n)
    first = group.submit(1)
    for task in asyncio.all_tasks() - others:
        task.cancel()
    second = group.submit(2)
    await group.close()
    assert first.done() and second.done()
    assert sorted(batches[-1]) == [1, 2]


async def test_a_batch_is_bounded(group, batches):
    half = MAX_BATCH_BYTES // 2
    await together(*(group.submit(n, size) for n, size in enumerate([half, half, 1, 3 * half, 1])))
    assert batches == [[0, 1], [2, 4], [3]]
    await together(*(group.submit(n) for n in range(MAX_BATCH_WRITES + 1)))
    assert [len(batch) for batch in batches[3:]] == [MAX_BATCH_WRITES, 1]


def timed_group(batches, large_seconds):
    async def run_batch(items):
        batches.append(items)
        await asyncio.sleep(large_seconds if items[0].startswith("large") else 0)
        return items

    return GroupCommit(run_batch)


@in_virtual_time
async def test_a_chain_of_small_writes_does_not_wait_for_a_large_one_at_each_step():
    """The small writes have a quarter of the large one's time: 50 ms, at 5 ms a step."""
    batches = []
    group = timed_group(batches, large_seconds=0.2)
    large = [group.submit(f"large {n}", MAX_BATCH_BYTES) for n in range(3)]
    for _ in range(25):
        await group.submit("small", 1)
        await asyncio.sleep(0.002)
    await together(*large)
    assert [number for number, batch in enumerate(batches) if batch != ["small"]] == [0, 12, 24]


@in_virtual_time
async def test_small_and_large_writes_take_turns():
    batches = []
    group = timed_group(batches, large_seconds=0)
    large = [group.submit(f"large {n}", MAX_BATCH_BYTES, key=n) for n in range(3)]
    behind_its_key = group.submit("after large 2", 1, key=2)
    for number in range(2):
        await group.submit(f"small {number}", 1)
    await together(*large, behind_its_key)
    order = ["large 0", "small 0", "large 1", "small 1", "large 2", "after large 2"]
    assert batches == [[item] for item in order]


async def test_a_rejected_batch_is_split_down_to_its_cause(group):
    outcomes = await together(*map(group.submit, [0, 1, "poison", 3, 4]))
    assert isinstance(outcomes.pop(2), InvalidRequest) and outcomes == [0, 1, 3, 4]


@pytest.mark.parametrize("cause", ["cut", "bug"])
async def test_a_lost_batch_is_unknown_to_all_and_is_not_sent_again(group, batches, cause):
    outcomes = await together(group.submit(0), group.submit(cause))
    assert all(isinstance(outcome, OutcomeUnknown) for outcome in outcomes)
    assert await group.submit(1) == 1 and len(batches) == 2


async def test_closing_finishes_what_was_begun(group, batches):
    writes = [group.submit(n, key="same") for n in range(3)]
    writes[1].cancel()
    await group.close()
    assert batches == [[0], [1], [2]]
    with pytest.raises(StoreUnavailable):
        group.submit(3)


async def test_lanes_overlap_each_other_but_never_themselves():
    chance, in_flight, overlaps, written = random.Random(1), [], [], []

    async def run_batch(items):
        lanes = {key % 2 for key, _ in items}
        assert not any(lanes & other for other in in_flight)
        assert len({key for key, _ in items}) == len(items)
        overlaps.append(len(in_flight))
        in_flight.append(lanes)
        for _ in range(chance.randrange(5)):
            await asyncio.sleep(0)
        written.extend(items)
        in_flight.remove(lanes)

    group, writes = GroupCommit(run_batch), []
    for _ in range(300):
        for key in chance.choices(range(400), k=chance.choice([0, 0, 1, 1, 3, 70])):
            writes.append(group.submit((key, len(writes)), key=key, lane=key % 2))
        await asyncio.sleep(0)
    await asyncio.gather(*writes)
    assert len(written) == len(writes) and set(overlaps) == {0, 1}
    assert sorted(written, key=lambda item: item[0]) == sorted(written)


async def test_concurrent_commits_share_one_transaction(sql_url):
    def batches_so_far():
        return REGISTRY.get_sample_value("tt_persist_commit_batch_writes_count")

    async with open_stores(sql_url) as stores:
        lease = await stores.executions.take_shard(1, "a")
        commits = [start(lease, uuid_of(n), key_in(1, n)) for n in range(64)]
        before = batches_so_far()
        assert await together(*map(stores.executions.commit, commits)) == [None] * 64
        assert batches_so_far() == before + 1


@pytest.mark.parametrize(
    ("arrived", "turn_seconds", "sizes"),
    [(3, 0, [1, 4]), (1, 0, [1, 1, 1]), (24, 0, [1, 24, 1]), (3, 2, [1, 3, 1])],
    ids=["busy", "nearly alone", "full", "slow turns"],
)
async def test_a_small_batch_gathers_while_writes_overlap(
    monkeypatch, arrived, turn_seconds, sizes
):
    """Some writes arrive during a batch of one second, and one more a few turns after it."""
    batches, now = [], 0

    async def run_batch(items):
        nonlocal now
        batches.append(items)
        await asyncio.sleep(0)
        now += 1

    monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: now)
    group = GroupCommit(run_batch)
    first = group.submit("first")
    await asyncio.sleep(0)
    during = [group.submit(n) for n in range(arrived)]
    await first
    now += turn_seconds
    await asyncio.sleep(0)
    await together(group.submit("late"), *during)
    assert [len(batch) for batch in batches] == sizes
