"""The task group for work that outlives the call that caused it."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine, Iterable
from contextvars import Context
from typing import Any, TypeVar

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")


class Background:
    """A group of asyncio tasks that are stopped together.

    Unlike in `asyncio.TaskGroup`, a task that fails is logged, and the others go on.
    """

    def __init__(self) -> None:
        # A dict keeps the order of cancellation the same on every run of a simulation.
        self._tasks: dict[asyncio.Task[Any], None] = {}

    def start(self, work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
        """Run the work in an empty context, so that it does not inherit the caller's deadline."""
        task = asyncio.get_running_loop().create_task(work, context=Context())
        self._tasks[task] = None
        task.add_done_callback(self._forget)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def join(self) -> None:
        """Wait for every task, including those that are started meanwhile."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def stop(self, grace_seconds: float = 0.0) -> None:
        """Give the tasks some time to finish, then cancel the rest and wait for them."""
        if self._tasks and grace_seconds:
            await asyncio.wait(self._tasks, timeout=grace_seconds)
        while self._tasks:
            self.cancel()
            await asyncio.wait(self._tasks)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            logger.error("Background work failed", exc_info=error)


class _Outcome(asyncio.Future[_Result]):
    """The result of a task, as a future that refuses to be cancelled.

    asyncio holds back the cancellation of a task that waits for such a future until it is done.
    """

    task: asyncio.Task[_Result]
    """Kept because the event loop refers to its tasks only weakly."""

    def cancel(self, msg: object = None) -> bool:
        return False

    def take_from(self, task: asyncio.Task[_Result]) -> None:
        if task.cancelled():
            super().cancel()
        elif (error := task.exception()) is not None:
            self.set_exception(error)
        else:
            self.set_result(task.result())


def uninterrupted(work: Coroutine[Any, Any, _Result]) -> Awaitable[_Result]:
    """Run the work to its end; a cancellation of the caller takes effect only then."""
    # It needs a task of its own, because a timeout inside it works by cancelling its task.
    outcome: _Outcome[_Result] = _Outcome()
    outcome.task = asyncio.get_running_loop().create_task(work)
    outcome.task.add_done_callback(outcome.take_from)
    return outcome


async def gather_all(calls: Iterable[Awaitable[_Result]]) -> list[_Result]:
    """Await the calls together. An error is raised only once none of them is still running."""
    results = []
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
        results.append(outcome)
    return results
