"""The loading and unloading of a host's partitions, and the periodic checks on them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from tt_persist._api.errors import InvalidArgument, Unavailable, overloaded, refused_by_store
from tt_persist._cluster.calls import Target, WrongOwner
from tt_persist._cluster.matching_pb2 import QueueSettings
from tt_persist._cluster.partitions import home_of, root_of, version_queue_of
from tt_persist._roles.matching import metrics
from tt_persist._roles.matching.dependencies import MatchingDependencies
from tt_persist._roles.matching.durable import DurablePartition
from tt_persist._roles.matching.forwarding import ChildPartition, RootPartition
from tt_persist._roles.matching.partition import Partition, StickyQueue, Unloaded
from tt_persist._roles.matching.versions.routed import RoutedChild, RoutedPartition, RoutedRoot
from tt_persist._roles.matching.versions.version_queue import VersionChild, VersionRoot
from tt_persist.errors import InvalidRequest, StoreError
from tt_persist.ownership._task_queues.upkeep import IDLE_SECONDS, LOADED_QUEUES, Sweeper, Takes
from tt_persist.tasks import TakenQueue, TaskQueueKey, TaskType

_Result = TypeVar("_Result")

logger = logging.getLogger(__name__)

LOADS_PER_CALL = 4
_PARTITION_KINDS: dict[tuple[bool, bool], type[DurablePartition]] = {
    (True, False): RootPartition,
    (False, False): ChildPartition,
    (True, True): RoutedRoot,
    (False, True): RoutedChild,
}
"""The class of a partition, by whether it is the root and whether it routes by version."""


class Directory:
    """The partitions, their versions' queues and the sticky queues that a host has loaded."""

    def __init__(self, deps: MatchingDependencies) -> None:
        self.normal: dict[tuple[Target, int], DurablePartition] = {}
        self.sticky: dict[Target, StickyQueue] = {}
        self.arrivals: dict[tuple[Target, int], dict[object, None]] = {}
        """The calls of `load_in_order` that have yet to return, in order of arrival."""
        self.stopped = False
        self._deps = deps
        self._owner_of: Callable[[Target], str | None] = lambda _: deps.address
        self._takes = Takes[tuple[Target, int]](deps.jobs)
        self._sweeper = Sweeper(self._begin_sweep, deps.gate)

    def owner_of(self, target: Target) -> str:
        """Return the owner's address, which is empty while membership names nobody."""
        return self._owner_of(home_of(target)) or ""

    def check_owner(self, target: Target) -> None:
        if (owner := self.owner_of(target)) != self._deps.address:
            raise WrongOwner(owner)
        if self.stopped:
            raise Unavailable("Matching is shutting down.")

    def assign(self, owner_of: Callable[[Target], str | None]) -> None:
        self._owner_of = owner_of
        for partition in self._all():
            if self.owner_of(partition.target) != self._deps.address:
                self.unload(partition)
        self._sweeper.unsettle()

    async def load(
        self, target: Target, task_type: TaskType, version: str | None = None
    ) -> DurablePartition:
        key = (target, task_type)
        if version is None and home_of(target) != target:
            raise InvalidArgument(f"The name {target.name!r} is reserved for a version's queue.")
        while (partition := self.normal.get(key)) is None:
            self.check_owner(target)
            if version is not None and self._routed_home(target, task_type) is None:
                raise Unloaded
            if key not in self._takes.under_way:
                self._check_capacity()
            failure = await self._takes.share(key, partial(self._take, target, task_type, version))
            if isinstance(failure, InvalidRequest):
                raise refused_by_store(str(failure))
            if failure is not None:
                raise Unavailable(f"Task queue {target.name!r} could not be loaded.")
        return partition

    async def load_version(
        self, partition: DurablePartition, version: str, *, in_order: bool = False
    ) -> DurablePartition:
        """Return a version's queue at a routed partition, or raise `Unloaded` if that has gone."""
        if partition.closed:
            raise Unloaded
        assert isinstance(partition, RoutedPartition)
        queue = partition.queues.get(version)
        if queue is not None and (queue.target, queue.task_type) not in self.arrivals:
            return queue
        load = self.load_in_order if in_order else self.load
        return await load(version_queue_of(partition.target, version), partition.task_type, version)

    async def with_partition(
        self, target: Target, task_type: int, work: Callable[[DurablePartition], Awaitable[_Result]]
    ) -> _Result:
        """Do the work on a partition, and load that again if the work raises `Unloaded`."""
        for _ in range(LOADS_PER_CALL):
            with suppress(Unloaded):
                return await work(await self.load(target, task_type_of(task_type)))
        raise contested(target)

    async def load_in_order(
        self, target: Target, task_type: TaskType, version: str | None = None
    ) -> DurablePartition:
        """Load a partition as `load` does, but let no caller pass an earlier one.

        Callers that wait for a load resume a few iterations of the event loop after it has ended.
        So while a partition has `arrivals`, later callers must come here although it is loaded.
        """
        key, ticket = (target, task_type), object()
        line = self.arrivals.setdefault(key, {})
        line[ticket] = None
        try:
            while True:
                partition = await self.load(target, task_type, version)
                if next(iter(line)) is ticket:
                    return partition
                await asyncio.sleep(0)
        finally:
            del line[ticket]
            if not line:
                del self.arrivals[key]

    async def while_unloaded(
        self, target: Target, task_type: TaskType, work: Callable[[], Awaitable[None]]
    ) -> bool:
        """Unload a partition, and make its calls wait for `work`. Return False if it is loading."""
        key = (target, task_type)
        if key in self._takes.under_way:
            return False
        if (partition := self.normal.get(key)) is not None:
            self.unload(partition)
        if (failure := await self._takes.share(key, work)) is not None:
            raise Unavailable(f"Task queue {target.name!r} could not be changed: {failure}")
        return True

    def load_sticky(self, target: Target) -> StickyQueue:
        self.check_owner(target)
        self._check_capacity()
        queue = self.sticky[target] = StickyQueue(self._deps, target)
        self._sweeper.start()
        return queue

    def unload(self, partition: Partition) -> None:
        if partition.closed:
            return
        if isinstance(partition, StickyQueue):
            del self.sticky[partition.target]
        else:
            del self.normal[partition.target, partition.task_type]
        partition.close()

    def stop(self) -> None:
        self.stopped = True
        self._sweeper.stop()
        for partition in self._all():
            self.unload(partition)

    def _begin_sweep(self) -> bool:
        if has_queues := bool(self.normal or self.sticky):
            self._deps.gate.watch(self._deps.jobs.start)(self._sweep())
        return has_queues

    async def _sweep(self) -> None:
        """Unload idle queues, confirm the leases of polled ones, and wake the roots' children."""
        now = asyncio.get_running_loop().time()
        partitions = self._all()
        unsettled = self._sweeper.is_unsettled
        checks = []
        for partition in partitions:
            for subqueue in partition.subqueues.by_urgency:
                subqueue.sample(now)
            if partition.is_idle(IDLE_SECONDS, now):
                self.unload(partition)
            elif isinstance(partition, DurablePartition):
                # Pollers never write, so nothing else would tell them that another host has
                # taken the queue and stored tasks in it.
                was_polled = partition.pollers.seen_at >= partition.confirmed_at
                confirm = was_polled or (unsettled and bool(partition.pollers.present))
                if confirm:
                    partition.confirmed_at = now
                    checks.append(partition.backlog.confirm_lease())
                if isinstance(partition, RootPartition) and partition.needs_children(now):
                    checks.append(partition.wake_children(confirm_lease=confirm))
        await asyncio.gather(*checks)
        self._deps.gate.count(sum(partition.closed for partition in partitions))

    def _all(self) -> list[Partition]:
        return [*self.normal.values(), *self.sticky.values()]

    def _check_capacity(self) -> None:
        if len(self.normal) + len(self.sticky) + len(self._takes.under_way) >= LOADED_QUEUES:
            raise overloaded(f"This Matching host already has {LOADED_QUEUES} task queues in use.")

    async def _take(self, target: Target, task_type: TaskType, version: str | None) -> None:
        deps = self._deps
        is_split = root_of(target) == target and task_type is not TaskType.NEXUS
        try:
            taken = await deps.tasks.take_queue(TaskQueueKey(*target, task_type), deps.address)
            metrics.LEASES_TAKEN.inc()
            settings = QueueSettings.FromString(taken.settings)
            if is_split and deps.partitions > max(settings.partitions, 1):
                settings.partitions = deps.partitions
                taken = taken._replace(settings=settings.SerializeToString())
                await deps.tasks.save_settings(taken.lease, taken.settings)
        except StoreError as error:
            extra = {"task_queue": target.name, "error": str(error)}
            logger.warning("A task queue could not be loaded", extra=extra)
            raise
        if not self.stopped and self.owner_of(target) == deps.address:
            self._install(taken, version, is_routed=settings.is_routed)

    def _install(self, taken: TakenQueue, version: str | None, *, is_routed: bool) -> None:
        namespace_id, name, task_type = taken.lease.key
        target = Target(namespace_id, name)
        is_root = root_of(target) == home_of(target)
        if version is None:
            kind = _PARTITION_KINDS[is_root, is_routed]
            self.normal[target, task_type] = kind(self._deps, taken, self.unload)
        elif (home := self._routed_home(target, task_type)) is not None:
            queue = (VersionRoot if is_root else VersionChild)(self._deps, taken, self.unload)
            queue.attach(home, version)
            self.normal[target, task_type] = queue
        self._sweeper.start()

    def _routed_home(self, version_queue: Target, task_type: TaskType) -> RoutedPartition | None:
        home = self.normal.get((home_of(version_queue), task_type))
        return home if isinstance(home, RoutedPartition) else None


def task_type_of(number: int) -> TaskType:
    try:
        return TaskType(number)
    except ValueError:
        raise InvalidArgument(f"Task queue type {number} is not supported.") from None


def contested(target: Target) -> Unavailable:
    return Unavailable(f"Task queue {target.name!r} keeps changing owners.")
