"""The task store's part of the contract suite."""

from itertools import product

from tt_persist.errors import InvalidRequest, OwnershipLost, VersionConflict
from tt_persist.stores import Stores
from tt_persist.tasks import BacklogTask, TakenQueue, TaskQueueKey, TaskQueueLease, TaskType
from tt_persist.testing.contract.base import StoreContract, raises, refuses_wrong_types
from tt_persist.testing.contract.samples import AWKWARD_IDS, EVERYTHING, task_id, together, uuid_of

QUEUE = TaskQueueKey(uuid_of(0xABCDEF), "orders", TaskType.ACTIVITY)


def _task(lease: TaskQueueLease, offset: int, priority: int = 3) -> BacklogTask:
    return BacklogTask(priority, task_id(lease, offset), b"\0task %d" % offset)


class TaskStoreContract(StoreContract):
    """The tests of task queues' leases, settings and backlogs."""

    async def test_a_new_owner_finds_the_settings_and_the_backlog(self, stores: Stores) -> None:
        store = stores.tasks
        taken = await store.take_queue(QUEUE, "a")
        lease = taken.lease
        assert taken == TakenQueue(TaskQueueLease(QUEUE, 1, "a"), b"", {})
        await store.confirm_lease(lease)
        await store.append(lease, [])
        await store.append(lease, [_task(lease, 1), _task(lease, 2, 0), _task(lease, 3)])
        await store.save_settings(lease, b"\0settings")
        taken = await store.take_queue(QUEUE, "b")
        assert taken == TakenQueue(TaskQueueLease(QUEUE, 2, "b"), b"\0settings", {0: 1, 3: 2})

    async def test_each_priority_is_read_and_acknowledged_in_order(self, stores: Stores) -> None:
        store = stores.tasks
        lease = (await store.take_queue(QUEUE, "a")).lease
        twin = (await store.take_queue(QUEUE._replace(task_type=TaskType.WORKFLOW), "a")).lease
        tasks = [_task(lease, offset) for offset in range(5)]
        await store.append(lease, [*tasks[::-1], _task(lease, 0, 1)])
        await store.append(twin, tasks)
        assert await store.read(QUEUE, 3, tasks[0].task_id, 2) == tasks[1:3]
        await store.acknowledge(lease, 3, tasks[2].task_id)
        assert await store.read(QUEUE, 3, 0, 9) == tasks[3:]
        assert await store.read(QUEUE, 1, 0, 9) == [_task(lease, 0, 1)]
        assert await store.read(twin.key, 3, 0, 9) == tasks
        assert await store.read(QUEUE._replace(name="none"), 3, 0, 9) == []

    async def test_a_range_is_removed_from_the_middle_of_a_backlog(self, stores: Stores) -> None:
        store = stores.tasks
        lease = (await store.take_queue(QUEUE, "a")).lease
        tasks = [_task(lease, offset) for offset in range(5)]
        await store.append(lease, tasks)
        await store.acknowledge(lease, 3, tasks[3].task_id, after_task_id=tasks[1].task_id)
        assert await store.read(QUEUE, 3, 0, 9) == [*tasks[:2], tasks[4]]

    async def test_every_queue_write_is_fenced(self, stores: Stores) -> None:
        store = stores.tasks
        old = (await store.take_queue(QUEUE, "old")).lease
        await store.append(old, [_task(old, 1)])
        await store.take_queue(QUEUE, "new")
        for write in (
            store.confirm_lease(old),
            store.append(old, [_task(old, 2)]),
            store.append(old, []),
            store.acknowledge(old, 3, EVERYTHING),
            store.save_settings(old, b"stale"),
            store.delete_queue(old),
        ):
            assert (await raises(OwnershipLost, write)).owner == "new"
        assert (await store.take_queue(QUEUE, "last"))[1:] == (b"", {3: 1})

    async def test_a_refused_append_adds_nothing_and_fails_no_other(self, stores: Stores) -> None:
        store = stores.tasks
        stale = (await store.take_queue(QUEUE, "a")).lease
        lease = (await store.take_queue(QUEUE, "a")).lease
        await store.append(lease, [_task(lease, 0)])
        for bad in (_task(lease, -1), _task(lease, 1 << 20), _task(lease, 1), _task(lease, 2, -1)):
            await raises(InvalidRequest, store.append(lease, [_task(lease, 1), bad]))
        outcomes = await together(
            store.append(lease, [_task(lease, 1)]),
            store.append(stale, [_task(stale, 2)]),
            store.append(lease, [_task(lease, 3), _task(lease, 0)]),
            store.append(lease, [_task(lease, 4)]),
        )
        assert outcomes[0] is outcomes[3] is None
        assert isinstance(outcomes[1], OwnershipLost) and isinstance(outcomes[2], VersionConflict)
        assert await store.read(QUEUE, 3, 0, 9) == [_task(lease, offset) for offset in (0, 1, 4)]

    async def test_no_lease_outlives_a_deleted_queue(self, stores: Stores) -> None:
        store = stores.tasks
        leases = [(await store.take_queue(QUEUE, "a")).lease for _ in range(2)]
        await store.append(leases[1], [_task(leases[1], 1)])
        await store.save_settings(leases[1], b"settings")
        await store.delete_queue(leases[1])
        assert await store.list_queues(None, 9) == []
        for _ in range(3):
            for lease in leases:
                await raises(OwnershipLost, store.append(lease, [_task(lease, 2)]))
            assert (await store.take_queue(QUEUE, "a"))[1:] == (b"", {})

    async def test_queues_are_listed_in_byte_order(self, stores: Stores) -> None:
        parts = product((uuid_of(0), uuid_of(1 << 127)), AWKWARD_IDS, TaskType)
        keys = [TaskQueueKey(*each) for each in parts]
        await together(*(stores.tasks.take_queue(key, "a") for key in reversed(keys)))
        assert await stores.tasks.list_queues(None, 99) == keys
        assert await stores.tasks.list_queues(keys[20], 7) == keys[21:28]

    async def test_concurrent_queue_takers_get_distinct_ranges(self, stores: Stores) -> None:
        taken = await together(*(stores.tasks.take_queue(QUEUE, str(n)) for n in range(8)))
        assert sorted(queue.lease.range_id for queue in taken) == list(range(1, 9))

    async def test_task_methods_refuse_values_of_the_wrong_type(self, stores: Stores) -> None:
        store = stores.tasks
        await refuses_wrong_types(store.take_queue, QUEUE, "a")
        lease = (await store.take_queue(QUEUE, "a")).lease
        assert lease.range_id == 2
        await refuses_wrong_types(store.confirm_lease, lease)
        await refuses_wrong_types(store.append, lease, [_task(lease, 1)])
        await refuses_wrong_types(store.read, QUEUE, 3, 0, 9)
        await refuses_wrong_types(store.acknowledge, lease, 3, 1, after_task_id=0)
        await refuses_wrong_types(store.save_settings, lease, b"settings")
        await refuses_wrong_types(store.list_queues, QUEUE, 9)
        await refuses_wrong_types(store.delete_queue, lease)
