import asyncio

import pytest

from tests.history.rig import add, delayed, failing, metric, running, send, sleep
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import NotFound, Unavailable
from tt_persist._cluster.calls import WrongOwner
from tt_persist.errors import OutcomeUnknown, OwnershipLost, StoreUnavailable
from tt_persist.ownership import _lease


async def until_served(call, *args):
    """As the router does."""
    while True:
        try:
            return await call(*args)
        except WrongOwner:
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    "request_of",
    [lambda rig: rig.apply("a", add), lambda rig: rig.value("a"), lambda rig: rig.value("absent")],
    ids=["write", "read", "refusal"],
)
@in_virtual_time
async def test_a_deposed_owner_answers_only_with_the_name_of_the_new_one(request_of):
    async with running() as rig:
        await rig.apply("a", add)
        await rig.steal()
        with pytest.raises(WrongOwner) as raised:
            await request_of(rig)
        assert raised.value.owner == "thief"
        assert await rig.value("a") == 1


@in_virtual_time
async def test_an_unknown_commit_that_has_landed_is_found_with_its_tasks():
    async def land(commit):
        await commit()
        raise OutcomeUnknown("the connection was lost")

    async with running() as rig:
        rig.store.faults["commit"] = [land]
        with pytest.raises(Unavailable, match="may have been applied"):
            await rig.apply("a", lambda run: (add(run), send(run, 7), sleep(run, 1)))
        assert await rig.value("a") == 1
        await asyncio.sleep(5)
        assert (rig.delivered, len(rig.woken)) == ([7], 1)


@in_virtual_time
async def test_an_unknown_commit_cannot_land_once_the_shard_answers_again():
    on_their_way = []

    async def hold_up(commit):
        on_their_way.append(commit)
        raise OutcomeUnknown("the connection was lost")

    async with running() as rig:
        rig.store.faults["commit"] = [hold_up]
        with pytest.raises(Unavailable):
            await rig.apply("a", add)
        with pytest.raises(NotFound):
            await rig.value("a")
        with pytest.raises(OwnershipLost):
            await on_their_way[0]()


@in_virtual_time
async def test_a_request_that_has_committed_is_not_sent_on_to_be_applied_again():
    async with running() as rig:
        with pytest.raises(Unavailable, match="may have been applied"):
            async with rig.open("a") as session:
                run = session.new_run()
                await session.apply(run, add)
                await rig.steal()
                await session.apply(run, add)


@in_virtual_time
async def test_a_spent_range_is_renewed_among_commits_in_flight(monkeypatch):
    monkeypatch.setattr(_lease, "_TASK_IDS", 40)

    async def write(rig, name):
        for number in range(50):
            await until_served(rig.apply, name, lambda run, n=number: (add(run), send(run, n)))

    async with running() as rig:
        before = metric("shard_lease_changes_total", change="spent")
        rig.store.faults["commit"] = [delayed(n % 7 / 50, n % 3 / 50) for n in range(1000)]
        await asyncio.gather(*(write(rig, name) for name in "abc"))
        await asyncio.sleep(5)
        assert metric("shard_lease_changes_total", change="spent") - before >= 10
        assert [await rig.value(name) for name in "abc"] == [50] * 3
        assert all(rig.delivered.count(number) >= 3 for number in range(50))
        assert await rig.stored_tasks() == []


@in_virtual_time
async def test_a_hand_over_repeats_no_finished_task_and_leaves_nothing_running():
    async with running() as rig:
        await asyncio.sleep(60)
        await rig.apply("a", lambda run: (send(run, 1, 2), sleep(run, 10)))
        await asyncio.sleep(0.01)
        await rig.host.stop()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        await rig.move_to("second")
        await asyncio.sleep(20)
        assert (rig.delivered, len(rig.woken)) == ([1, 2], 1)


@pytest.mark.parametrize("is_confirmed", [True, False])
@in_virtual_time
async def test_a_hand_over_keeps_the_tasks_of_a_commit_that_ends_during_it(is_confirmed):
    released = asyncio.Event()

    async def land(commit):
        await commit()
        await released.wait()
        if not is_confirmed:
            raise OutcomeUnknown("the connection was lost")

    async with running() as rig:
        rig.store.faults["commit"] = [land]
        slow = asyncio.create_task(rig.apply("a", send, 1))
        await asyncio.sleep(0.001)
        await rig.apply("b", send, 2)
        await asyncio.sleep(0.001)
        released.set()
        await asyncio.gather(rig.move_to("second"), slow, return_exceptions=True)
        await asyncio.sleep(5)
        assert 1 in rig.delivered


@in_virtual_time
async def test_a_hand_over_does_not_wait_for_a_database_that_hangs():
    async with running() as rig:
        await rig.apply("a", send, 1)
        await asyncio.sleep(0.001)
        rig.store.faults["acknowledge_tasks"] = [delayed(3600)]
        await asyncio.wait_for(rig.host.stop(), 5)
        assert len(await rig.stored_tasks()) == 1


@in_virtual_time
async def test_a_waiter_is_sent_on_when_the_shard_moves():
    async def wait(rig):
        async with rig.open("a") as session:
            await session.wait(await session.load(""), lambda: False, 3600)

    async with running() as rig:
        await rig.apply("a", add)
        waiting = asyncio.create_task(wait(rig))
        await asyncio.sleep(1)
        rig.host.assign(lambda _: "second")
        with pytest.raises(WrongOwner, match="second"):
            await asyncio.wait_for(waiting, 1)


@in_virtual_time
async def test_a_shard_that_cannot_be_taken_refuses_callers_and_is_taken_later():
    async with running() as rig:
        rig.store.faults["take_shard"] = [failing(StoreUnavailable("away"))] * 20
        rig.host.observe([await rig.steal()])
        with pytest.raises(Unavailable):
            await rig.apply("a", add)
        await asyncio.sleep(30)
        assert await rig.apply("a", add) == 1


@in_virtual_time
async def test_readers_share_a_check_of_the_lease_but_not_one_that_began_before_them():
    async with running() as rig:
        await rig.apply("a", add)
        rig.store.faults["confirm_lease"] = [delayed(after_seconds=1)] * 2
        assert await asyncio.gather(*(rig.value("a") for _ in range(50))) == [1] * 50
        assert rig.store.calls["confirm_lease"] == 2

        rig.store.faults["confirm_lease"] = [delayed(after_seconds=1)]
        early = asyncio.create_task(rig.value("a"))
        await asyncio.sleep(0.5)
        await rig.steal()
        with pytest.raises(WrongOwner):
            await rig.value("a")
        assert await early == 1


@in_virtual_time
async def test_readers_share_the_failure_of_a_check():
    async def time_out(confirm):
        await asyncio.sleep(10)
        raise StoreUnavailable("no answer")

    async with running() as rig:
        await rig.apply("a", add)
        rig.store.faults["confirm_lease"] = [time_out] * 2
        errors = await asyncio.gather(*(rig.value("a") for _ in range(50)), return_exceptions=True)
        assert {type(error) for error in errors} == {StoreUnavailable}
        assert await rig.value("a") == 1


@in_virtual_time
async def test_a_stolen_shard_is_taken_back_at_once_but_a_fight_for_it_is_slow():
    async def steal_and_write():
        rig.host.observe([await rig.steal()])
        await rig.apply("a", add)

    async with running() as rig:
        loop = asyncio.get_running_loop()
        await asyncio.sleep(1)
        began = loop.time()
        await steal_and_write()
        await steal_and_write()
        assert loop.time() == began
        for _ in range(100):
            await steal_and_write()
        assert 4.5 < loop.time() - began < 5.5


@in_virtual_time
async def test_a_theft_that_is_seen_before_the_shard_is_loaded_is_noticed_afterwards():
    async with running() as rig:
        rig.store.faults["take_shard"] = [delayed(after_seconds=1)]
        rig.host.observe([await rig.steal()])
        await asyncio.sleep(0.5)
        leases = (await rig.steal(),)
        for _ in range(2):
            rig.host.observe(leases)
            await asyncio.sleep(1)
        assert await rig.apply("a", add) == 1
