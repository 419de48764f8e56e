"""What standalone activities do over long times, and when their pollers leave."""

import asyncio

import pytest

from tests.cluster.nodes import ALL_ROLES, running
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands as c
from tt_persist._api.errors import FailedPrecondition, NotFound
from tt_persist._cluster.calls import Target
from tt_persist._kinds.activity.machine import attachments
from tt_persist._kinds.channel.api import NOTIFY

QUEUE = {"name": "jobs"}
JOB = {"activity_id": "job"}


def start(application, **fields):
    options = {"activity_type": {"name": "Job"}, "start_to_close_timeout": c.HOUR}
    return application.call("StartActivityExecution", task_queue=QUEUE, **JOB | options | fields)


def poll(application):
    return application.send("PollActivityTaskQueue", task_queue=QUEUE)


async def info(application):
    return (await application.call("DescribeActivityExecution", **JOB)).info


@in_virtual_time
async def test_heartbeats_keep_an_attempt_alive_and_do_not_write_its_input_again():
    async with running(ALL_ROLES) as application:
        store, sizes = application.executions._store, []
        commit = store.commit

        def measure_and_commit(change):
            for write in change.runs:
                sizes.append(len(write.state) + sum(len(data) for _, data in write.entries))
            return commit(change)

        store.commit = measure_and_commit
        await start(application, input=c.blob(1000), heartbeat_timeout=c.duration(3))
        token = (await poll(application)).task_token
        for _ in range(10):
            await asyncio.sleep(2)
            await application.call("RecordActivityTaskHeartbeat", task_token=token)
        assert (await info(application)).attempt == 1
        assert sizes[0] > 1_000_000 and max(sizes[1:]) < 500

        again = await poll(application)
        assert (again.attempt, again.input.ByteSize() > 1_000_000) == (2, True)


@in_virtual_time
async def test_a_delay_holds_back_the_first_attempt_and_counts_towards_no_timeout():
    async with running(ALL_ROLES) as application:
        waiting = poll(application)
        await asyncio.sleep(1)
        timeouts = {f"schedule_to_{end}_timeout": c.duration(10) for end in ("start", "close")}
        await start(application, start_delay=c.duration(30), **timeouts)
        delayed = await info(application)
        accepted = delayed.schedule_time.seconds
        assert delayed.start_delay.seconds == 30
        assert delayed.execution_time == delayed.next_attempt_schedule_time
        assert delayed.expiration_time.seconds - accepted == 40

        first = await waiting
        # Workers add the schedule-to-close timeout to the scheduled time, to find their deadline.
        assert first.scheduled_time == delayed.execution_time
        assert first.started_time.seconds - accepted == pytest.approx(30, abs=1)
        failed = {"task_token": first.task_token, "failure": c.failure()}
        await application.call("RespondActivityTaskFailed", **failed)
        assert (await poll(application)).started_time.seconds - accepted == pytest.approx(31, abs=1)
        await application.call("PollActivityExecution", **JOB)
        assert (await info(application)).execution_duration.seconds == 40


@in_virtual_time
async def test_a_start_beyond_the_limit_on_attachments_is_refused(monkeypatch):
    monkeypatch.setattr(attachments, "MAX_ATTACHMENTS", 2)
    joining = {"id_conflict_policy": "ACTIVITY_ID_CONFLICT_POLICY_USE_EXISTING"}
    attaching = joining | {"on_conflict_options": {"attach_request_id": True}}
    async with running(ALL_ROLES) as application:
        for request_id in ("own", "first", "second", "first"):
            await start(application, request_id=request_id, **attaching)
        with pytest.raises(FailedPrecondition, match="limit of 2 attached starts"):
            await start(application, **attaching)
        assert not (await start(application, **joining)).started


@pytest.mark.parametrize("is_cancelled", [False, True])
@in_virtual_time
async def test_an_attempt_whose_poller_has_left_is_taken_back(is_cancelled):
    async def leave_during(commit):
        waiting.cancel()
        if is_cancelled:
            requests.append(application.send("RequestCancelActivityExecution", **JOB))
        await asyncio.sleep(0.01)
        await commit()

    async with running(ALL_ROLES) as application:
        waiting, requests = poll(application), []
        await asyncio.sleep(1)
        application.executions.around = leave_during
        await start(application)
        await asyncio.gather(asyncio.sleep(1), *requests)
        assert application.transport.by_method["ReturnStandaloneTask"] == 1
        if is_cancelled:
            polled = await application.call("PollActivityExecution", **JOB)
            assert polled.outcome.failure.HasField("canceled_failure_info")
        else:
            assert (await poll(application)).attempt == 1


@in_virtual_time
async def test_a_tenant_with_a_backlog_does_not_hold_up_another():
    async with running(ALL_ROLES) as application:
        for number, key in enumerate(["large"] * 20 + ["small"]):
            await start(application, activity_id=str(number), priority={"fairness_key": key})
        await asyncio.sleep(2)
        keys = [(await poll(application)).priority.fairness_key for _ in range(3)]
        assert "small" in keys


@in_virtual_time
async def test_a_deprecated_namespace_finishes_its_activities_and_takes_no_more():
    async with running(ALL_ROLES) as application:
        await start(application)
        await application.call("DeprecateNamespace")
        with pytest.raises(FailedPrecondition, match="Deprecated"):
            await start(application, activity_id="another")
        token = (await poll(application)).task_token
        await application.call("RespondActivityTaskCompleted", task_token=token)
        with pytest.raises(NotFound):
            await application.call("RespondActivityTaskCompleted", task_token=token)


@in_virtual_time
async def test_a_released_channel_of_the_same_id_is_read_until_an_activity_has_that_id():
    async def counters():
        polled = await application.call("PollChannel", **address)
        return [each.counter for each in polled.notifications]

    owner = {"type": "EXECUTION_TYPE_ACTIVITY", "business_id": "job"}
    address = {"channel": "c", "execution": owner}
    async with running(ALL_ROLES) as application:
        # Release 0.1.0 kept the channel of a workflow's activity in a run with this ID.
        released = Target(application.namespace.id, "c\0job")
        (history,) = application.nodes[0].history.values()
        await history.handlers[NOTIFY](released, NOTIFY.request_type(counter=5, **address))
        assert await counters() == [5]
        with pytest.raises(NotFound, match="no such run of a standalone activity"):
            await application.call("NotifyChannel", counter=6, **address)
        await start(application)
        assert await counters() == []
