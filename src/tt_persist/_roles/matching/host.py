"""What the partitions on one Matching host share."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tt_persist._api.limits import MIB, Limits
from tt_persist._cluster.calls import Caller
from tt_persist._runtime.byte_budget import ByteBudget
from tt_persist._runtime.clock import Clock
from tt_persist.tasks import TaskStore

logger = logging.getLogger(__name__)

_KEPT_RESPONSES_BYTES = 16 * MIB
_T = TypeVar("_T")


class Unloaded(Exception):
    """The partition was unloaded under the call, which should look for it again."""


class Jobs:
    """Work that outlives the call that caused it, and so does not inherit its deadline."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}

    def spawn(self, work: Coroutine[Any, Any, _T]) -> asyncio.Task[_T]:
        job = asyncio.get_running_loop().create_task(work, context=contextvars.Context())
        self._running[job] = None
        job.add_done_callback(self._forget)
        return job

    async def stop(self, grace_seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=grace_seconds)
        while self._running:
            for job in self._running:
                job.cancel()
            await asyncio.wait(self._running)

    def _forget(self, job: asyncio.Task[Any]) -> None:
        del self._running[job]
        if not job.cancelled() and (error := job.exception()):
            logger.error("Background work failed", exc_info=error)


@dataclass(slots=True)
class ReadAhead:
    """How many stored tasks all the backlogs have in memory."""

    task_count: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Host:
    address: str
    tasks: TaskStore
    history: Caller
    matching: Caller
    clock: Clock
    limits: Limits
    new_id: Callable[[], str]
    background: bool
    query_budget: ByteBudget
    jobs: Jobs = field(default_factory=Jobs)
    read_ahead: ReadAhead = field(default_factory=ReadAhead)
    response_budget: ByteBudget = field(default_factory=lambda: ByteBudget(_KEPT_RESPONSES_BYTES))
    """For the responses whose polls have gone, which are kept for the next poller."""
    held_adders: set[asyncio.Future[Any]] = field(default_factory=set)
    """The callers whose tasks met no poller, and were held in memory instead of stored."""
