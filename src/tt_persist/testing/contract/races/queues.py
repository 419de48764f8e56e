"""Races for a task queue: take-overs against appends, acknowledgements, settings and deletion."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from tt_persist.errors import OwnershipLost
from tt_persist.stores import Stores
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskQueueLease, TaskType
from tt_persist.testing.contract.races.history import History, Operation, read
from tt_persist.testing.contract.races.plans import Move, duels
from tt_persist.testing.contract.races.subject import Subject
from tt_persist.testing.contract.samples import EVERYTHING, task_id, uuid_of

_PRIORITIES = (0, 1)


class QueueModel(NamedTuple):
    """What a task queue holds. A lease is known by its owner, since each take-over names another.

    Range IDs cannot be foretold: after a deletion, they need only be above those before.
    """

    owner: str | None = None
    """The latest to take the queue, or None while there is no queue."""
    settings: bytes = b""
    backlog: frozenset[BacklogTask] = frozenset()

    def fence(self, lease: TaskQueueLease) -> type[OwnershipLost] | None:
        return None if lease.owner == self.owner else OwnershipLost


class TaskQueue(Subject[QueueModel]):
    """One task queue, with tasks of two priorities."""

    actions = ("take", "append", "acknowledge", "save_settings", "delete")
    rivals = ("take",)
    fixed_plans = (
        *duels(actions),
        [[Move("append", 0, is_held=True), Move("delete", 2, fault="cut"), Move("take", 1)]],
    )
    last_move = Move("take")

    async def begin(self) -> None:
        self._key = TaskQueueKey(uuid_of(next(self.numbers)), "contested", TaskType.ACTIVITY)
        self._leases: list[TaskQueueLease] = []
        self.history = History(QueueModel())
        for action in ("take", "take", "append"):
            await self.set_up(self.plan(Move(action), QueueModel()))
        # An owner must not acknowledge past an append that is in flight.
        self._settled_id = task_id(self._leases[-1], next(self.numbers))

    def plan(self, move: Move, state: QueueModel) -> Operation[QueueModel]:
        number = next(self.numbers)
        if move.action == "take":
            return self._taking(f"owner {number}")
        lease = sorted(self._leases)[-2 if move.is_deposed else -1]

        def fenced(
            call: Callable[[Stores], Awaitable[None]], change: Callable[[QueueModel], QueueModel]
        ) -> Operation[QueueModel]:
            return Operation(
                f"{move.action} as {lease.owner}, under range {lease.range_id}",
                call,
                lambda queue: (
                    (queue, lost) if (lost := queue.fence(lease)) else (change(queue), None)
                ),
            )

        data = b"%d" % number
        match move.action:
            case "append":
                tasks = [BacklogTask(each, task_id(lease, number), data) for each in _PRIORITIES]
                return fenced(
                    lambda stores: stores.tasks.append(lease, tasks),
                    lambda queue: queue._replace(backlog=queue.backlog.union(tasks)),
                )
            case "acknowledge":
                priority, through = move.choice % len(_PRIORITIES), self._settled_id
                return fenced(
                    lambda stores: stores.tasks.acknowledge(lease, priority, through),
                    lambda queue: _acknowledged(queue, priority, through),
                )
            case "save_settings":
                return fenced(
                    lambda stores: stores.tasks.save_settings(lease, data),
                    lambda queue: queue._replace(settings=data),
                )
            case _:
                return fenced(
                    lambda stores: stores.tasks.delete_queue(lease), lambda _: QueueModel()
                )

    def reads(self) -> Iterator[Operation[QueueModel]]:
        yield read("find the queue", self._is_listed, lambda queue: queue.owner is not None)
        yield from map(self._reading, _PRIORITIES)
        yield from map(_confirming, self._leases)

    def _taking(self, owner: str) -> Operation[QueueModel]:
        async def take(stores: Stores) -> object:
            before = max((lease.range_id for lease in self._leases), default=0)
            lease, settings, counts = await stores.tasks.take_queue(self._key, owner)
            self._leases.append(lease)
            return (
                (settings, counts) if lease.range_id > before else f"range {lease.range_id} again"
            )

        def model(queue: QueueModel) -> tuple[QueueModel, object]:
            counts = dict(Counter(task.priority for task in queue.backlog))
            return queue._replace(owner=owner), (queue.settings, counts)

        return Operation(f"take as {owner}", take, model)

    async def _is_listed(self, stores: Stores) -> bool:
        return await stores.tasks.list_queues(self._key._replace(name=""), 1) == [self._key]

    def _reading(self, priority: int) -> Operation[QueueModel]:
        return read(
            f"read priority {priority}",
            lambda stores: stores.tasks.read(self._key, priority, 0, EVERYTHING),
            lambda queue: sorted(task for task in queue.backlog if task.priority == priority),
        )


def _acknowledged(queue: QueueModel, priority: int, through: int) -> QueueModel:
    kept = (task for task in queue.backlog if task.priority != priority or task.task_id > through)
    return queue._replace(backlog=frozenset(kept))


def _confirming(lease: TaskQueueLease) -> Operation[QueueModel]:
    return read(
        f"confirm {lease.owner}",
        lambda stores: stores.tasks.confirm_lease(lease),
        lambda queue: queue.fence(lease),
    )
