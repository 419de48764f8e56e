"""A listing that is written long after it was read does not bring a deleted run back."""

import asyncio

import pytest

from tests.history.rig import NAMESPACE_ID, key, relist, running
from tests.matching.virtual_time import in_virtual_time
from tt_persist.execution import Commit, RunDelete
from tt_persist.visibility import Query
from tt_persist.worker.cleaner import TOMBSTONE_SECONDS


@pytest.mark.parametrize("is_deleted", [True, False])
@in_virtual_time
async def test_a_listing_that_outlasts_a_tombstone_stays_only_if_its_run_does(is_deleted):
    async with running() as rig:
        visibility, executions = rig.stores.visibility, rig.stores.executions
        write = visibility.write

        async def frozen_before_writing(changes):
            visibility.write = write
            await asyncio.sleep(TOMBSTONE_SECONDS)
            await write(changes)

        visibility.write = frozen_before_writing
        await rig.apply("a", relist, 1)
        await asyncio.sleep(5)
        if is_deleted:
            run_id = (await executions.current_run(1, key("a"))).run_id
            await executions.commit(
                Commit(await rig.steal(), key("a"), delete=RunDelete(run_id, 1))
            )
        await asyncio.sleep(TOMBSTONE_SECONDS)
        assert await visibility.count(Query(NAMESPACE_ID)) == (not is_deleted)
