"""The locks by which the transactions on one key take turns."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from weakref import WeakKeyDictionary, WeakValueDictionary

from tt_persist.execution import WorkflowKey

_HELD = WeakKeyDictionary[object, set[asyncio.Lock]]()
"""The locks that each asyncio task holds."""


def is_in_transaction() -> bool:
    """Say whether the current asyncio task holds the lock of any key."""
    return bool(_HELD.get(asyncio.current_task()))


class KeyLocks:
    """The locks of one shard's keys. Each exists only while it is held or awaited."""

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[WorkflowKey, asyncio.Lock]()

    @contextlib.asynccontextmanager
    async def hold(self, key: WorkflowKey) -> AsyncIterator[None]:
        lock = self._locks.setdefault(key, asyncio.Lock())
        held = _HELD.setdefault(asyncio.current_task(), set())
        if lock in held:
            raise RuntimeError(f"this task is already in a transaction on {key.workflow_id!r}")
        async with lock:
            held.add(lock)
            try:
                yield
            finally:
                held.remove(lock)
