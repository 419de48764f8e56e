"""Purging deleted namespaces, and clearing orphans."""

import asyncio
import dataclasses
import uuid

from tests.housekeeping.runs import world_on
from tests.matching.virtual_time import in_virtual_time
from tt_persist._cluster.matching_pb2 import QueuedTask
from tt_persist._roles.housekeeping import cleaner, paging, service
from tt_persist._server.operations.resharding import reshard
from tt_persist.execution import Kind
from tt_persist.metrics import REGISTRY
from tt_persist.namespaces import NamespaceRegistry, NamespaceState
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskType
from tt_persist.testing.contract.samples import key_in


async def delete(registry, namespace):
    await registry.update(
        namespace.id, lambda stored: dataclasses.replace(stored, state=NamespaceState.DELETED)
    )


async def queue_with_backlog(world, namespace_id):
    key = TaskQueueKey(namespace_id, "orders", TaskType.ACTIVITY)
    lease = (await world.stores.tasks.take_queue(key, "test")).lease
    data = QueuedTask(workflow_id="order", run_id=str(uuid.uuid4())).SerializeToString()
    await world.stores.tasks.append(lease, [BacklogTask(3, lease.range_id << 20, data)])
    return key


async def test_several_workers_purge_a_deleted_namespace_and_nothing_else(db_url, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_ROWS", 2)
    async with world_on(db_url) as world:
        doomed, kept = await world.namespace("doomed"), await world.namespace("kept")
        runs = [await world.run(doomed, name, kind) for kind in Kind for name in "ab"]
        await runs[0].continue_as_new()
        survivor = await world.run(kept, "a")
        doomed_queue = await queue_with_backlog(world, doomed.id)
        kept_queue = await queue_with_backlog(world, kept.id)
        await delete(world.registry, doomed)

        while await world.do_every_chore(hosts=3):
            pass

        assert await world.registry.list_after(None, 10) == [kept]
        assert await world.run_ids() == {survivor.id}
        assert [run for run in (*runs, survivor) if await run.is_listed()] == [survivor]
        assert await world.stores.tasks.list_queues(None, 10) == [kept_queue]
        assert await world.stores.tasks.read(doomed_queue, 3, 0, 10) == []


async def test_runs_of_different_shards_are_purged_together():
    async def call(*arguments):
        under_way.append(arguments)
        await asyncio.sleep(0)
        counts.append(len(under_way))
        under_way.remove(arguments)
        return await purge(*arguments)

    async with world_on("memory://") as world:
        doomed = await world.namespace("doomed")
        for shard_id in world.leases:
            await world.run(doomed, key_in(shard_id, "only", doomed.id).workflow_id)
        await delete(world.registry, doomed)
        under_way, counts, purge = [], [], world.call
        world.call = call
        await world.do_every_chore()
        assert (max(counts), await world.run_ids()) == (len(world.leases), set())


async def test_orphans_are_cleared(db_url, monkeypatch):
    async with world_on(db_url) as world:
        namespace = await world.namespace("default")
        alive = await world.run(namespace, "alive", Kind.SCHEDULE)
        gone = await world.run(namespace, "gone")
        await gone.delete()
        kept_queue = await queue_with_backlog(world, namespace.id)
        await queue_with_backlog(world, str(uuid.uuid4()))

        assert await world.do_every_chore() == 2
        assert (await alive.is_listed(), await gone.is_listed()) == (True, False)
        assert await world.stores.tasks.list_queues(None, 10) == [kept_queue]
        assert await world.do_every_chore() == 0
        monkeypatch.setattr(cleaner, "TOMBSTONE_SECONDS", -1)
        assert await world.do_every_chore() == 1


async def test_a_worker_that_slept_through_a_reshard_removes_nothing(sqlite_url):
    async with world_on(sqlite_url) as world:
        namespace = await world.namespace("default")
        runs = [await world.run(namespace, str(number)) for number in range(20)]
        await reshard(sqlite_url, 7)
        await world.do_every_chore()
        assert all([await run.is_listed() for run in runs])


@in_virtual_time
async def test_a_deletion_is_noticed_at_once_here_and_within_a_minute_elsewhere():
    async with world_on("memory://") as world, world.housekeeping():
        elsewhere = NamespaceRegistry(world.stores.namespaces)
        for registry, within_seconds in ((world.registry, 7), (elsewhere, 67)):
            namespace = await world.namespace("doomed")
            await world.run(namespace, "a")
            await asyncio.sleep(1)
            await delete(registry, namespace)
            await asyncio.sleep(within_seconds)
            assert await world.registry.list_after(None, 10) == []
            assert await world.run_ids() == set()
    assert len(asyncio.all_tasks()) == 1


@in_virtual_time
async def test_a_namespace_stays_until_its_last_run_is_gone():
    async with world_on("memory://") as world:
        namespace = await world.namespace("doomed")
        await world.run(namespace, "a")
        await delete(world.registry, namespace)
        world.history_is_down = True
        async with world.housekeeping():
            await asyncio.sleep(200)
            assert await world.registry.get_by_id(namespace.id)
            world.history_is_down = False
            await asyncio.sleep(70)
            assert await world.registry.get_by_id(namespace.id) is None


@in_virtual_time
async def test_the_background_scan_is_paced():
    def scans():
        return REGISTRY.get_sample_value("tt_persist_scanner_scans_total")

    async with world_on("memory://") as world:
        namespace = await world.namespace("default")
        for number in range(300):
            await world.run(namespace, str(number))
        before = scans()
        async with world.housekeeping():
            await asyncio.sleep(service.FIRST_SCAN_SECONDS + 8)
            assert scans() == before
            await asyncio.sleep(3600)
            assert scans() == before + 1
