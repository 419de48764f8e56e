"""One timer for many deadlines, of which most are never reached."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context


class SharedTimer:
    """A timer that its owner keeps set for the earliest of its deadlines."""

    def __init__(self) -> None:
        self.due_at = math.inf
        """The loop's time for which it was last set."""
        self._handle: asyncio.TimerHandle | None = None

    def set(self, due_at: float, callback: Callable[[], None]) -> None:
        """Call back at this time instead, or never if it is infinite."""
        if self._handle is not None:
            self._handle.cancel()
        self._handle, self.due_at = None, due_at
        if due_at != math.inf:
            # The empty context keeps one caller's deadline from applying to the others.
            self._handle = asyncio.get_running_loop().call_at(due_at, callback, context=Context())
