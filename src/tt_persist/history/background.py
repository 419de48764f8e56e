"""Work that outlives the call that caused it."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

from tt_persist.api.errors import Internal, ServiceError
from tt_persist.errors import OutcomeUnknown, StoreUnavailable
from tt_persist.rpc.calls import WrongOwner

_Result = TypeVar("_Result")
_FIRST_RETRY_SECONDS = 0.05
_LONGEST_RETRY_SECONDS = 5.0
_QUIET_ATTEMPTS = 5
_PASSING_ERRORS = (ServiceError, WrongOwner, StoreUnavailable, OutcomeUnknown, TimeoutError)
_log = logging.getLogger(__name__)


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


def is_passing(error: Exception) -> bool:
    """Whether the cause is in the surroundings, and not in the work that failed."""
    return isinstance(error, _PASSING_ERRORS) and not isinstance(error, Internal)


def retry_seconds(what: str, error: Exception, attempt: int) -> float:
    """How long to wait after this failed attempt, counted from 1. Logs what deserves it."""
    if not is_passing(error):
        _log.error("%s failed", what, exc_info=error, extra={"attempt": attempt})
    elif attempt % _QUIET_ATTEMPTS == 0:
        _log.warning("%s keeps failing", what, extra={"attempt": attempt, "error": str(error)})
    return min(_FIRST_RETRY_SECONDS * 2.0 ** min(attempt - 1, 16), _LONGEST_RETRY_SECONDS)
