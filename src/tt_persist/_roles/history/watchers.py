"""Long polls that wait for a run to go on, and keep nothing of the run in memory."""

import asyncio

from tt_persist._roles.history.cache import resolve


class Watchers:
    """The long polls of one shard. A commit pays only for those that it wakes."""

    def __init__(self) -> None:
        self._waiting: dict[tuple[str, bool], dict[asyncio.Future[bool], None]] = {}

    async def wait(self, run_id: str, timeout_seconds: float, *, until_closed: bool) -> bool:
        """Wait until the run must be looked at again, and say whether that came in time."""
        loop, key = asyncio.get_running_loop(), (run_id, until_closed)
        woken: asyncio.Future[bool] = loop.create_future()
        together = self._waiting.setdefault(key, {})
        together[woken] = None
        timeout = loop.call_later(timeout_seconds, resolve, woken, False)
        try:
            return await woken
        finally:
            timeout.cancel()
            del together[woken]
            if not together and self._waiting.get(key) is together:
                del self._waiting[key]

    def wake(self, run_id: str, *, has_closed: bool) -> None:
        """Wake the polls of a run that has gone on. A deleted run counts as closed."""
        for until_closed in (False, True) if has_closed else (False,):
            for woken in self._waiting.pop((run_id, until_closed), ()):
                resolve(woken, True)

    def wake_all(self) -> None:
        for run_id, _ in list(self._waiting):
            self.wake(run_id, has_closed=True)
