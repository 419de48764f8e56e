"""Rate limits, configuration and descriptions."""

import asyncio
import math

import pytest
from temporalio.api.enums.v1 import DescribeTaskQueueMode, RateLimitSource
from temporalio.api.workflowservice import v1 as api

from tests.matching.rig import QUEUE, name_of, names, now, running, settle
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import InvalidArgument, Unimplemented
from tt_persist._cluster import matching
from tt_persist.tasks import TaskType


@pytest.mark.parametrize("partitions", [1, 3])
@pytest.mark.parametrize("set_by", ["worker", "operator"])
@in_virtual_time
async def test_a_rate_limit_holds_for_the_whole_queue(set_by, partitions):
    async with running(partitions=partitions) as rig:
        if set_by == "operator":
            await rig.set_rate(5)
        await rig.add_all(names(60), spread=True)
        began, rate = now(), 5 if set_by == "worker" else 1000
        taken = await asyncio.gather(*(rig.take(15, rate=rate, spread=True) for _ in range(4)))
        assert sorted(name for some in taken for name in some) == sorted(names(60))
        assert now() - began == pytest.approx(11, abs=0.3)
        assert (await rig.describe(report_stats=True)).stats.rate_limiting_active


@in_virtual_time
async def test_a_rate_of_zero_pauses_the_queue_until_it_is_lifted():
    async with running() as rig:
        await rig.set_rate(0)
        await rig.start()
        described = await rig.describe(report_config=True)
        assert described.config.queue_rate_limit.metadata.update_identity == "operator"
        source = described.effective_rate_limit.rate_limit_source
        assert source == RateLimitSource.RATE_LIMIT_SOURCE_API
        poll = rig.poll()
        await rig.add("one")
        await asyncio.sleep(30)
        assert not poll.done()
        assert not (await rig.set_rate(None)).config.queue_rate_limit.HasField("rate_limit")
        assert await name_of(poll) == "one"


@in_virtual_time
async def test_stale_tasks_do_not_use_up_the_rate():
    async with running() as rig:
        rig.history.stale = set(names(50))
        await rig.add_all([*names(50), "wanted"])
        began = now()
        assert await rig.take(1, rate=1) == ["wanted"]
        assert now() == began


@in_virtual_time
async def test_a_workers_rate_lapses_when_no_worker_asks_for_it():
    async with running() as rig:
        await rig.poll(rate=0)
        await rig.add("one")
        assert await rig.take(3) == ["", "one", ""]


@pytest.mark.parametrize("rate", [-1, math.nan])
@in_virtual_time
async def test_a_senseless_rate_is_refused(rate):
    async with running() as rig:
        for call in (rig.poll(rate=rate), rig.set_rate(rate)):
            with pytest.raises(InvalidArgument, match="negative"):
                await call
        assert not rig.store.calls


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"update_queue_concurrency_limit": {"concurrency_limit": {}}}, Unimplemented),
        ({"task_queue_type": 1, "update_queue_rate_limit": {"rate_limit": {}}}, InvalidArgument),
        ({"task_queue_type": 0}, InvalidArgument),
    ],
)
@in_virtual_time
async def test_configuration_that_is_not_served_is_refused(fields, error):
    async with running() as rig:
        request = api.UpdateTaskQueueConfigRequest(**{"task_queue_type": 2, **fields})
        with pytest.raises(error):
            await rig.send(matching.UPDATE_TASK_QUEUE_CONFIG, QUEUE, request)


@pytest.mark.parametrize("partitions", [1, 3])
@in_virtual_time
async def test_describe_reports_pollers_and_the_backlog_by_priority(partitions):
    async with running(hosts=2, partitions=partitions) as rig:
        await rig.add_all(names(12), spread=True)
        await asyncio.sleep(6)
        await rig.add_all(["x", "y", "z"], priority=5, spread=True)
        await rig.take(2, identity="ann", spread=True)
        await asyncio.sleep(4)

        assert not (await rig.describe()).HasField("stats")
        described = await rig.describe(report_stats=True)
        assert [poller.identity for poller in described.pollers] == ["ann"]
        by_priority = {
            priority: (stats.approximate_backlog_count, stats.approximate_backlog_age.seconds)
            for priority, stats in described.stats_by_priority_key.items()
        }
        assert by_priority == {3: (10, 10), 5: (3, 4)}
        assert described.stats.approximate_backlog_count == 13

        enhanced = await rig.describe(
            api_mode=DescribeTaskQueueMode.DESCRIBE_TASK_QUEUE_MODE_ENHANCED,
            report_stats=True,
            report_pollers=True,
        )
        types = enhanced.versions_info[""].types_info
        assert types[TaskType.ACTIVITY].stats == described.stats
        assert types[TaskType.ACTIVITY].pollers == described.pollers
        assert types[TaskType.WORKFLOW].stats.approximate_backlog_count == 0


@in_virtual_time
async def test_rates_cover_the_last_half_minute():
    async with running() as rig:
        for second in range(60):
            await rig.add_all([f"{second}-{n}" for n in range(4)])
            await rig.take(1)
            await asyncio.sleep(second + 1001 - now() if now() < second + 1001 else 0)
        stats = (await rig.describe(report_stats=True)).stats
        assert stats.tasks_add_rate == pytest.approx(4, rel=0.1)
        assert stats.tasks_dispatch_rate == pytest.approx(1, rel=0.1)
        await asyncio.sleep(40)
        assert (await rig.describe(report_stats=True)).stats.tasks_add_rate == 0


@in_virtual_time
async def test_pollers_are_told_when_they_are_too_many_or_too_few():
    async def advice(poll):
        return (await poll).poller_scaling_decision.poll_request_delta_suggestion

    async with running() as rig:
        await rig.add_all(names(2))
        await asyncio.sleep(1)
        assert [await advice(rig.poll()), await advice(rig.poll())] == [1, 0]
        poll = rig.poll()
        await asyncio.sleep(5)
        await rig.add("rare")
        await settle()
        assert await advice(poll) == -1
