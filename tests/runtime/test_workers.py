"""The pool of tasks that are used again."""

import asyncio
import contextlib
import weakref

from tests.matching.virtual_time import in_virtual_time
from tt_persist._runtime.background import Background
from tt_persist._runtime.workers import Workers


class Job:
    def __init__(self, seconds=0):
        self.seconds = seconds


@contextlib.asynccontextmanager
async def pool(idle_seconds=10):
    """Workers, and a list that gets the task of each job as it ends."""
    background, tasks = Background(), []

    async def run(job):
        await asyncio.sleep(job.seconds)
        tasks.append(asyncio.current_task())

    yield Workers(run, background.start, idle_seconds), tasks
    await background.stop()


@in_virtual_time
async def test_a_job_takes_an_idle_task_and_never_waits_for_a_busy_one():
    async with pool() as (workers, tasks):
        for seconds in (0, 0, 100, 0, 0):
            workers.start(Job(seconds))
            await asyncio.sleep(1)
        assert tasks[0] is tasks[1] is not tasks[2] is tasks[3]


@in_virtual_time
async def test_an_idle_task_keeps_no_job_and_ends_in_time():
    async with pool() as (workers, tasks):
        for _ in range(2):
            workers.start(job := Job())
            done = weakref.ref(job)
            del job
            await asyncio.sleep(1)
            assert (done(), tasks[-1].done()) == (None, False)
            await asyncio.sleep(10)
            assert tasks[-1].done()


@in_virtual_time
async def test_a_job_is_not_given_to_a_task_that_was_cancelled_while_idle():
    async with pool() as (workers, tasks):
        workers.start(Job())
        await asyncio.sleep(1)
        tasks[0].cancel()
        workers.start(Job())
        await asyncio.sleep(1)
        assert len(set(tasks)) == 2
