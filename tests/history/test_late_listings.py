"""A host that was frozen neither brings back a deleted run's listing nor removes a live one's."""

import asyncio

import pytest

from tests.history.rig import NAMESPACE_ID, add, key, relist, running
from tests.matching.virtual_time import in_virtual_time
from tt_persist._roles.housekeeping.cleaner import TOMBSTONE_SECONDS
from tt_persist.errors import StoreUnavailable
from tt_persist.execution import Commit, RunDelete
from tt_persist.hosts import Roster
from tt_persist.visibility import Query, VisibilityDelete, VisibilityRecord


async def list_late(rig):
    """Have the listing of a run be written when a tombstone made now would be gone."""
    visibility = rig.stores.visibility
    write = visibility.write

    async def frozen_before_writing(changes):
        visibility.write = write
        await asyncio.sleep(TOMBSTONE_SECONDS)
        await write(changes)

    visibility.write = frozen_before_writing
    await rig.apply("a", relist, 1)
    await asyncio.sleep(5)


async def delete_elsewhere(rig):
    executions = rig.stores.executions
    run_id = (await executions.current_run(1, key("a"))).run_id
    await executions.commit(Commit(await rig.steal(), key("a"), delete=RunDelete(run_id, 1)))


async def reshard_elsewhere(rig):
    """As the host sees it: its lease is over for good, its shard is empty, and there are two."""
    lease = await rig.steal()

    async def find_nothing(*_):
        return None

    async def two_shards(*_):
        return Roster([], [lease, lease._replace(shard_id=2)])

    async def refuse(*_):
        raise StoreUnavailable("the database no longer has one shard")

    rig.store.load_run, rig.store.take_shard = find_nothing, refuse
    rig.stores.hosts.heartbeat = two_shards


async def listed_later(rig):
    await asyncio.sleep(TOMBSTONE_SECONDS)
    return await rig.stores.visibility.count(Query(NAMESPACE_ID))


@pytest.mark.parametrize("is_deleted", [True, False])
@in_virtual_time
async def test_a_listing_that_outlasts_a_tombstone_stays_only_if_its_run_does(is_deleted):
    async with running() as rig:
        await list_late(rig)
        if is_deleted:
            await delete_elsewhere(rig)
        assert await listed_later(rig) == (not is_deleted)


@in_virtual_time
async def test_a_host_that_gives_up_its_shard_still_checks_a_late_listing():
    async with running() as rig:
        await list_late(rig)
        await delete_elsewhere(rig)

        async def load_as_the_shard_is_given_up(*arguments):
            rig.host.assign(lambda _: "elsewhere")
            await asyncio.sleep(30)
            return await rig.stores.executions.load_run(*arguments)

        rig.store.load_run = load_as_the_shard_is_given_up
        await asyncio.sleep(30)
        assert await listed_later(rig) == 0


@in_virtual_time
async def test_a_listing_written_after_a_reshard_is_not_taken_for_a_deleted_runs():
    async with running() as rig:
        await list_late(rig)
        await reshard_elsewhere(rig)
        assert await listed_later(rig) == 1


@in_virtual_time
async def test_a_run_that_a_reshard_has_moved_away_stays_listed():
    async with running(cached_workflows=1) as rig:
        await rig.apply("a", relist, 1)
        await asyncio.sleep(5)
        await rig.apply("a", relist, 2)
        await rig.apply("b", add)
        await reshard_elsewhere(rig)
        assert await listed_later(rig) == 1


@in_virtual_time
async def test_a_host_that_wakes_with_a_listing_to_write_does_not_trust_its_cache():
    async with running() as rig:
        await rig.apply("a", relist, 1)
        await asyncio.sleep(5)
        # The freeze begins after the commit is stored, and before the host hears of that.
        commit = rig.store.commit

        async def frozen_after_committing(each):
            await commit(each)
            run_id = each.runs[0].run_id
            delete = RunDelete(run_id, each.runs[0].version)
            await rig.stores.executions.commit(Commit(await rig.steal(), key("a"), delete=delete))
            await rig.stores.visibility.write([VisibilityDelete(NAMESPACE_ID, run_id, 1 << 62)])
            await asyncio.sleep(TOMBSTONE_SECONDS)
            assert await rig.stores.visibility.purge_tombstones(0, 9) == 1

        rig.store.commit, written = frozen_after_committing, []
        await rig.apply("a", relist, 2)
        rig.store.commit, write = commit, rig.stores.visibility.write

        async def noting(changes):
            written.extend(type(change) for change in changes)
            await write(changes)

        rig.stores.visibility.write = noting
        assert await listed_later(rig) == 0
        assert VisibilityRecord not in written


@in_virtual_time
async def test_a_late_listing_is_checked_again_if_the_check_fails():
    async with running() as rig:
        await list_late(rig)
        await delete_elsewhere(rig)
        load_run = rig.store.load_run

        async def fail_once(*_):
            rig.store.load_run = load_run
            raise StoreUnavailable("the connection did not outlast the freeze")

        rig.store.load_run = fail_once
        await asyncio.sleep(30)
        assert await listed_later(rig) == 0
