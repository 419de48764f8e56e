"""How an owner backs off from failed work, and which of the failures it logs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from tt_persist._runtime.backoff import Backoff
from tt_persist._runtime.gate import Gate
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.execution import QueueTask, TimerTask, WorkflowKey
from tt_persist.ownership._errors import Abandoned, TimerSpent, WrongOwner

_T = TypeVar("_T")

BACKOFF = Backoff(first_seconds=0.05, max_seconds=5.0)
_QUIET_ATTEMPTS = 5
_WARNING_PERIOD_SECONDS = 10.0
_WARNINGS_PER_PERIOD = 10
_TRANSIENT_ERRORS = (
    WrongOwner,
    Abandoned,
    TimerSpent,
    StoreUnavailable,
    OutcomeUnknown,
    TimeoutError,
    ConnectionError,
)
_log = logging.getLogger(__name__)


def is_transient(error: Exception) -> bool:
    """Say whether an error is one that any engine must expect from its surroundings."""
    return isinstance(error, _TRANSIENT_ERRORS)


class RetryPolicy:
    """What the errors of an engine's processors mean. Whatever it says, the task is retried."""

    def is_transient(self, error: Exception) -> bool:
        """Say whether the cause is in the surroundings, and not in the work that failed."""
        return is_transient(error)

    def is_bug(self, error: Exception) -> bool:
        """Say whether each failure deserves an error in the log, with its traceback."""
        return not self.is_transient(error)

    def may_concern_one_run(self, error: Exception) -> bool:
        """Say whether a batch may have failed because of one of its runs."""
        return not self.is_transient(error)


def retry_seconds(what: str, error: Exception, attempt: int) -> float:
    """Log a failed call to a store if it deserves it, and return the backoff after the attempt."""
    if not is_transient(error):
        _log.error("%s failed", what, exc_info=error, extra={"attempt": attempt})
    elif attempt % _QUIET_ATTEMPTS == 0:
        _log.warning("%s keeps failing", what, extra={"attempt": attempt, "error": str(error)})
    return BACKOFF.seconds_after(attempt)


class _Closable(Protocol):
    is_closed: bool


async def read_while_open(
    shard: _Closable, what: str, read: Callable[[], Awaitable[list[_T]]], gate: Gate
) -> list[_T]:
    """Repeat a queue's read of its table until it succeeds. A shard that is closed has no rows.

    Each retry counts as a step's work.
    """
    attempt = 0
    while not shard.is_closed:
        try:
            rows = await read()
        except Exception as error:
            attempt += 1
            await gate.sleep(retry_seconds(f"reading {what}", error, attempt))
            gate.count(1)
        else:
            return [] if shard.is_closed else rows
    return []


class TaskFailures:
    """The log of one queue's failed tasks, which names the workflow of each.

    Thousands of tasks can fail together, so in one period a workflow is warned of once, and only
    a few workflows are.
    """

    def __init__(self, what: str, policy: RetryPolicy) -> None:
        self._what, self._policy = what, policy
        self._warned_of: set[WorkflowKey] = set()
        self._period_ends_at = float("-inf")

    def retry_seconds(self, task: QueueTask | TimerTask, error: Exception, attempt: int) -> float:
        """Log a failed attempt if it deserves it, and return the backoff."""
        subject, about = (self._what, task.key.workflow_id), _about(task, error, attempt)
        if self._policy.is_bug(error):
            _log.error("%s of %r failed", *subject, exc_info=error, extra=about)
        elif attempt % _QUIET_ATTEMPTS == 0 and self._may_warn_of(task.key):
            _log.warning("%s of %r keeps failing", *subject, extra=about)
        return BACKOFF.seconds_after(attempt)

    def _may_warn_of(self, key: WorkflowKey) -> bool:
        if (now := asyncio.get_running_loop().time()) >= self._period_ends_at:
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
