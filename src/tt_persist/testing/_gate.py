"""The closed gate behind `Cluster(background=False)`."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from tt_persist._runtime.clock import Alarm
from tt_persist._runtime.gate import Arguments, Gate, Start


class _Waiting:
    def __init__(self, callback: Callable[[], None]) -> None:
        self.callback = callback

    def cancel(self) -> None:
        self.callback = lambda: None


class ClosedGate(Gate):
    """A gate that holds all queued work back, and lets through what has gathered at each `step`."""

    def __init__(self) -> None:
        self._waiting: list[_Waiting] = []
        self._running: set[asyncio.Task[Any]] = set()
        """The watched tasks that have not ended and are not waiting for the next step."""
        self._one_stopped = asyncio.Event()
        self._work_done = 0

    async def step(self) -> int:
        """Have all that waits tried once, and return how much work that was."""
        # An overdue alarm rings in the loop's next iteration, after this task has run in it.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        # A queue may still be reading the tasks that are due in this step.
        await self._until_idle()
        due, self._waiting, self._work_done = self._waiting, [], 0
        for each in due:
            each.callback()
        await self._until_idle()
        return self._work_done

    def guard(
        self, admit: Callable[Arguments, None], then: Callable[[], None]
    ) -> Callable[Arguments, None]:
        def admit_later(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
            def admit_now() -> None:
                self.count(1)
                admit(*args, **kwargs)
                then()

            self.call_later(0, admit_now)

        return admit_later

    def watch(self, start: Start) -> Start:
        def start_watched(*args: Any) -> asyncio.Task[Any]:
            task = start(*args)
            self._running.add(task)
            task.add_done_callback(self._note_stopped)
            return task

        return cast(Start, start_watched)

    def count(self, work_done: int) -> None:
        self._work_done += work_done

    def call_later(self, seconds: float, callback: Callable[[], None]) -> Alarm:
        self._waiting.append(_Waiting(callback))
        return self._waiting[-1]

    async def sleep(self, seconds: float, until: asyncio.Event | None = None) -> None:
        task, stepped = asyncio.current_task(), asyncio.Event()
        assert task in self._running, "only a watched task may sleep at the gate"

        def wake() -> None:
            self._running.add(task)
            stepped.set()

        alarm = self.call_later(seconds, wake)
        self._note_stopped(task)
        try:
            await stepped.wait()
        finally:
            alarm.cancel()

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(0)

    def _note_stopped(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        self._one_stopped.set()

    async def _until_idle(self) -> None:
        while self._running:
            self._one_stopped.clear()
            await self._one_stopped.wait()
