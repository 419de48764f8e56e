"""A version is never said to be drained while a workflow is, or may yet be, pinned to it."""

import asyncio
import contextlib

import pytest

from tests.deployments.support import CHECK_SECONDS, GRACE_SECONDS, QUEUE, operating
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import Unavailable
from tt_persist.backends.memory.visibility import MemoryVisibilityStore
from tt_persist.errors import StoreUnavailable

LONG_SECONDS = GRACE_SECONDS + 3 * CHECK_SECONDS


@contextlib.asynccontextmanager
async def with_current_version():
    async with operating(shards=4) as operator:
        await operator.join("a")
        await operator.set_current("a")
        yield operator


@in_virtual_time
async def test_a_first_task_that_is_running_at_the_change_still_pins_its_workflow():
    async with with_current_version() as operator:
        await operator.start("late")
        task = await operator.poll("a")
        await operator.set_current("")
        await asyncio.sleep(119)
        await operator.pin(task, "a")
        for _ in range(10):
            assert await operator.statuses() == {"a": "DRAINING"}
            await asyncio.sleep(CHECK_SECONDS / 2)
        await operator.terminate("late")
        await asyncio.sleep(2 * CHECK_SECONDS)
        assert await operator.statuses() == {"a": "DRAINED"}


@in_virtual_time
async def test_a_workflow_that_is_not_yet_listed_counts(monkeypatch):
    async def refuse(store, changes):
        raise StoreUnavailable("lagging")

    async with with_current_version() as operator:
        with monkeypatch.context() as patched:
            patched.setattr(MemoryVisibilityStore, "write", refuse)
            await operator.start("unlisted")
            await operator.pin(await operator.poll("a"), "a")
            await operator.set_current("")
            await asyncio.sleep(LONG_SECONDS)
            assert await operator.statuses() == {"a": "DRAINING"}
        await operator.terminate("unlisted")
        await asyncio.sleep(LONG_SECONDS)
        assert await operator.statuses() == {"a": "DRAINED"}


@in_virtual_time
async def test_the_grace_period_waits_for_a_queue_that_still_sends_new_workflows():
    async with with_current_version() as operator:
        operator.cut_off.add(QUEUE)
        with pytest.raises(Unavailable):
            await operator.set_current("")
        await asyncio.sleep(LONG_SECONDS)
        operator.cut_off.clear()
        while not await operator.is_in_force():
            await asyncio.sleep(1)
        await asyncio.sleep(GRACE_SECONDS - 2)
        assert await operator.statuses() == {"a": "DRAINING"}
        await asyncio.sleep(3)
        assert await operator.statuses() == {"a": "DRAINED"}


@pytest.mark.parametrize(("change", "status"), [("override", "DRAINING"), ("rollback", "CURRENT")])
@in_virtual_time
async def test_a_search_that_was_overtaken_is_not_believed(change, status, monkeypatch):
    select, searches = MemoryVisibilityStore.select, []

    async def select_and_fall_behind(store, *arguments):
        searches.append(found := await select(store, *arguments))
        if len(searches) == 2:  # The last of a check that finds nothing.
            await (operator.start_pinned("w", "a") if change == "override" else roll_back())
            await asyncio.sleep(1)
        return found

    async def roll_back():
        rolling_back = asyncio.ensure_future(operator.set_current("a"))
        await asyncio.wait([rolling_back], timeout=1)

    async with with_current_version() as operator:
        await operator.set_current("")
        monkeypatch.setattr(MemoryVisibilityStore, "select", select_and_fall_behind)
        await asyncio.sleep(GRACE_SECONDS + 10)
        assert searches == [[], []]
        assert await operator.statuses() == {"a": status}


@in_virtual_time
async def test_an_override_makes_an_unused_version_drain():
    async with operating() as operator:
        await operator.join("a")
        for workflow_id, before in (("first", "INACTIVE"), ("second", "DRAINED")):
            assert await operator.statuses() == {"a": before}
            await operator.start_pinned(workflow_id, "a")
            await asyncio.sleep(LONG_SECONDS)
            assert await operator.statuses() == {"a": "DRAINING"}
            await operator.terminate(workflow_id)
            await asyncio.sleep(LONG_SECONDS)
