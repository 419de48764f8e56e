"""The backlog and its lease, with a store that fails and hosts that steal."""

import asyncio
import gc

import pytest

from tests.matching.rig import KEY, QUEUE, name_of, names, now, running, settle
from tests.matching.virtual_time import in_virtual_time
from tests.rpc.waiting import eventually
from tt_persist._api.errors import Unavailable
from tt_persist._cluster import matching
from tt_persist._cluster.calls import WrongOwner
from tt_persist._cluster.matching_pb2 import AddTaskRequest, QueuedTask
from tt_persist._roles.matching import directory
from tt_persist._roles.matching.subqueues import Task
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.metrics import REGISTRY
from tt_persist.ownership._task_queues import keeper
from tt_persist.tasks import BacklogTask


async def store_as_another_host(rig, task_names):
    lease = (await rig.store.real.take_queue(KEY, "other")).lease
    rows = [
        BacklogTask(3, task_id, QueuedTask(workflow_id=name).SerializeToString())
        for task_id, name in enumerate(task_names, lease.range_id << 20)
    ]
    await rig.store.real.append(lease, rows)


async def fail(call):
    raise StoreUnavailable("no connection")


async def test_a_backlog_survives_a_restart_on_every_backend(db_url, monkeypatch):
    monkeypatch.setattr(keeper, "ACKNOWLEDGE_AFTER_SECONDS", 0.05)
    async with running(db_url) as rig:
        await rig.add_all(names(700))
        await rig.add("urgent", priority=1)
        await rig.set_rate(50_000)
        assert await rig.take(101) == ["urgent", *names(100)]

        async def only_the_rest_is_stored():
            return await rig.stored() == names(700)[100:]

        await eventually(only_the_rest_is_stored)

        await rig.start()
        described = await rig.describe(report_stats=True)
        assert described.stats.approximate_backlog_count == 600
        assert described.effective_rate_limit.requests_per_second == 50_000
        assert await rig.take(600) == names(700)[100:]
        await rig.stop()
        assert await rig.stored() == []


@in_virtual_time
async def test_a_long_backlog_is_read_in_pages_and_acknowledged_in_ranges():
    def gauge():
        labels = {"task_type": "activity"}
        return REGISTRY.get_sample_value("tt_persist_matching_backlog_tasks", labels)

    def tasks_in_memory():
        gc.collect()
        return sum(type(each) is Task for each in gc.get_objects())

    async with running() as rig:
        gauge_before, tasks_before = gauge(), tasks_in_memory()
        await rig.add_all(names(5000))
        assert gauge() - gauge_before == 5000
        assert await rig.take(2500) == names(2500)
        assert tasks_in_memory() - tasks_before <= 2 * keeper.PAGE_TASKS
        assert await rig.take(2500) == names(5000)[2500:]
        await asyncio.sleep(2)
        assert await rig.stored() == []
        assert gauge() == gauge_before
        calls = rig.store.calls
        assert (calls["append"], calls["read"], calls["acknowledge"]) == (10, 18, 1)


@in_virtual_time
async def test_acknowledgement_stops_at_an_unfinished_task():
    async def hang(name):
        if name == "task-1":
            await asyncio.sleep(5)

    async with running() as rig:
        rig.history.before = hang
        await rig.add_all(names(4))
        polls = [rig.poll() for _ in range(4)]
        await asyncio.sleep(3)
        assert await rig.stored() == names(4)[1:]
        await asyncio.gather(*polls)
        await asyncio.sleep(2)
        assert await rig.stored() == []


@in_virtual_time
async def test_tasks_that_finish_during_a_slow_acknowledgement_are_removed_too():
    async def slow(acknowledge):
        await acknowledge()
        await asyncio.sleep(5)

    async with running() as rig:
        rig.store.faults["acknowledge"] = [slow]
        await rig.add_all(names(2))
        for _ in range(2):
            await rig.take(1)
            await asyncio.sleep(2)
        await asyncio.sleep(5)
        assert await rig.stored() == []


@in_virtual_time
async def test_an_add_waits_for_its_write():
    async def late(write):
        await asyncio.sleep(5)
        await write()

    async with running() as rig:
        rig.store.faults["append"] = [late]
        add = rig.add("one")
        await asyncio.sleep(4)
        assert not add.done()
        await add
        assert await rig.stored() == ["one"]


@in_virtual_time
async def test_a_spent_range_is_renewed(monkeypatch):
    monkeypatch.setattr(keeper, "IDS_PER_RANGE", 4)
    async with running() as rig:
        await rig.add_all(names(10))
        assert rig.store.calls["take_queue"] == 3
        assert (await rig.describe(report_stats=True)).stats.approximate_backlog_count == 10
        assert await rig.take(11) == [*names(10), ""]


@pytest.mark.parametrize("committed", [False, True])
@in_virtual_time
async def test_after_an_unknown_outcome_the_lease_is_retaken(committed):
    async def unknown(write):
        if committed:
            await write()
        raise OutcomeUnknown("connection lost")

    async with running() as rig:
        await rig.add("first")
        rig.store.faults["append"] = [unknown]
        with pytest.raises(Unavailable):
            await rig.add("doubtful")
        await rig.add("last")
        assert rig.store.calls["take_queue"] == 2
        expected = ["first", "doubtful", "last"] if committed else ["first", "last"]
        assert await rig.take(len(expected) + 1) == [*expected, ""]
        assert await rig.stored() == []


@in_virtual_time
async def test_failed_loads_reads_and_acknowledgements_are_tried_again():
    async with running() as rig:
        await store_as_another_host(rig, names(3))
        rig.store.faults.update(take_queue=[fail], read=[fail] * 3, acknowledge=[fail] * 3)
        with pytest.raises(Unavailable, match="could not be loaded"):
            await rig.poll()
        assert await rig.take(4) == [*names(3), ""]
        assert await rig.stored() == []


@in_virtual_time
async def test_a_row_that_cannot_be_decoded_is_skipped(caplog):
    async with running() as rig:
        lease = (await rig.store.real.take_queue(KEY, "other")).lease
        await rig.store.real.append(lease, [BacklogTask(3, lease.range_id << 20, b"\xff")])
        await rig.add("one")
        assert await rig.take(2) == ["one", ""]
        assert await rig.stored() == []
        assert "cannot be decoded" in caplog.text


@in_virtual_time
async def test_an_owner_whose_lease_was_stolen_reloads():
    async with running() as rig:
        await rig.add("one")
        await store_as_another_host(rig, ["two"])
        await rig.add("three")
        assert await rig.take(3) == ["one", "two", "three"]


@pytest.mark.parametrize(("calm_seconds", "within_seconds"), [(0, 1.1), (20, 65)])
@in_virtual_time
async def test_a_stale_owner_with_waiting_pollers_finds_what_another_stored(
    calm_seconds, within_seconds
):
    async with running() as rig:
        poll = rig.poll()
        await asyncio.sleep(calm_seconds + 0.01)
        await store_as_another_host(rig, ["one"])
        began = now()
        assert (await name_of(poll) or await name_of(rig.poll())) == "one"
        assert now() - began <= within_seconds


@in_virtual_time
async def test_concurrent_loads_publish_one_manager():
    async def slow(take):
        await asyncio.sleep(1)
        return await take()

    async with running() as rig:
        rig.store.faults["take_queue"] = [slow]
        impatient, polls = rig.poll(), [rig.poll() for _ in range(5)]
        adds = [rig.add(name) for name in names(5)]
        await settle()
        impatient.cancel()
        await asyncio.gather(*adds)
        assert sorted([await name_of(poll) for poll in polls]) == names(5)
        assert rig.store.calls["take_queue"] == 1


@in_virtual_time
async def test_an_idle_queue_makes_no_calls_and_unloads():
    async with running() as rig:
        await rig.add_all(names(2))
        await rig.take(1)
        await asyncio.sleep(10)
        rig.store.calls.clear()
        await asyncio.sleep(directory.IDLE_SECONDS + 10)
        assert not rig.store.calls
        assert await rig.take(1) == ["task-1"]
        assert rig.store.calls["take_queue"] == 1


@pytest.mark.parametrize("owner", ["b", None])
@in_virtual_time
async def test_a_host_does_not_load_a_queue_that_is_not_its_own(owner):
    async with running() as rig:
        rig.assign(lambda target: owner)
        with pytest.raises(WrongOwner) as raised:
            await rig.hosts["a"].handlers[matching.ADD_TASK](QUEUE, AddTaskRequest(task_type=1))
        assert raised.value.owner == (owner or "")
        assert not rig.store.calls


@in_virtual_time
async def test_many_backlogs_share_a_bound_on_the_tasks_in_memory(monkeypatch):
    monkeypatch.setattr(keeper, "READ_AHEAD_TASKS", 500)
    async with running() as rig:
        for number in range(20):
            await rig.add_all(names(200), to=QUEUE._replace(name=f"idle-{number}"))
        await rig.add_all(names(2000))
        await settle()
        gc.collect()
        assert sum(type(each) is Task for each in gc.get_objects()) < 1000
        assert await rig.take(2000) == names(2000)
        assert rig.store.calls["read"] < 30
