"""Walks over whole tables, a page in memory at a time, at a chosen pace."""

import asyncio
from collections.abc import AsyncIterator

from tt_persist.execution import ExecutionStore, WorkflowKey
from tt_persist.namespaces import Namespace
from tt_persist.namespaces.registry import NamespaceRegistry
from tt_persist.tasks import TaskQueueKey, TaskStore

PAGE_ROWS = 200
_SHORTEST_REST_SECONDS = 0.1


class Pace:
    """Rests in proportion to the work done, so that clients come first. None is full speed."""

    def __init__(self, rows_per_second: float | None) -> None:
        self._rows_per_second = rows_per_second
        self._owed_seconds = 0.0

    async def after(self, rows: int = 1) -> None:
        if self._rows_per_second is not None:
            self._owed_seconds += rows / self._rows_per_second
            if self._owed_seconds >= _SHORTEST_REST_SECONDS:
                seconds, self._owed_seconds = self._owed_seconds, 0.0
                await asyncio.sleep(seconds)


async def run_pages(
    executions: ExecutionStore, shard_id: int
) -> AsyncIterator[list[tuple[WorkflowKey, str]]]:
    after = None
    while page := await executions.list_runs(shard_id, after, PAGE_ROWS):
        after = page[-1][1]
        yield page


async def pointer_pages(
    executions: ExecutionStore, shard_id: int
) -> AsyncIterator[list[tuple[WorkflowKey, str]]]:
    after = None
    while page := await executions.list_pointers(shard_id, after, PAGE_ROWS):
        after = page[-1][0]
        yield page


async def all_queues(tasks: TaskStore) -> AsyncIterator[TaskQueueKey]:
    after = None
    while page := await tasks.list_queues(after, PAGE_ROWS):
        after = page[-1]
        for key in page:
            yield key


async def all_namespaces(registry: NamespaceRegistry) -> AsyncIterator[Namespace]:
    after = None
    while True:
        page = await registry.list_after(after, PAGE_ROWS)
        for namespace in page:
            yield namespace
        if len(page) < PAGE_ROWS:
            return
        after = page[-1].name
