"""Queues in several partitions, on several hosts."""

import asyncio
import itertools
import random

import pytest
from temporalio.api.workflowservice import v1 as api

from tests.matching.rig import QUEUE, child, name_of, names, now, running, settle
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import Unavailable
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.partitions import partition_of, root_of
from tt_persist.errors import OutcomeUnknown

PAIRS = list(itertools.product(range(3), repeat=2))


@pytest.mark.parametrize("name", ["orders", "a/1", "/x/"])
def test_partition_names_lead_back_to_the_root(name):
    root = Target("namespace", name)
    assert partition_of(root, 2).name == f"/_sys/{name}/2"
    assert [root_of(partition_of(root, number)) for number in (0, 2)] == [root, root]


@pytest.mark.parametrize(("task_at", "poll_at"), PAIRS)
@in_virtual_time
async def test_a_task_finds_a_poll_on_any_partition_without_a_write(task_at, poll_at):
    async with running(hosts=2, partitions=3) as rig:
        poll = rig.poll(child(poll_at))
        await settle()
        await rig.add("one", child(task_at))
        assert await name_of(poll) == "one"
        assert rig.store.calls["append"] == 0


@pytest.mark.parametrize(("task_at", "poll_at"), PAIRS)
@pytest.mark.parametrize("restart", [False, True])
@in_virtual_time
async def test_a_poll_finds_a_backlog_on_any_partition(task_at, poll_at, restart):
    async with running(hosts=2, partitions=3) as rig:
        await rig.add_all(names(10), to=child(task_at))
        for number in range(3):
            assert await rig.stored(child(number)) == (names(10) if number == task_at else [])
        if restart:
            await rig.start(hosts=2, partitions=3)
        began = now()
        assert sorted(await rig.take(10, at=child(poll_at))) == names(10)
        assert now() == began
        await asyncio.sleep(2)
        assert await rig.stored(child(task_at)) == []


@in_virtual_time
async def test_tasks_are_spread_and_outlive_a_cut_in_partitions():
    async with running(hosts=2, partitions=3) as rig:
        await rig.add_all(names(9), spread=True)
        assert [len(await rig.stored(child(number))) for number in range(3)] == [3, 3, 3]
        listed = await rig.send(
            matching.LIST_PARTITIONS, QUEUE, api.ListTaskQueuePartitionsRequest()
        )
        assert [(p.key, p.owner_host_name) for p in listed.activity_task_queue_partitions] == [
            (child(number).name, rig.owner_of(child(number))) for number in range(3)
        ]
        await rig.start(partitions=1)
        assert sorted(await rig.take(9)) == names(9)


@in_virtual_time
async def test_a_cancelled_poll_leaves_the_root_too():
    async with running(partitions=2) as rig:
        poll = rig.poll(child(1))
        await settle()
        poll.cancel()
        await settle()
        await rig.add("one")
        assert not rig.history.requests


@in_virtual_time
async def test_a_membership_change_moves_partitions_and_their_pollers():
    async with running(hosts=2, partitions=2) as rig:
        rig.assign(lambda target: "a")
        polls = [rig.poll(QUEUE), rig.poll(child(1)), rig.poll(child(1))]
        await settle()
        rig.assign(lambda target: "b")
        await asyncio.sleep(0.1)
        await rig.hosts["a"].stop()
        await rig.add_all(names(3), spread=True)
        assert sorted([await name_of(poll) for poll in polls]) == names(3)


@pytest.mark.parametrize("seed", range(40))
@in_virtual_time
async def test_every_task_is_started_once_whatever_goes_wrong(seed):
    """Tasks are also delivered, unless a queue moves while a start's outcome is in doubt."""
    rng = random.Random(seed)
    moves, partitions = seed % 2, rng.choice([1, 1, 3])
    delivered, lost_answers = [], set()

    async def before(name):
        await asyncio.sleep(rng.random() / 50)
        if rng.random() < 0.05:
            raise Unavailable("not started")

    async def after(name):
        await asyncio.sleep(rng.random() / 50)
        if rng.random() < 0.05 and name not in lost_answers:
            lost_answers.add(name)
            raise Unavailable("started")

    async def unreliable(call):
        await asyncio.sleep(rng.random() / 50)
        if rng.random() < 0.9:
            return await call()
        if rng.random() < 0.5:
            await call()
        raise OutcomeUnknown("connection lost")

    async def transfer(name):
        await asyncio.sleep(rng.choice([0, 5, 12]) + rng.random() * 2)
        while True:
            add = rig.add(name, priority=rng.randrange(6), spread=True)
            await asyncio.wait([add], timeout=rng.choice([0.01, 10, 10, 10]))
            if not add.cancel() and not add.exception():
                return
            await asyncio.sleep(0.1)

    async def work():
        while True:
            poll = rig.poll(spread=True)
            await asyncio.wait([poll], timeout=rng.choice([0.01, 5, 70]))
            if not poll.cancel() and not poll.exception() and (name := await name_of(poll)):
                delivered.append(name)
            await asyncio.sleep(rng.choice([0, 0, 0.1, 2]))

    async def move():
        for _ in range(20 * moves):
            await asyncio.sleep(rng.random() * 2)
            rig.assign({child(n): rng.choice("ab") for n in range(3)}.get)

    async with running(hosts=2, partitions=partitions) as rig:
        rig.history.before, rig.history.after = before, after
        rig.store.faults.update(append=[unreliable] * 200, acknowledge=[unreliable] * 200)
        workers = [asyncio.create_task(work()) for _ in range(4)]
        await asyncio.gather(move(), *map(transfer, names(100)))
        await asyncio.sleep(200)
        for worker in workers:
            worker.cancel()
        assert sorted(rig.history.started) == sorted(names(100))
        assert len(delivered) == len(set(delivered))
        assert moves or len(delivered) == 100
        assert [await rig.stored(child(n)) for n in range(3)] == [[], [], []]
