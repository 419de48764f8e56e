"""The gate through which the roles start their queued work and wait between attempts."""

import asyncio
import contextlib
from collections.abc import Callable
from contextvars import Context
from typing import Any, ParamSpec, TypeVar

from tt_persist._runtime.clock import Alarm

Arguments = ParamSpec("Arguments")
Start = TypeVar("Start", bound=Callable[..., asyncio.Task[Any]])


class Gate:
    """The gate of a real server, which is always open and costs the usual task nothing.

    `Cluster(background=False)` gives its hosts a closed one, and so tests the same processors.
    """

    def guard(
        self, admit: Callable[Arguments, None], then: Callable[[], None]
    ) -> Callable[Arguments, None]:
        """Return what to call in place of `admit`, which lets one task run.

        A closed gate puts the call off until the next step, and follows it with `then`.
        """
        return admit

    def watch(self, start: Start) -> Start:
        """Return what to call in place of `start`, so that a step waits for the tasks it makes."""
        return start

    def count(self, work_done: int) -> None:
        """Add to the work that a step reports. The tasks that pass a guard are counted already."""

    def call_later(self, seconds: float, callback: Callable[[], None]) -> Alarm:
        """Call back after a delay, or at a closed gate's next step."""
        return asyncio.get_running_loop().call_later(seconds, callback, context=Context())

    async def sleep(self, seconds: float, until: asyncio.Event | None = None) -> None:
        """Wait between two attempts of a watched task. At a closed gate, wait for the next step."""
        if until is None:
            await asyncio.sleep(seconds)
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await until.wait()

    async def pause(self, seconds: float) -> None:
        """Wait within one attempt, for the sake of other work. A step skips such waits."""
        await asyncio.sleep(seconds)
