"""The server and the worker as child processes that a visitor may kill."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from temporalio.service import RPCError

DOWNTIME_SECONDS = 3


class StartFailed(Exception):
    pass


class Process:
    def __init__(
        self, name: str, command: list[str], is_ready: Callable[[int], Awaitable[bool]]
    ) -> None:
        """`is_ready` is asked, with the process ID, until it says yes."""
        self.name = name
        self.state: Literal["down", "starting", "up"] = "down"
        self.pid: int | None = None
        self.restarts = 0
        self._command = command
        self._is_ready = is_ready
        self._child: asyncio.subprocess.Process | None = None
        self._first_start = asyncio.Event()

    async def keep_running(self) -> None:
        """Start the process again whenever it dies, after a pause long enough to be seen."""
        while True:
            child = self._child = await asyncio.create_subprocess_exec(*self._command)
            self.state, self.pid = "starting", child.pid
            try:
                await self._watch(child)
            finally:
                self.state, self.pid = "down", None
                with suppress(ProcessLookupError):
                    child.kill()  # Neither has anything to save.
                await child.wait()
            if not self._first_start.is_set():
                raise StartFailed(f"the {self.name} exited with status {child.returncode}")
            await asyncio.sleep(DOWNTIME_SECONDS)
            self.restarts += 1

    async def started(self) -> None:
        await self._first_start.wait()

    def kill(self) -> None:
        """SIGKILL: no chance to flush anything or to say goodbye."""
        if self._child and self._child.returncode is None:
            self._child.kill()

    async def _watch(self, child: asyncio.subprocess.Process) -> None:
        while child.returncode is None:
            with suppress(RPCError, RuntimeError):  # The SDK's words for "no server yet".
                if await self._is_ready(child.pid):
                    self.state = "up"
                    self._first_start.set()
                    await child.wait()
            await asyncio.sleep(0.1)
