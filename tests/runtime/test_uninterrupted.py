"""Work that runs to its end, in a task of its own or in its caller's."""

import asyncio
import functools

import pytest

from tt_persist._runtime.uninterrupted import sets_no_timeout, uninterrupted, uninterrupted_for


class Store:
    @sets_no_timeout
    async def commit(self):
        pass


class Overriding(Store):
    @functools.wraps(Store.commit)
    async def commit(self):
        pass


in_callers_task = uninterrupted_for(Store().commit)
both_ways = pytest.mark.parametrize("to_end", [uninterrupted, in_callers_task])


@both_ways
@pytest.mark.parametrize("fails", [False, True])
async def test_the_work_ends_before_its_caller_is_cancelled(to_end, fails):
    may_end, steps = asyncio.Event(), []

    async def work():
        await asyncio.sleep(0)
        await may_end.wait()
        await asyncio.sleep(0)
        steps.append("work")
        if fails:
            raise ValueError

    async def call():
        try:
            await to_end(work())
        except asyncio.CancelledError as cancellation:
            steps.append(str(cancellation))
            raise

    caller = asyncio.create_task(call())
    for _ in range(3):
        await asyncio.sleep(0)
        caller.cancel("stop")
    may_end.set()
    await asyncio.wait([caller])
    assert (steps, caller.cancelled()) == (["work", "stop"], True)


@both_ways
async def test_the_callers_timeout_is_raised_once_the_work_has_ended(to_end):
    steps = []

    async def work():
        await asyncio.sleep(0.01)
        steps.append("work")

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await to_end(work())
    await asyncio.sleep(0)
    assert (steps, asyncio.current_task().cancelling()) == (["work"], 0)


@both_ways
async def test_the_work_gets_the_error_of_a_future_that_others_await_too(to_end):
    shared = asyncio.get_running_loop().create_future()

    async def work():
        try:
            await shared
        except KeyError as error:
            raise ValueError from error

    async def call():
        await to_end(work())

    asyncio.get_running_loop().call_later(0.01, shared.set_exception, KeyError())
    errors = await asyncio.gather(call(), call(), work(), return_exceptions=True)
    assert [type(error) for error in errors] == [ValueError] * 3


@both_ways
async def test_work_that_never_waits_still_gives_others_a_turn(to_end):
    steps = []
    asyncio.get_running_loop().call_soon(steps.append, "other")
    await to_end(Store().commit())
    assert steps == ["other"]


@pytest.mark.parametrize("method", [Overriding().commit, functools.partial(Store().commit)])
async def test_a_timeout_passes_in_a_method_that_is_not_itself_declared(method):
    async def work():
        async with asyncio.timeout(0):
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await uninterrupted_for(method)(work())
