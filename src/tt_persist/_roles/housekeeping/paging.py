"""Walks over whole tables that hold one page in memory at a time, and the pace that they keep."""

import math
from collections.abc import AsyncIterator, Iterable

from tt_persist._cluster.lanes import lanes_of
from tt_persist._runtime.gate import Gate
from tt_persist.execution import ExecutionStore, WorkflowKey
from tt_persist.namespaces import Namespace, NamespaceRegistry
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskStore

PAGE_ROWS = 200
_MIN_PAUSE_SECONDS = 0.1
_RunPage = list[tuple[WorkflowKey, str]]


class Pace:
    """A limit on the rows that a walk reads in a second, so that clients come first."""

    def __init__(self, rows_per_second: float = math.inf, gate: Gate | None = None) -> None:
        self._rows_per_second, self._gate = rows_per_second, gate or Gate()
        self._owed_seconds = 0.0

    async def after(self, rows: int = 1) -> None:
        """Count rows that have been read, and pause if enough have gathered."""
        self._owed_seconds += rows / self._rows_per_second
        if self._owed_seconds >= _MIN_PAUSE_SECONDS:
            seconds, self._owed_seconds = self._owed_seconds, 0.0
            await self._gate.pause(seconds)


async def run_pages(executions: ExecutionStore, shard_id: int) -> AsyncIterator[_RunPage]:
    after = None
    while page := await executions.list_runs(shard_id, after, PAGE_ROWS):
        after = page[-1][1]
        yield page


async def pointer_pages(executions: ExecutionStore, shard_id: int) -> AsyncIterator[_RunPage]:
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


async def backlog_of(
    tasks: TaskStore, key: TaskQueueKey, lanes: Iterable[int] | None = None
) -> AsyncIterator[BacklogTask]:
    """Yield the tasks of some lanes, by default of those that Matching uses."""
    for lane in lanes or await lanes_of(tasks, key):
        after = 0
        while page := await tasks.read(key, lane, after, PAGE_ROWS):
            after = page[-1].task_id
            for task in page:
                yield task


async def all_namespaces(registry: NamespaceRegistry) -> AsyncIterator[Namespace]:
    after = None
    while True:
        page = await registry.list_after(after, PAGE_ROWS)
        for namespace in page:
            yield namespace
        if len(page) < PAGE_ROWS:
            return
        after = page[-1].name
