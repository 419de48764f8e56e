"""Standalone activities, which share the task queue and the worker with workflows' activities."""

import asyncio
import contextlib
from typing import Any

from temporalio.api.enums.v1 import ActivityExecutionStatus

from simulation.client import TASK_QUEUE, TASK_TIMEOUT, Client, Job
from tests.scenarios.commands import duration, payloads
from tt_persist._api.errors import AlreadyExists, FailedPrecondition, NotFound


async def jobs(client: Client, name: str) -> None:
    async def play(activity_id: str) -> None:
        delay = duration(client.random.choice((0, 0, 1.5)))
        job = await _start(client, activity_id, client.random.randint(0, 2), start_delay=delay)
        await _expect(client, job, "COMPLETED")

    await asyncio.gather(*(play(f"{name}-{n}") for n in range(client.random.randint(2, 5))))


async def doomed_jobs(client: Client, name: str) -> None:
    """They fail, or time out if the worker drops their last attempt."""
    few = await _start(client, f"{name}-few", failures=9, attempts=2)
    late = await _start(client, f"{name}-late", failures=99, schedule_to_close_timeout=duration(3))
    for job in (few, late):
        await _expect(client, job, "FAILED", "TIMED_OUT")


async def stopped_jobs(client: Client, name: str) -> None:
    """A cancellation and a termination race each other and the worker."""

    async def stop(rpc: str) -> bool:
        await client.dawdle()
        with contextlib.suppress(FailedPrecondition):
            await client.call(rpc, request_id=client.new_id(), **_address(job))
            return True
        return False

    job = await _start(client, name, failures=client.random.randint(0, 3))
    is_terminated, _ = await asyncio.gather(
        stop("TerminateActivityExecution"), stop("RequestCancelActivityExecution")
    )
    others = ("COMPLETED", "FAILED", "TIMED_OUT", "CANCELED")
    await _expect(client, job, *(("TERMINATED",) if is_terminated else others))
    if client.random.random() < 0.3:
        with contextlib.suppress(NotFound):  # Its own repeat finds nothing.
            await client.call("DeleteActivityExecution", **_address(job))


async def reused_job_ids(client: Client, name: str) -> None:
    """Starts race for an ID, which is then used again while late copies of them may arrive."""
    rejecting = {"id_reuse_policy": "ACTIVITY_ID_REUSE_POLICY_REJECT_DUPLICATE"}

    async def try_start() -> list[Job]:
        with contextlib.suppress(AlreadyExists):
            return [await _start(client, name, **rejecting)]
        return []

    won = [job for each in await asyncio.gather(*(try_start() for _ in range(3))) for job in each]
    assert len(won) == 1, f"three starts made {won}"
    await _expect(client, won[0], "COMPLETED")
    for _ in range(2):
        await _expect(client, await _start(client, name), "COMPLETED")


async def joined_jobs(client: Client, name: str) -> None:
    """Starts join an open run, and each one's link is kept once by the run that answered it."""

    async def join(caller: str) -> None:
        job = await _start(
            client,
            name,
            failures=1,
            id_conflict_policy="ACTIVITY_ID_CONFLICT_POLICY_USE_EXISTING",
            links=[{"batch_job": {"job_id": caller}}],
            on_conflict_options={"attach_request_id": True, "attach_links": True},
        )
        await _expect(client, job, "COMPLETED")
        described = await client.call("DescribeActivityExecution", **_address(job))
        linked = [link.batch_job.job_id for link in described.info.links]
        assert linked.count(caller) == 1, f"{name} links to {linked}, and {caller} joined it"

    await asyncio.gather(*map(join, "abc"))


async def _start(
    client: Client, activity_id: str, failures: int = 0, attempts: int = 0, **fields: Any
) -> Job:
    started = await client.call(
        "StartActivityExecution",
        activity_id=activity_id,
        activity_type={"name": "job"},
        task_queue={"name": TASK_QUEUE},
        input=payloads(failures),
        start_to_close_timeout=TASK_TIMEOUT,
        retry_policy={
            "initial_interval": duration(0.2),
            "backoff_coefficient": 1,
            "maximum_attempts": attempts,
        },
        request_id=client.new_id(),
        **fields,
    )
    client.jobs.append(job := Job(activity_id, started.run_id, []))
    return job


def _address(job: Job) -> dict[str, str]:
    return {"activity_id": job.activity_id, "run_id": job.run_id}


async def _expect(client: Client, job: Job, *statuses: str) -> None:
    polled = await client.call_until(
        lambda reply: reply.HasField("outcome"), "PollActivityExecution", **_address(job)
    )
    job.seen_outcomes.append(polled.outcome)
    described = await client.call(
        "DescribeActivityExecution", include_outcome=True, **_address(job)
    )
    job.seen_outcomes.append(described.outcome)
    status = ActivityExecutionStatus.Name(described.info.status)
    assert status.endswith(statuses), f"{job.activity_id} has ended as {status}"


PROGRAMS = ()
WORKLOADS = (jobs, doomed_jobs, stopped_jobs, reused_job_ids, joined_jobs)
