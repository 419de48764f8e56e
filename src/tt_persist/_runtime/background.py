"""Work that outlives the call that caused it."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

from tt_persist._api.errors import Internal, ServiceError
from tt_persist._cluster.calls import WrongOwner
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.execution import QueueTask, TimerTask, WorkflowKey

_Result = TypeVar("_Result")
_FIRST_RETRY_SECONDS = 0.05
LONGEST_RETRY_SECONDS = 5.0
_QUIET_ATTEMPTS = 5
_WARNING_PERIOD_SECONDS = 10.0
_WARNINGS_PER_PERIOD = 10
_PASSING_ERRORS = (ServiceError, WrongOwner, StoreUnavailable, OutcomeUnknown, TimeoutError)
_log = logging.getLogger(__name__)


class UnknownTask(Exception):
    """A task that this host cannot carry out. It stays queued for a host that can."""

    def __init__(self, what: str) -> None:
        super().__init__(f"this host does not know {what}; a newer tt-persist may have written it")


class Background:
    """Tasks that are stopped together. None inherits the deadline of the call that starts it."""

    def __init__(self) -> None:
        self._tasks: dict[asyncio.Task[None], None] = {}

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.get_running_loop().create_task(work, context=Context())
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def join(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)


async def uninterrupted(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Run the work to its end; a cancellation of the caller takes effect only then."""
    task = asyncio.get_running_loop().create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():
            task.exception()
        raise
    finally:
        # A failed task holds its error, whose traceback holds this frame and the callers' requests.
        del task


def is_passing(error: Exception) -> bool:
    """Whether the cause is in the surroundings, and not in the work that failed."""
    return isinstance(error, _PASSING_ERRORS) and not isinstance(error, Internal)


def retry_seconds(what: str, error: Exception, attempt: int) -> float:
    """How long to wait after this failed attempt, counted from 1. Logs what deserves it."""
    if not is_passing(error):
        _log.error("%s failed", what, exc_info=error, extra={"attempt": attempt})
    elif attempt % _QUIET_ATTEMPTS == 0:
        _log.warning("%s keeps failing", what, extra={"attempt": attempt, "error": str(error)})
    return _backoff_seconds(attempt)


class TaskFailures:
    """Logs the failures of one queue's tasks, each with the workflow that it belongs to.

    Thousands of tasks can fail together, so in one period a workflow is warned of once, and only
    a few workflows are.
    """

    def __init__(self, what: str) -> None:
        self._what = what
        self._warned_of: set[WorkflowKey] = set()
        self._period_ends_at = float("-inf")

    def retry_seconds(self, task: QueueTask | TimerTask, error: Exception, attempt: int) -> float:
        """How long to wait after this failed attempt, counted from 1."""
        if not is_passing(error) and not isinstance(error, UnknownTask):
            _log.error("%s failed", self._what, exc_info=error, extra=_about(task, error, attempt))
        elif attempt % _QUIET_ATTEMPTS == 0 and self._may_warn_of(task.key):
            _log.warning("%s keeps failing", self._what, extra=_about(task, error, attempt))
        return _backoff_seconds(attempt)

    def _may_warn_of(self, key: WorkflowKey) -> bool:
        now = asyncio.get_running_loop().time()
        if now >= self._period_ends_at:
            self._warned_of.clear()
            self._period_ends_at = now + _WARNING_PERIOD_SECONDS
        if key in self._warned_of or len(self._warned_of) >= _WARNINGS_PER_PERIOD:
            return False
        self._warned_of.add(key)
        return True


def _about(task: QueueTask | TimerTask, error: Exception, attempt: int) -> dict[str, object]:
    return {
        "namespace_id": task.key.namespace_id,
        "workflow_id": task.key.workflow_id,
        "run_id": task.run_id,
        "attempt": attempt,
        "error": str(error),
    }


def _backoff_seconds(attempt: int) -> float:
    return min(_FIRST_RETRY_SECONDS * 2.0 ** min(attempt - 1, 16), LONGEST_RETRY_SECONDS)
