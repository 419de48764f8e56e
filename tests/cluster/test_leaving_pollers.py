"""Polls that are cancelled at random moments, while tasks are reserved, lent and forwarded."""

import asyncio
import contextlib
from collections import Counter
from random import Random

import pytest

from tests.cluster.nodes import ALL_ROLES, running
from tests.cluster.test_combined_commit import QUEUE, activity, complete, start
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands

WORKFLOWS = 40
TICK_SECONDS = 1 / 256
"""Every wait is a multiple of this, so that cancellations often fall on the moment of a match."""


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("process_count", "partitions"), [(1, 1), (3, 1), (1, 3), (2, 2)])
@in_virtual_time
async def test_each_task_reaches_one_worker_without_a_timeout(process_count, partitions, seed):
    async def pause(most_ticks):
        await asyncio.sleep(random.randint(0, most_ticks) * TICK_SECONDS)
        for _ in range(random.randint(0, 6)):
            await asyncio.sleep(0)

    async def slowly(commit):
        application.executions.around = slowly
        await pause(2)
        await commit()

    async def work(kind, handle):
        while True:
            poll = application.send(f"Poll{kind}TaskQueue", task_queue=QUEUE)
            try:
                await pause(8)
            finally:
                poll.cancel()
                await asyncio.wait([poll])
            if not poll.cancelled() and (task := poll.result()).task_token:
                given[kind, task.workflow_execution.workflow_id] += 1
                await handle(task)

    async def decide(task):
        await complete(
            application, task, commands.complete() if task.previous_started_event_id else activity()
        )

    async def act(task):
        await application.call("RespondActivityTaskCompleted", task_token=task.task_token)

    random, given = Random(seed), Counter()
    processes = [ALL_ROLES] * process_count
    async with running(*processes, shards=6, partitions=partitions) as application:
        application.executions.around = slowly
        jobs = [("Workflow", decide), ("Activity", act)] * 4
        workers = [asyncio.create_task(work(*job)) for job in jobs]
        wanted = Counter()
        for name in map(str, range(WORKFLOWS)):
            await start(application, name)
            wanted.update({("Workflow", name): 2, ("Activity", name): 1})
            await pause(4)
        await asyncio.sleep(2)  # No timeout is this short.
        for worker in workers:
            worker.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await worker
        assert (wanted - given, given - wanted) == ({}, {})
        assert application.transport.by_method["ReturnWorkflowTask"]
