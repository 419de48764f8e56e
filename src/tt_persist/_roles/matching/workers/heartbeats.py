"""The heartbeats that a host holds, within its limits of count, size and age."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import islice
from operator import attrgetter

from prometheus_client import Counter
from sortedcontainers import SortedDict
from temporalio.api.enums.v1 import WorkerStatus
from temporalio.api.worker.v1 import WorkerHeartbeat

from tt_persist._api.limits import Limits
from tt_persist.metrics import REGISTRY

EXPIRY_SECONDS = 300.0
"""How long a worker is listed after its last heartbeat. SDKs send one a minute, or more often."""

_EVICTED = Counter(
    "tt_persist_matching_evicted_workers",
    "Workers that were dropped from the registry to make room for others.",
    registry=REGISTRY,
)


class _Namespace:
    """One namespace's heartbeats, which are serialised to keep their memory predictable."""

    def __init__(self) -> None:
        self.by_key: SortedDict[str, bytes] = SortedDict()
        self.oldest_first: OrderedDict[str, None] = OrderedDict()
        self.size_bytes = 0

    @property
    def count(self) -> int:
        return len(self.by_key)


class Heartbeats:
    """The last heartbeat of each worker, by namespace ID and instance key.

    When a limit is passed, the namespace that holds the most gives up the worker that it has heard
    from least recently. So a namespace loses none while it is within an equal share.
    """

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._namespaces: dict[str, _Namespace] = {}
        self._heard_at: OrderedDict[tuple[str, str], float] = OrderedDict()
        self._size_bytes = 0

    def record(self, namespace_id: str, workers: Iterable[WorkerHeartbeat], now: float) -> None:
        for worker in workers:
            key = worker.worker_instance_key
            if (namespace_id, key) in self._heard_at:
                self._remove(namespace_id, key)
            if worker.status != WorkerStatus.WORKER_STATUS_SHUTDOWN:
                self._add(namespace_id, key, worker.SerializeToString(), now)
        limits = self._limits
        self._evict(len(self._heard_at) - limits.registered_workers, attrgetter("count"))
        self._evict(self._size_bytes - limits.registered_workers_bytes, attrgetter("size_bytes"))

    def get(self, namespace_id: str, key: str) -> bytes | None:
        namespace = self._namespaces.get(namespace_id)
        return namespace.by_key.get(key) if namespace else None

    def after(self, namespace_id: str, key: str, count: int) -> list[bytes]:
        """Return the heartbeats whose keys come next after this one."""
        if (namespace := self._namespaces.get(namespace_id)) is None:
            return []
        keys = namespace.by_key.irange(key, inclusive=(False, True))
        return [namespace.by_key[each] for each in islice(keys, count)]

    def expire(self, now: float) -> None:
        while self._heard_at:
            worker, heard_at = next(iter(self._heard_at.items()))
            if now - heard_at < EXPIRY_SECONDS:
                return
            self._remove(*worker)

    def keep_namespaces(self, is_kept: Callable[[str], bool]) -> None:
        for namespace_id, namespace in list(self._namespaces.items()):
            if not is_kept(namespace_id):
                for key in list(namespace.oldest_first):
                    self._remove(namespace_id, key)

    def _add(self, namespace_id: str, key: str, data: bytes, now: float) -> None:
        if (namespace := self._namespaces.get(namespace_id)) is None:
            namespace = self._namespaces[namespace_id] = _Namespace()
        namespace.by_key[key], namespace.oldest_first[key] = data, None
        self._heard_at[namespace_id, key] = now
        namespace.size_bytes += len(data)
        self._size_bytes += len(data)

    def _remove(self, namespace_id: str, key: str) -> None:
        namespace = self._namespaces[namespace_id]
        data = namespace.by_key.pop(key)
        del namespace.oldest_first[key], self._heard_at[namespace_id, key]
        namespace.size_bytes -= len(data)
        self._size_bytes -= len(data)
        if not namespace.by_key:
            del self._namespaces[namespace_id]

    def _evict(self, excess: int, held_by: Callable[[_Namespace], int]) -> None:
        """Remove workers until so much of what `held_by` measures has been freed."""
        if excess <= 0:
            return
        largest = [(-held_by(namespace), name) for name, namespace in self._namespaces.items()]
        heapq.heapify(largest)
        while excess > 0:
            namespace_id = largest[0][1]
            namespace = self._namespaces[namespace_id]
            before = held_by(namespace)
            self._remove(namespace_id, next(iter(namespace.oldest_first)))
            excess -= before - held_by(namespace)
            heapq.heapreplace(largest, (-held_by(namespace), namespace_id))
            _EVICTED.inc()
