"""The long polls on one partition, and the workers that made them."""

import asyncio
import math
from collections import OrderedDict
from typing import Any

from temporalio.api.deployment.v1 import WorkerDeploymentVersion
from temporalio.api.taskqueue.v1 import PollerInfo
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.times import SECOND_NS, set_ns
from tt_persist._api.versions import VERSIONED_MODE, version_of_worker
from tt_persist._cluster.matching import PollRequest
from tt_persist._cluster.matching_pb2 import StartTaskRequest
from tt_persist._roles.matching.rate_limit import check_rate
from tt_persist._runtime.deadlines import long_poll_seconds
from tt_persist._runtime.shared_timer import SharedTimer

MAX_POLL_SECONDS = 60.0
_EARLY_SECONDS = 0.05
"""How much too soon a poll may end, so that one pass ends all that expire at about one time."""
_REMEMBERED_WORKERS = 1000
_REMEMBERED_SECONDS = 300.0
_UNLIMITED_RATE = 100_000.0
"""The rate that Temporal reports for a poller that names none."""


class Poller:
    """One long poll, which waits at its partition or at an outpost."""

    future: asyncio.Future[Any] | None = None
    """The future on which the poll waits. Its result is a response, or None to end the poll."""
    work: Any = None
    """The task or query behind that response or, if it was started elsewhere, its start."""
    version: WorkerDeploymentVersion | None = None
    """The version of its worker, if that is routed by version."""

    def __init__(self, identity: str, sticky_queue: str, build_id: str, expires_at: float) -> None:
        self.identity, self.sticky_queue, self.build_id = identity, sticky_queue, build_id
        self.expires_at = expires_at

    def start_request(self, request_id: str) -> StartTaskRequest:
        """Return a request that starts a task for this poller. The caller fills in its `task`."""
        start = StartTaskRequest()
        start.request_id, start.identity = request_id, self.identity
        start.sticky_queue, start.build_id = self.sticky_queue, self.build_id
        if self.version is not None:
            start.version.CopyFrom(self.version)
        return start

    def give(self, response: Any, work: Any = None) -> bool:
        """End the poll with this response, or return False if it has already ended."""
        if self.future is None or self.future.done():
            return False
        self.work = work
        self.future.set_result(response)
        return True


class WorkerPoll(Poller):
    """A long poll with the request that its worker sent."""

    rate: float | None = None
    """The limit that an activity worker asks for, in tasks a second for the whole queue."""

    def __init__(self, request: PollRequest, sticky_queue: str, now: float) -> None:
        options = request.deployment_options
        build_id = options.build_id or request.worker_version_capabilities.build_id
        if options.worker_versioning_mode == VERSIONED_MODE:
            self.version = version_of_worker(options)
        expires_at = now + long_poll_seconds(MAX_POLL_SECONDS)
        super().__init__(request.identity, sticky_queue, build_id, expires_at)
        self.request, self.began_at = request, now
        if isinstance(request, api.PollActivityTaskQueueRequest):
            metadata = request.task_queue_metadata
            if metadata.HasField("max_tasks_per_second"):
                self.rate = metadata.max_tasks_per_second.value
                check_rate(self.rate, "max_tasks_per_second")


class Pollers:
    """The polls that are under way on a partition, and the workers that polled it lately."""

    def __init__(self) -> None:
        self.present: dict[WorkerPoll, None] = {}
        self.waiting: OrderedDict[Poller, None] = OrderedDict()
        """The polls for which no task is being started, oldest first."""
        self.seen_at = -math.inf
        self._workers: dict[str, tuple[float, PollRequest, float | None]] = {}
        # Most polls get a task, so they share one timer, for the earliest time at which one ends.
        self._timer = SharedTimer()

    def enter(self, poller: WorkerPoll, now: float) -> None:
        self.present[poller] = None
        self.seen_at = now
        identity = poller.identity
        if self._workers.pop(identity, None) is None and len(self._workers) >= _REMEMBERED_WORKERS:
            del self._workers[next(iter(self._workers))]
        self._workers[identity] = (now, poller.request, poller.rate)

    def leave(self, poller: WorkerPoll, now: float) -> None:
        del self.present[poller]
        self.seen_at = now
        self.waiting.pop(poller, None)

    def add_waiting(self, poller: Poller) -> None:
        """Let a poll wait behind the others, until it is claimed or its time is up."""
        self.waiting[poller] = None
        if poller.expires_at < self._timer.due_at:
            self._timer.set(poller.expires_at, self._expire)

    def end_waiting(self) -> None:
        """End every poll that is not claimed."""
        self._timer.set(math.inf, self._expire)
        while self.waiting:
            self.claim().give(None)

    def _expire(self) -> None:
        due, next_at = self._timer.due_at + _EARLY_SECONDS, math.inf
        for poller in self.waiting:
            if poller.expires_at <= due:
                self.end(poller)
            else:
                next_at = min(next_at, poller.expires_at)
        self._timer.set(next_at, self._expire)

    def any_waiting(self) -> bool:
        """Say whether a poll is waiting. Ended ones are dropped, so that `claim` may follow."""
        while self.waiting:
            future = next(iter(self.waiting)).future
            if future is not None and not future.done():
                return True
            self.claim()
        return False

    def claim(self) -> Poller:
        return self.waiting.popitem(last=False)[0]

    def seen_within(self, seconds: float, now: float) -> bool:
        return bool(self.present) or now - self.seen_at < seconds

    def end(self, poller: Poller) -> None:
        """End a poll now or, if a task is being started for it, as soon as that is settled."""
        poller.expires_at = -math.inf
        if poller in self.waiting:
            poller.give(None)

    def dismiss(self, worker_instance_key: str, identity: str) -> None:
        """End one worker's polls."""
        self._workers.pop(identity, None)
        for poller in self.present:
            if worker_instance_key and poller.request.worker_instance_key == worker_instance_key:
                self.end(poller)

    def any_listed(self, now: float) -> bool:
        return any(now - seen_at < _REMEMBERED_SECONDS for seen_at, _, _ in self._workers.values())

    def describe(self, now: float, now_ns: int) -> list[PollerInfo]:
        described = []
        for identity, (seen_at, request, rate) in self._workers.items():
            if identity and now - seen_at < _REMEMBERED_SECONDS:
                info = PollerInfo(
                    identity=identity, rate_per_second=_UNLIMITED_RATE if rate is None else rate
                )
                set_ns(info.last_access_time, now_ns - int((now - seen_at) * SECOND_NS))
                if request.HasField("worker_version_capabilities"):
                    info.worker_version_capabilities.CopyFrom(request.worker_version_capabilities)
                if request.HasField("deployment_options"):
                    info.deployment_options.CopyFrom(request.deployment_options)
                described.append(info)
        return described
