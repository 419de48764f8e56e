"""Tasks that each run one job after another, since waking a task costs less than making one."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from typing import Any, Generic, TypeVar

_JobT = TypeVar("_JobT")


class Workers(Generic[_JobT]):
    """A pool of tasks that has no bound: a job for which none is idle gets a new one.

    An idle worker ends within `idle_seconds`. A job sees the context that the last one has left.
    """

    def __init__(
        self,
        run: Callable[[_JobT], Awaitable[None]],
        start_task: Callable[[Coroutine[Any, Any, None]], object],
        idle_seconds: float,
    ) -> None:
        self._run, self._start_task, self._idle_seconds = run, start_task, idle_seconds
        self._loop = asyncio.get_running_loop()
        self._idle: list[asyncio.Future[_JobT | None]] = []
        self._is_dismissal_due = False

    def start(self, job: _JobT) -> None:
        """Have the job begin in the event loop's next iteration."""
        while self._idle:
            if not (next_job := self._idle.pop()).cancelled():
                next_job.set_result(job)
                return
        self._start_task(self._work(job))

    async def _work(self, job: _JobT | None) -> None:
        while job is not None:
            await self._run(job)
            if not self._idle_seconds:
                return
            del job  # An idle worker must not keep it in memory.
            self._idle.append(self._loop.create_future())
            if not self._is_dismissal_due:
                self._is_dismissal_due = True
                self._loop.call_later(self._idle_seconds, self._dismiss_idle, context=Context())
            job = await self._idle[-1]

    def _dismiss_idle(self) -> None:
        idle, self._idle, self._is_dismissal_due = self._idle, [], False
        for next_job in idle:
            if not next_job.cancelled():
                next_job.set_result(None)
