import asyncio

from tests.scenarios import commands as c
from tests.scenarios.by_hand import (
    EMPTY_POLL_SECONDS,
    played,
    pollers_arrive,
    raw_scenario,
    start,
    start_idle,
)
from tests.scenarios.stage import eventually


def _describe(stage, kind="ACTIVITY", **fields):
    return stage.call(
        "DescribeTaskQueue",
        task_queue={"name": stage.name},
        task_queue_type=f"TASK_QUEUE_TYPE_{kind}",
        **fields,
    )


async def _backlog_reaches(stage, count):
    async def check():
        found = await _describe(stage, report_stats=True).unrecorded
        return found.stats.approximate_backlog_count == count

    await eventually(check)


@raw_scenario
async def empty_polls(stage):
    run = played(stage.run())
    polls = [poll(timeout=EMPTY_POLL_SECONDS) for poll in (run.poll, run.poll_activity)]
    assert [(await poll).ByteSize() for poll in polls] == [0, 0]


@raw_scenario
async def bad_polls(stage):
    run = played(stage.run())
    for poll in (run.poll, run.poll_activity):
        await poll(timeout=None).refused("INVALID_ARGUMENT")
        await poll(timeout=1.9).refused("FAILED_PRECONDITION")
        await poll(identity="x" * 1001).refused("INVALID_ARGUMENT")
        await poll(namespace="nowhere").refused("NOT_FOUND", detail="NamespaceNotFoundFailure")
    await run.poll({"name": ""}).refused("INVALID_ARGUMENT")


@raw_scenario
async def pollers_are_described(stage):
    assert not (await _describe(stage)).pollers
    run = played(stage.run())
    poll = run.poll_activity(task_queue_metadata={"max_tasks_per_second": {"value": 7}})
    await pollers_arrive(stage, {"name": stage.name}, "ACTIVITY")
    [poller] = (await _describe(stage)).pollers
    assert (poller.identity, poller.rate_per_second) == ("player", 7)
    assert not (await _describe(stage, "WORKFLOW")).pollers
    poll.unrecorded.cancel()


@raw_scenario
async def backlog_is_served_by_priority(stage):
    keys = {"low": 5, "inherited": 0, "high": 1, "middle": 3}
    commands = [c.activity(name, priority={"priority_key": key}) for name, key in keys.items()]
    run = await start_idle(stage, *commands, priority={"priority_key": 2})
    await _backlog_reaches(stage, 4)
    await asyncio.sleep(1)  # A backlog is counted when written, and ordered once read.
    order = [(await run.activity()).polled.activity_id for _ in keys]
    assert order == ["high", "inherited", "middle", "low"]


@raw_scenario
async def rate_limit_spaces_tasks_out(stage):
    run = await start_idle(stage, *(c.activity(str(number)) for number in range(4)))
    await _backlog_reaches(stage, 4)
    limit = {"task_queue_metadata": {"max_tasks_per_second": {"value": 1}}}
    tasks = [await run.poll_activity(**limit).unrecorded for _ in range(4)]
    first, *_, last = (task.started_time.ToMilliseconds() for task in tasks)
    assert last - first > 1500


@raw_scenario
async def task_outlives_a_poller_that_left(stage):
    poll = played(stage.run()).poll()
    await pollers_arrive(stage, {"name": stage.name}, "WORKFLOW")
    poll.unrecorded.cancel()
    await asyncio.sleep(1)  # For the server to notice. Until then, only the timeout recovers it.
    run = await start(stage)
    assert (await run.task()).polled.attempt == 1


@raw_scenario
async def tasks_of_closed_runs_are_dropped(stage):
    run = await start_idle(stage, c.activity())
    await run.signal()
    await _backlog_reaches(stage, 1)
    await run.terminate()
    polls = [poll(timeout=EMPTY_POLL_SECONDS) for poll in (run.poll, run.poll_activity)]
    assert [(await poll).task_token for poll in polls] == [b"", b""]
