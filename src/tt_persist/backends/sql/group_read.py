"""Reads that arrive together, and share a round trip to the database."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from tt_persist._runtime.background import Background
from tt_persist.backends.group_commit import copy_for_caller
from tt_persist.backends.sql.database import Row

_MAX_BATCH_READS = 512


class GroupRead:
    """A queue of reads of one kind. Whatever arrives while one batch is in flight forms the next.

    So a read always begins after its call, and a lone one waits for nothing. `read_batch` returns
    a result or an exception for each row of arguments; one that it raises is that of them all.
    """

    def __init__(self, read_batch: Callable[[list[Row]], Awaitable[Sequence[Any]]]) -> None:
        self._read_batch = read_batch
        self._waiting: list[tuple[Row, asyncio.Future[Any]]] = []
        self._drainer = Background()
        self._is_draining = False

    def read(self, *arguments: Any) -> Awaitable[Any]:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((arguments, future))
        if not self._is_draining:
            self._start_drainer()
        return future

    def _start_drainer(self) -> None:
        self._is_draining = True
        self._drainer.start(self._drain()).add_done_callback(self._replace_if_cancelled)

    def _replace_if_cancelled(self, drainer: asyncio.Task[None]) -> None:
        # `asyncio.run` ends by cancelling every task, and a server may still read as it stops.
        if drainer.cancelled():
            self._is_draining = False
            self._waiting = [read for read in self._waiting if not read[1].done()]
            if self._waiting:
                self._start_drainer()

    async def _drain(self) -> None:
        while batch := self._waiting[:_MAX_BATCH_READS]:
            try:
                outcomes = await self._read_batch([arguments for arguments, _ in batch])
            except Exception as error:
                outcomes = [copy_for_caller(error, error.__cause__) for _ in batch]
            del self._waiting[: len(batch)]
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if future.done():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
        self._is_draining = False
