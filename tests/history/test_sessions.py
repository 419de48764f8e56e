import asyncio

import pytest

from tests.history.rig import add, delayed, failing, running, send
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import InvalidArgument, ResourceExhausted
from tt_persist.errors import StoreUnavailable


async def loads(rig, *names):
    """How many runs had to be read from the store."""
    before = rig.store.calls["load_run"]
    for name in names:
        await rig.value(name)
    return rig.store.calls["load_run"] - before


@in_virtual_time
async def test_concurrent_transitions_take_turns():
    async with running(cached_workflows=0) as rig:
        rig.store.faults["commit"] = [delayed(0.1, 0.1)] * 50
        totals = await asyncio.gather(*(rig.apply("a", add) for _ in range(50)))
        assert totals == list(range(1, 51))


@in_virtual_time
async def test_a_transition_that_raises_or_is_not_stored_leaves_no_trace():
    def refuse(run):
        add(run)
        send(run, 1)
        raise InvalidArgument("no")

    async with running() as rig:
        await rig.apply("a", add)
        with pytest.raises(InvalidArgument):
            await rig.apply("a", refuse)
        rig.store.faults["commit"] = [failing(StoreUnavailable("away"))]
        with pytest.raises(StoreUnavailable):
            await rig.apply("a", add)
        assert await rig.apply("a", add) == 2
        await asyncio.sleep(5)
        assert rig.delivered == []


@in_virtual_time
async def test_a_cancelled_caller_leaves_its_commit_whole():
    async with running() as rig:
        rig.store.faults["commit"] = [delayed(1, 1)]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(rig.apply("a", lambda run: (add(run), send(run, 1))), 0.5)
        assert await rig.apply("a", add) == 2
        await asyncio.sleep(5)
        assert (rig.delivered, rig.store.calls["take_shard"]) == ([1], 1)


@pytest.mark.parametrize("when", ["early", "just before its turn", "as its turn comes"])
@in_virtual_time
async def test_a_caller_that_is_cancelled_in_the_line_holds_up_nobody(when):
    async with running() as rig:
        async with rig.open("a", allow_stale=True):
            leaving, *others = (asyncio.create_task(rig.apply("a", add)) for _ in range(3))
            await asyncio.sleep(1)
            if when != "as its turn comes":
                leaving.cancel()
            if when == "early":
                await asyncio.sleep(1)
        leaving.cancel()
        assert await asyncio.wait_for(asyncio.gather(*others), 1) == [1, 2]
        assert await asyncio.wait_for(rig.apply("a", add), 1) == 3


@in_virtual_time
async def test_too_many_requests_for_one_workflow_are_refused_and_others_are_served():
    async with running(requests_per_workflow=3) as rig:
        rig.store.faults["commit"] = [delayed(1)]
        calls = [rig.apply(name, add) for name in "aaaab"]
        *served, refused, other = await asyncio.gather(*calls, return_exceptions=True)
        assert (served, type(refused), other) == ([1, 2, 3], ResourceExhausted, 1)
        assert await rig.apply("a", add) == 4


@in_virtual_time
async def test_the_cache_evicts_the_least_recently_used():
    async with running(cached_workflows=2) as rig:
        for name in "abac":
            await rig.apply(name, add)
        assert await loads(rig, "a", "c") == 0
        assert await loads(rig, "b") == 1


@in_virtual_time
async def test_the_cache_is_bounded_in_bytes_and_keeps_one_run_of_any_size():
    def grow(run, size_bytes):
        run.events.add().workflow_execution_signaled_event_attributes.identity = "x" * size_bytes

    async with running(cache_bytes=100_000) as rig:
        for name in "abc":
            await rig.apply(name, grow, 40_000)
        assert await loads(rig, "b", "c") == 0
        assert await loads(rig, "a") == 1
        await rig.apply("huge", grow, 200_000)
        assert await loads(rig, "huge") == 0


@in_virtual_time
async def test_a_lost_lease_empties_the_cache_and_frees_its_room():
    async with running(cache_bytes=10_000) as rig:
        for name in "ab":
            await rig.apply(name, add)
        rig.host.observe([await rig.steal()])
        assert await loads(rig, "a", "b") == 2
        assert await loads(rig, "a", "b") == 0


@in_virtual_time
async def test_a_run_that_is_waited_for_is_not_evicted():
    async def wait(rig):
        async with rig.open("a") as session:
            run = await session.load("")
            return await session.wait(run, lambda: run.state.value == 2, 60)

    async with running(cached_workflows=0) as rig:
        await rig.apply("a", add)
        waiting = asyncio.create_task(wait(rig))
        await asyncio.sleep(1)
        for name in "bca":
            await rig.apply(name, add)
        assert await waiting


@in_virtual_time
async def test_a_cached_state_is_parsed_anew_now_and_then_to_free_what_was_overwritten():
    def count_and_note_state(run):
        add(run)
        if run.state is not states[-1]:
            states.append(run.state)

    states = [None]
    async with running() as rig:
        for _ in range(1000):
            await rig.apply("a", count_and_note_state)
        assert await rig.value("a") == 1000
    assert 2 < len(states) < 10
