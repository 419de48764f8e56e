"""Tasks meeting polls: order, holding, disconnects and starts that fail."""

import asyncio

import pytest
from temporalio.api.workflowservice import v1 as api

from tests.matching.rig import name_of, names, now, running, settle
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import Internal, ResourceExhausted, Unavailable
from tt_persist._api.limits import Limits
from tt_persist._roles.matching import durable
from tt_persist.metrics import REGISTRY


def matches(source):
    labels = {"task_type": "activity", "source": source}
    return REGISTRY.get_sample_value("tt_persist_matching_matches_total", labels)


async def slowly(name):
    await asyncio.sleep(0.1)


@in_virtual_time
async def test_a_task_that_meets_a_poll_is_started_and_never_stored():
    async with running() as rig:
        before = matches("sync")
        poll = rig.poll(identity="ann")
        await settle()
        assert not (await rig.add("one")).declined
        assert "one" in rig.history.started
        assert await name_of(poll) == "one"
        assert rig.history.requests[0].identity == "ann"
        assert rig.store.calls == {"take_queue": 1}
        assert matches("sync") == before + 1


@in_virtual_time
async def test_with_no_poller_a_task_is_stored_at_once():
    async with running() as rig:
        began, before = now(), matches("backlog")
        await rig.add("one")
        assert (now(), await rig.stored()) == (began, ["one"])
        assert await rig.take(1) == ["one"]
        assert matches("backlog") == before + 1


@in_virtual_time
async def test_two_transfers_race_for_one_poll():
    async with running() as rig:
        rig.history.before = slowly
        poll = rig.poll()
        await settle()
        await rig.add_all(["one", "two"])
        assert await name_of(poll) == "one"
        assert list(rig.history.started) == ["one"]
        assert await rig.stored() == ["two"]


@in_virtual_time
async def test_a_task_is_held_for_a_busy_poller_without_a_write():
    async with running() as rig:
        await rig.poll(seconds=2)
        adds = [rig.add(name) for name in names(3)]
        await asyncio.sleep(durable.HOLD_SECONDS / 2)
        assert not any(add.done() for add in adds)
        assert await rig.take(3) == names(3)
        await asyncio.gather(*adds)
        assert rig.store.calls["append"] == 0


@in_virtual_time
async def test_held_tasks_are_stored_in_order_when_no_poller_returns():
    async with running() as rig:
        await rig.poll(seconds=2)
        began, first = now(), rig.add("task-0")
        await asyncio.sleep(0.5)
        await asyncio.gather(first, rig.add("task-1"))
        assert now() - began == pytest.approx(durable.HOLD_SECONDS)
        assert await rig.stored() == names(2)


@pytest.mark.parametrize("fate", ["started", "stored", "cancelled"])
@in_virtual_time
async def test_a_held_task_makes_room_for_another_when_it_leaves(fate, monkeypatch):
    monkeypatch.setattr(durable, "HELD_TASKS", 1)
    async with running() as rig:
        await rig.poll(seconds=1)
        first = rig.add("first")
        await settle()
        if fate == "stored":
            await first
        if fate == "cancelled":
            first.cancel()
        else:
            assert await rig.take(1) == ["first"]
        await settle()
        writes, second = rig.store.calls["append"], rig.add("second")
        await settle()
        assert not second.done() and rig.store.calls["append"] == writes
        assert await rig.take(1) == ["second"]


@in_virtual_time
async def test_a_burst_is_not_held():
    async with running() as rig:
        await rig.poll(seconds=2)
        began = now()
        await rig.add_all(names(1000))
        assert (now(), await rig.stored()) == (began, names(1000))


@in_virtual_time
async def test_steady_load_returns_to_sync_matching_after_a_write():
    async def slow_write(write):
        await asyncio.sleep(0.01)
        await write()

    async with running() as rig:
        rig.store.faults["append"] = [slow_write] * 100
        adds = [rig.add("task-0")]
        await settle()
        polls = [rig.poll() for _ in range(100)]
        for name in names(100)[1:]:
            await asyncio.sleep(0.003)
            adds.append(rig.add(name))
        await asyncio.gather(*adds, *polls)
        assert list(rig.history.started) == names(100)
        assert rig.store.calls["append"] == 1


@pytest.mark.parametrize("restart", [False, True])
@in_virtual_time
async def test_tasks_leave_by_priority_and_then_in_order(restart):
    async with running() as rig:
        for name, priority in zip("abcdefg", [5, 3, 1, 0, 5, 1, 3], strict=True):
            await rig.add(name, priority=priority)
        if restart:
            await rig.start()
        assert await rig.take(1) == ["c"]
        late = [rig.add("h", priority=3), rig.add("i", priority=2)]
        assert await rig.take(8) == list("fibdghae")
        await asyncio.gather(*late)


@pytest.mark.parametrize(("seconds", "expected"), [(70, 60), (10, 9), (2, 1.5)])
@in_virtual_time
async def test_an_empty_poll_is_a_default_message_before_the_deadline(seconds, expected):
    async with running() as rig:
        began = now()
        assert await rig.poll_workflow(seconds=seconds) == api.PollWorkflowTaskQueueResponse()
        assert now() - began == pytest.approx(expected)


@in_virtual_time
async def test_a_poller_outlasts_stale_tasks():
    async with running() as rig:
        rig.history.stale = {*names(1000), "late"}
        await rig.add_all(names(1000))
        poll = rig.poll()
        await settle()
        await rig.add("late")
        await rig.add("wanted")
        assert await name_of(poll) == "wanted"
        await asyncio.sleep(2)
        assert await rig.stored() == []


@in_virtual_time
async def test_a_task_added_twice_is_delivered_once():
    async with running() as rig:
        await rig.add_all(["one", "one"])
        assert await rig.take(2) == ["one", ""]


@in_virtual_time
async def test_pollers_are_bounded_and_a_cancelled_poll_frees_its_place():
    async with running(limits=Limits(pollers_per_queue=2)) as rig:
        first, second = rig.poll(), rig.poll()
        await settle()
        with pytest.raises(ResourceExhausted, match="2 polls"):
            await rig.poll()
        first.cancel()
        await settle()
        third = rig.poll()
        await rig.add_all(names(2))
        assert [await name_of(second), await name_of(third)] == names(2)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("source", ["sync", "held", "backlog"])
@pytest.mark.parametrize("later_seconds", [0, 30])
@in_virtual_time
async def test_a_poll_cancelled_during_the_start_leaves_the_task(moment, source, later_seconds):
    async with running() as rig:
        setattr(rig.history, moment, slowly)
        if source == "held":
            await rig.poll(seconds=2)
        poll = rig.poll() if source == "sync" else None
        await settle()
        add = rig.add("one")
        await settle()
        poll = poll or rig.poll()
        await settle()
        assert len(rig.history.requests) == 1
        poll.cancel()
        await asyncio.sleep(later_seconds)
        assert await rig.take(2) == ["one", ""]
        await add
        assert rig.history.returned == (["one"] if moment == "after" or source == "sync" else [])


@in_virtual_time
async def test_a_poll_cancelled_as_its_response_arrives_leaves_the_task():
    async with running() as rig:
        first, second = rig.poll(), rig.poll()
        await settle()

        async def cancel_next(name):
            asyncio.get_running_loop().call_soon(first.cancel)

        rig.history.after = cancel_next
        await rig.add("one")
        assert await name_of(second) == "one"
        assert first.cancelled() and rig.history.returned == ["one"]


@in_virtual_time
async def test_an_undelivered_task_that_has_since_timed_out_is_dropped():
    async with running() as rig:
        rig.history.after = slowly
        poll = rig.poll()
        await settle()
        add = rig.add("one")
        await settle()
        poll.cancel()
        await add
        await asyncio.sleep(30)
        rig.history.stale.add("one")
        assert await rig.take(1) == [""]


@in_virtual_time
async def test_an_add_cancelled_during_the_start_still_reaches_the_poller():
    async with running() as rig:
        rig.history.after = slowly
        poll = rig.poll()
        await settle()
        add = rig.add("one")
        await settle()
        add.cancel()
        assert await name_of(poll) == "one"


@pytest.mark.parametrize("lost_answers", [1, 3, 12])
@in_virtual_time
async def test_a_start_whose_answer_is_lost_is_repeated_under_its_request_id(lost_answers):
    async with running() as rig:

        async def lose(name):
            if len(rig.history.requests) <= lost_answers:
                raise Unavailable("connection lost")

        rig.history.after = lose
        poll = rig.poll()
        await settle()
        await rig.add("one")
        assert await name_of(poll) == "one"
        await asyncio.sleep(2)
        assert await rig.stored() == []


@in_virtual_time
async def test_a_task_that_cannot_start_neither_blocks_nor_spins():
    async def refuse(name):
        if name == "bad":
            raise Internal("broken")

    async with running() as rig:
        rig.history.before = refuse
        await rig.add_all(["bad", *names(600)])
        began = now()
        assert await rig.take(600) == names(600)
        assert now() == began
        assert await rig.take(1) == [""]
        assert len(rig.history.requests) - 600 < 4 * 60
        assert set(await rig.stored()) == {"bad"}
        rig.history.before = None
        assert await rig.take(1) == ["bad"]


@in_virtual_time
async def test_while_history_is_down_the_backlog_is_tried_slowly():
    async def refuse(name):
        raise Unavailable("down")

    async with running() as rig:
        rig.history.before = refuse
        await rig.add_all(names(2000))
        assert await rig.take(1, seconds=11) == [""]
        assert len(rig.history.requests) < 250
        rig.history.before = None
        assert sorted(await rig.take(2000)) == sorted(names(2000))


@in_virtual_time
async def test_stopping_releases_every_caller():
    async with running() as rig:
        await rig.poll(seconds=2)
        poll, add = rig.poll_workflow(), rig.add("held")
        await settle()
        await rig.stop()
        assert await name_of(poll) == ""
        with pytest.raises(Unavailable, match="shutting down"):
            await add
        assert len(asyncio.all_tasks()) == 1


@pytest.mark.parametrize("per_iteration", [1, 8])
@in_virtual_time
async def test_tasks_that_come_while_their_queue_is_loaded_keep_their_order(per_iteration):
    async with running() as rig:
        adds = []
        for name in names(80):
            adds.append(rig.add(name))
            if len(adds) % per_iteration == 0:
                await asyncio.sleep(0)
        await asyncio.gather(*adds)
        assert await rig.take(80) == names(80)
