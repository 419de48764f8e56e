"""Fairness keys: their shares of a queue, their weights and their rate limits."""

import asyncio
import gc
import random
from collections import Counter

import pytest
from temporalio.api.workflowservice import v1 as api

from tests.matching.rig import KEY, QUEUE, STICKY, name_of, names, now, running, settle
from tests.matching.test_backlog import fail, store_as_another_host
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import InvalidArgument, Unavailable
from tt_persist._cluster import lanes, matching
from tt_persist._cluster.matching_pb2 import QueuedTask
from tt_persist._roles.matching.fairness import flows, policy
from tt_persist._roles.matching.subqueues import Task
from tt_persist.errors import OutcomeUnknown
from tt_persist.ownership._task_queues import keeper
from tt_persist.tasks import TaskType


def tasks_of(key, *bounds):
    return [f"{key}/{number}" for number in range(*bounds)]


def key_of(name):
    return name.partition("/")[0]


def keys_of(task_names):
    return "".join(map(key_of, task_names))


def add(rig, task_names, **options):
    return asyncio.gather(*(rig.add(name, key=key_of(name), **options) for name in task_names))


def configure(rig, rate=..., weights=None, **fields):
    fields = {"task_queue_type": TaskType.ACTIVITY, **fields}
    request = api.UpdateTaskQueueConfigRequest(set_fairness_weight_overrides=weights, **fields)
    if rate is not ...:
        update = request.update_fairness_key_rate_limit_default
        update.reason = "testing"
        if rate is not None:
            update.rate_limit.requests_per_second = rate
    return rig.send(matching.UPDATE_TASK_QUEUE_CONFIG, QUEUE, request)


async def times_of(rig, seconds, pollers=4, **options):
    """Poll all the while, and return when each task came, counted from now."""
    began, times = now(), {}

    async def work():
        while True:
            name = await name_of(rig.poll(spread=True, **options))
            times[name] = round(now() - began, 2)

    workers = [asyncio.create_task(work()) for _ in range(pollers)]
    await asyncio.sleep(seconds)
    for worker in workers:
        worker.cancel()
    await settle()
    times.pop("", None)
    return times


def assert_in_order_within_keys(taken):
    for key in set(map(key_of, taken)):
        numbers = [int(name.partition("/")[2]) for name in taken if key_of(name) == key]
        assert numbers == sorted(numbers)


async def test_a_small_tenant_gets_its_share_after_a_restart_on_every_backend(db_url):
    async with running(db_url) as rig:
        await add(rig, tasks_of("a", 700))
        await add(rig, tasks_of("b", 5))
        await rig.start()
        await add(rig, ["b/5", "a/700"])
        stats = (await rig.describe(report_stats=True)).stats_by_priority_key
        assert {key: each.approximate_backlog_count for key, each in stats.items()} == {3: 707}
        taken = await rig.take(14)
        assert keys_of(taken) == "ab" * 6 + "aa"
        assert_in_order_within_keys(taken)


@in_virtual_time
async def test_keys_share_a_priority_by_weight_and_tasks_without_one_are_a_key():
    async with running() as rig:
        await add(rig, tasks_of("a", 600), weight=3)
        await add(rig, tasks_of("b", 600), weight=0.5)
        await add(rig, tasks_of("", 600))
        await add(rig, tasks_of("low", 3), priority=4)
        await add(rig, tasks_of("high", 3), priority=2)
        assert await rig.take(3) == tasks_of("high", 3)
        taken = await rig.take(900)
        assert Counter(map(key_of, taken)) == {"a": 600, "b": 100, "": 200}
        assert_in_order_within_keys(taken)


@in_virtual_time
async def test_a_key_saves_up_nothing_and_new_keys_starve_no_old_one():
    async with running() as rig:
        await add(rig, ["b/0", *tasks_of("a", 300)])
        await rig.take(100)
        await add(rig, tasks_of("b", 1, 50))
        assert keys_of(await rig.take(6)) == "ababab"
        taken = []
        for number in range(30):
            await add(rig, [f"new-{number}/0"])
            taken += await rig.take(1)
        assert Counter(map(key_of, taken))["a"] >= 4


@in_virtual_time
async def test_an_override_changes_the_share_of_tasks_that_are_stored_already():
    async with running() as rig:
        await add(rig, tasks_of("a", 100))
        await add(rig, tasks_of("b", 100), weight=0.001)
        assert keys_of(await rig.take(4)) == "aaaa"
        await configure(rig, weights={"b": 3})
        assert Counter(keys_of(await rig.take(20))) == {"a": 5, "b": 15}
        await rig.start()
        assert Counter(keys_of(await rig.take(20))) == {"a": 5, "b": 15}
        await configure(rig, unset_fairness_weight_overrides=["b"])
        assert keys_of(await rig.take(4)) == "aaaa"


@pytest.mark.parametrize("weight", [float("nan"), float("inf"), 1e-30, 3e38])
@in_virtual_time
async def test_any_weight_is_served(weight):
    async with running() as rig:
        await configure(rig, rate=10_000)
        await add(rig, tasks_of("a", 2), weight=weight)
        await add(rig, tasks_of("b", 2))
        assert len(set(await rig.take(4))) == 4


@in_virtual_time
async def test_held_tasks_take_turns():
    async with running() as rig:
        await rig.poll(seconds=0.1)
        adds = add(rig, [*tasks_of("a", 6), *tasks_of("b", 2)])
        await settle()
        assert keys_of(await rig.take(8)) == "ababaaaa"
        await adds
        assert not rig.store.calls["append"]


@in_virtual_time
async def test_the_tasks_of_a_sticky_queue_take_turns():
    async with running() as rig:
        await rig.poll_workflow(STICKY, seconds=0.1)
        await add(rig, [*tasks_of("a", 3), "b/0"], to=STICKY, task_type=TaskType.WORKFLOW)
        assert keys_of([await name_of(rig.poll_workflow(STICKY)) for _ in range(4)]) == "abaa"


@in_virtual_time
async def test_a_backlog_of_the_last_release_drains_in_order_beside_keyed_tasks():
    async with running() as rig:
        await store_as_another_host(rig, tasks_of("old", 3))
        await add(rig, tasks_of("new", 2))
        assert await rig.take(5) == ["old/0", "new/0", "old/1", "new/1", "old/2"]


@in_virtual_time
async def test_only_keys_leave_notices_and_those_go_with_the_tasks():
    async def lanes_in_use():
        await asyncio.sleep(3)
        return list((await rig.store.real.take_queue(KEY, "test")).backlog)

    async with running() as rig:
        await rig.add_all(names(3))
        assert await lanes_in_use() == [3]
        await add(rig, ["a/0", "b/0"])
        assert await lanes_in_use() == [0, 3, 8, 13]
        await rig.start()
        await rig.take(5)
        assert await lanes_in_use() == []


@pytest.mark.parametrize("committed", [False, True])
@in_virtual_time
async def test_a_reader_without_a_lease_finds_every_task_after_a_failed_write(committed):
    async def unknown(write):
        if committed:
            await write()
        raise OutcomeUnknown("connection lost")

    async with running() as rig:
        rig.store.faults["append"] = [unknown]
        with pytest.raises(Unavailable):
            await add(rig, ["a/0"])
        await add(rig, ["a/1"])
        await asyncio.sleep(3)
        expected = tasks_of("a", 2)[not committed :]
        assert await rig.stored() == expected
        assert await rig.take(len(expected)) == expected


@in_virtual_time
async def test_a_key_whose_doubtful_task_leads_another_keys_lane_does_not_queue_there():
    async def unknown(write):
        await write()
        raise OutcomeUnknown("connection lost")

    async def slow(take):
        await asyncio.sleep(1)
        return await take()

    async with running() as rig:
        rig.store.faults["append"] = [unknown]
        rig.store.faults["take_queue"] = [lambda take: take(), slow]
        with pytest.raises(Unavailable):
            await add(rig, ["a/0"])
        await add(rig, tasks_of("b", 50))
        await rig.start()
        await add(rig, ["a/1"])
        assert "a/1" in await rig.take(3)


@in_virtual_time
async def test_a_task_is_refused_and_not_kept_waiting_while_the_lanes_cannot_be_read():
    async def slowly_fail(read):
        await asyncio.sleep(1)
        await fail(read)

    async with running() as rig:
        await add(rig, ["a/0"])
        await rig.start()
        rig.store.faults["read"] = [slowly_fail] * 2
        with pytest.raises(Unavailable):
            await add(rig, ["a/1"])
        await add(rig, ["a/1"])
        assert await rig.take(2) == tasks_of("a", 2)


@pytest.mark.parametrize(
    ("key_count", "depth", "restart"),
    [(150, 8, False), (150, 8, True), (1200, 1, True), (12, 100, True)],
)
@in_virtual_time
async def test_more_keys_than_flows_get_their_shares_in_bounded_memory(
    monkeypatch, key_count, depth, restart
):
    def in_memory():
        gc.collect()
        return Counter(map(type, gc.get_objects()))

    before = in_memory()
    monkeypatch.setattr(flows, "OWN_FLOWS", 5)
    monkeypatch.setattr(keeper, "PAGE_TASKS", 4)
    async with running() as rig:
        await add(rig, [name for key in range(key_count) for name in tasks_of(key, depth)])
        taken = await rig.take(key_count * (depth // 2))
        if restart:
            await rig.start()
        await add(rig, tasks_of("late", 2))
        grown = in_memory() - before
        assert grown[flows.Flow] <= 8 + min(key_count, depth) and grown[Task] <= 150
        rest = await rig.take(key_count * depth + 2 - len(taken))
        assert rest.index("late/1") <= 3 * (key_count + 1)
        assert len({key_of(name) for name in (taken + rest)[: key_count + 1]}) >= key_count
        assert_in_order_within_keys(taken + rest)
        await asyncio.sleep(3)
        assert await rig.stored() == []


@pytest.mark.parametrize("seed", range(6))
@in_virtual_time
async def test_no_task_is_lost_when_slots_and_memory_of_keys_run_out(monkeypatch, seed):
    for module, name, value in (
        (flows, "OWN_FLOWS", 2),
        (flows, "OWN_FLOWS_UNDER_LIMIT", 3),
        (flows, "SHARING_KEYS", 4),
        (policy, "LIMITED_KEYS", 3),
        (lanes, "SLOTS", 5),
        (keeper, "PAGE_TASKS", 2),
    ):
        monkeypatch.setattr(module, name, value)
    draw, owed, options = random.Random(seed), set(), {"partitions": 1 + seed % 2}
    async with running(**options) as rig:
        await configure(rig, rate=50 if seed % 3 else None)
        for step in range(40):
            key, priority = draw.choice(["", *"abcdefghij"]), draw.choice([2, 3])
            new = tasks_of(key, 10 * step, 10 * step + draw.randrange(8))
            await add(rig, new, weight=draw.choice([0, 0.3, 4]), priority=priority, spread=True)
            owed |= set(new)
            assert options["partitions"] > 1 or owed <= set(await rig.stored())
            owed -= set(await rig.take(min(len(owed), draw.randrange(6)), spread=True))
            if draw.random() < 0.15:
                await rig.start(**options)
        assert set(await times_of(rig, 30)) == owed


@pytest.mark.parametrize("partitions", [1, 3])
@in_virtual_time
async def test_each_key_has_the_rate_limit_times_its_weight(partitions):
    async with running(partitions=partitions) as rig:
        await configure(rig, rate=2, weights={"c": 3})
        await add(rig, [*tasks_of("a", 90), *tasks_of("c", 90), *tasks_of("", 90)], spread=True)
        await add(rig, tasks_of("b", 90), weight=0.25, spread=True)
        counts = Counter(map(key_of, await times_of(rig, 10.1)))
        assert counts == {"a": 2 + 20, "b": 1 + 5, "c": 6 + 60, "": 2 + 20}
        assert (await rig.describe(report_stats=True)).stats.rate_limiting_active


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("priority", [3, 5])
@in_virtual_time
async def test_keys_at_their_limit_hold_up_no_other(partitions, priority):
    async with running(partitions=partitions) as rig:
        await configure(rig, rate=0.01)
        await add(rig, [name for key in "abcdef" for name in tasks_of(key, 60)], spread=True)
        polling = asyncio.create_task(times_of(rig, 20))
        await asyncio.sleep(5)
        for key in "xyz":
            await add(rig, [f"{key}/0"], priority=priority, spread=True)
        times = await polling
        assert sorted(keys_of(times)) == [*"abcdefxyz"]
        assert max(times.values()) < 5.1


@pytest.mark.parametrize("goes_on_sending", [False, True])
@in_virtual_time
async def test_a_limit_gives_more_keys_their_own_flows_so_that_none_is_held_up(
    monkeypatch, goes_on_sending
):
    monkeypatch.setattr(flows, "OWN_FLOWS", 1)
    async with running() as rig:
        await configure(rig, rate=1)
        await add(rig, [*tasks_of("first", 200), *tasks_of("heavy", 40)])
        polling = asyncio.create_task(times_of(rig, 120))
        sent_at, began = {}, now()
        for number in range(200):
            await asyncio.sleep(0.1 if number % 50 else 3)
            if goes_on_sending and number % 5 == 0:
                await add(rig, [f"heavy/{40 + number}"])
            sent_at[name := f"small{number}/0"] = now() - began
            add(rig, [name])
        times = await polling
        assert max(times[name] - at for name, at in sent_at.items()) < 1.5
        assert_in_order_within_keys(times)


@in_virtual_time
async def test_keys_that_come_and_go_use_up_nothing(monkeypatch):
    monkeypatch.setattr(lanes, "SLOTS", 40)
    async with running() as rig:
        await add(rig, tasks_of("old", 500))
        for day in range(20):
            new = [f"{day}-{number}/0" for number in range(20)]
            await add(rig, new)
            assert set(new) <= set(await rig.take(22))
            await asyncio.sleep(2)
            if day % 7 == 0:
                await rig.start()
        assert len((await rig.store.real.take_queue(KEY, "another")).backlog) <= 2


@in_virtual_time
async def test_a_tighter_limit_on_the_queue_is_shared_fairly():
    async with running(partitions=3) as rig:
        await configure(rig, rate=100)
        await rig.set_rate(0)
        await add(rig, tasks_of("a", 300), spread=True)
        await add(rig, [f"{key}/0" for key in "bcdefghijklmnopqrstu"], spread=True)
        await rig.set_rate(1)
        assert len({key_of(name) for name in await times_of(rig, 24)}) == 21


@pytest.mark.parametrize("at_root", [False, True])
@in_virtual_time
async def test_a_small_tenant_gets_its_share_of_several_partitions(at_root):
    async with running(partitions=3, hosts=2) as rig:
        await add(rig, tasks_of("a", 900), spread=True)
        await add(rig, tasks_of("b", 9), spread=True)
        taken = []
        while keys_of(taken).count("b") < 9:
            taken += await rig.take(1, spread=not at_root)
            await asyncio.sleep(0.1)
        assert len(taken) <= 2 * 18


@in_virtual_time
async def test_a_limit_of_zero_pauses_every_key_until_it_is_lifted():
    async with running() as rig:
        await configure(rig, rate=0)
        polls = [rig.poll(), rig.poll()]
        await add(rig, ["a/0", "/0"])
        await asyncio.sleep(30)
        assert not any(poll.done() for poll in polls)
        config = (await configure(rig, rate=None)).config
        assert not config.fairness_keys_rate_limit_default.HasField("rate_limit")
        assert {await name_of(poll) for poll in polls} == {"a/0", "/0"}


@in_virtual_time
async def test_stale_tasks_cost_their_key_nothing():
    async with running() as rig:
        await configure(rig, rate=0.1)
        rig.history.stale = set(tasks_of("a", 50))
        await add(rig, tasks_of("a", 52))
        assert await times_of(rig, 15) == {"a/50": 0, "a/51": 10}


def test_the_keys_that_a_limit_remembers_are_bounded(monkeypatch):
    monkeypatch.setattr(policy, "LIMITED_KEYS", 10)
    keys = policy.KeyPolicy()
    keys.configure({}, 0.5)
    tasks = [QueuedTask(fairness_key=str(number)) for number in range(30)]
    for task in tasks:
        keys.charge(task, 0.0)
    assert [keys.wait_seconds(task, 0.0) for task in tasks] == [0] * 20 + [2] * 10


@in_virtual_time
async def test_overrides_are_merged_up_to_their_limit():
    async with running() as rig:
        await configure(rig, weights={str(number): 2 for number in range(1000)})
        with pytest.raises(InvalidArgument, match="exceeding maximum key size"):
            await configure(rig, rate=1, weights={"more": 1})
        await configure(rig, weights={"more": 0.5}, unset_fairness_weight_overrides=["0", "none"])
        config = (await rig.describe(report_config=True)).config
        overrides = config.fairness_weight_overrides
        assert (len(overrides), overrides["more"], "0" in overrides) == (1000, 0.5, False)
        assert not config.HasField("fairness_keys_rate_limit_default")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"weights": {"a": float("nan")}}, "greater than zero"),
        ({"weights": {"é" * 33: 1}}, "length exceeds limit"),
        ({"unset_fairness_weight_overrides": ["a"] * 1001}, "got 1001, maximum 1000"),
        ({"rate": -1}, "non-negative"),
        ({"rate": float("nan")}, "non-negative"),
        ({"rate": 1, "task_queue_type": TaskType.WORKFLOW}, "workflow task queues"),
    ],
)
@in_virtual_time
async def test_bad_settings_are_refused(fields, cause):
    async with running() as rig:
        with pytest.raises(InvalidArgument, match=cause):
            await configure(rig, **fields)
        assert not rig.store.calls
