import asyncio

from tests.matching.virtual_time import in_virtual_time
from tt_persist._runtime.byte_budget import ByteBudget


@in_virtual_time
async def test_bytes_are_granted_in_order_and_an_oversized_piece_goes_alone():
    budget = ByteBudget(10)
    await budget.take(6)
    huge, tiny = (asyncio.create_task(budget.take(size)) for size in (50, 1))
    await asyncio.sleep(1)
    assert not (huge.done() or tiny.done() or budget.try_take(1))
    budget.give_back(6)
    await huge
    assert not tiny.done()
    budget.give_back(50)
    await tiny


@in_virtual_time
async def test_a_cancelled_taker_keeps_nothing_and_blocks_nobody():
    budget = ByteBudget(10)
    await budget.take(6)
    waiting, behind, granted = (asyncio.create_task(budget.take(size)) for size in (5, 4, 6))
    await asyncio.sleep(1)
    waiting.cancel()
    await behind
    budget.give_back(6)
    granted.cancel()
    await asyncio.sleep(1)
    assert granted.cancelled() and budget.try_take(6) and not budget.try_take(1)
