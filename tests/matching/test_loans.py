"""Polls that a partition on host `a` lends to host `b`, where History can reserve them."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from temporalio.api.workflowservice import v1 as api

from tests.matching.rig import QUEUE, name_of, names, now, running, settle
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import Unavailable
from tt_persist._cluster import matching
from tt_persist._cluster.matching_pb2 import VersionDirective
from tt_persist._roles.matching.loans import LOAN_SECONDS
from tt_persist.tasks import TaskType


@asynccontextmanager
async def lending(count=1, **poll_fields):
    """Give the rig, and the polls that wait at `b`. No poll waits at `a`."""
    async with running(hosts=2) as rig:
        rig.assign(lambda _: "a")
        used = [rig.poll() for _ in range(count + 1)]
        await settle()
        for name in names(count):
            await rig.add(name, beside="b")
        lent = [rig.poll(**poll_fields) for _ in range(count)]
        await settle()
        used[-1].cancel()
        await settle()
        yield rig, lent


def reserve(rig, host="b"):
    return rig.hosts[host].reserve(
        QUEUE, TaskType.ACTIVITY, 0, sticky=False, workflow_id="w", directive=VersionDirective()
    )


def deliver(reservation, name):
    reservation.start.task.workflow_id = name
    reservation.deliver(api.PollActivityTaskQueueResponse(task_token=name.encode()))


@in_virtual_time
async def test_a_lent_poll_is_reserved_at_the_host_that_tasks_come_from():
    async with lending(identity="worker-7") as (rig, (lent,)):
        assert reserve(rig, "a") is None
        reservation = reserve(rig)
        assert reservation.start.identity == "worker-7" and reserve(rig) is None
        deliver(reservation, "one")
        assert await name_of(lent) == "one"
        described = await rig.describe(report_stats=True)
        assert "worker-7" in [poller.identity for poller in described.pollers]
        assert described.stats.tasks_dispatch_rate == described.stats.tasks_add_rate == 2


@in_virtual_time
async def test_the_only_poll_is_not_lent():
    async with running(hosts=2) as rig:
        rig.assign(lambda _: "a")
        rig.poll()
        await settle()
        await rig.add("one", beside="b")
        rig.poll()
        await settle()
        assert reserve(rig) is None and reserve(rig, "a") is not None


@in_virtual_time
async def test_a_task_at_the_partition_recalls_one_poll_at_once():
    async with lending(2) as (rig, (older, newer)):
        began = now()
        await rig.add("one")
        assert await name_of(newer) == "one" and now() - began < 0.01
        await settle()
        deliver(reserve(rig), "two")
        assert await name_of(older) == "two"


@in_virtual_time
async def test_a_backlog_recalls_every_poll_and_keeps_its_order():
    async with lending(3) as (rig, lent):
        waiting = [f"waiting-{number}" for number in range(6)]
        adds = [rig.add(name) for name in waiting]
        await settle()
        assert reserve(rig) is None
        assert sorted([await name_of(poll) for poll in lent]) == waiting[:3]
        assert await rig.take(3) == waiting[3:]
        await asyncio.gather(*adds)


@in_virtual_time
async def test_a_task_gets_another_poll_if_the_recalled_one_was_reserved():
    async with lending(2) as (rig, lent):
        first, second = reserve(rig), reserve(rig)
        add = rig.add("waiting")
        await settle()
        first.cancel()
        deliver(second, "reserved")
        began = now()
        assert [await name_of(poll) for poll in lent] == ["waiting", "reserved"]
        assert now() - began < 0.01
        await add


@pytest.mark.parametrize("set_by", ["operator", "worker"])
@in_virtual_time
async def test_a_rate_limit_recalls_every_poll(set_by):
    async with lending(2) as (rig, _):
        if set_by == "operator":
            await rig.set_rate(0)
        else:
            rig.poll(rate=0)
        await settle()
        assert reserve(rig) is None and reserve(rig, "a") is None


@in_virtual_time
async def test_a_worker_that_shuts_down_gets_its_lent_poll_back_empty():
    async with lending(worker_instance_key="7") as (rig, (lent,)):
        request = api.ShutdownWorkerRequest(worker_instance_key="7")
        await rig.send(matching.SHUTDOWN_WORKER, QUEUE, request)
        await settle()
        assert lent.result().task_token == b""


@in_virtual_time
async def test_an_idle_queue_lends_nothing_and_its_polls_end_on_time():
    async with lending(seconds=10) as (rig, (lent,)):
        began = now()
        await asyncio.sleep(LOAN_SECONDS)
        assert reserve(rig) is None and not rig.hosts["b"]._outposts.by_partition
        assert await name_of(lent) == "" and now() - began == pytest.approx(9, abs=0.01)


@in_virtual_time
async def test_a_poll_outlasts_its_loan_while_it_is_reserved():
    async with lending() as (rig, (lent,)):
        reservation = reserve(rig)
        await asyncio.sleep(2 * LOAN_SECONDS)
        deliver(reservation, "one")
        assert await name_of(lent) == "one"


@in_virtual_time
async def test_a_lent_poll_that_leaves_returns_its_task():
    async with lending() as (rig, (lent,)):
        reservation = reserve(rig)
        rig.history.started["one"] = reservation.start.request_id
        lent.cancel()
        await settle()
        deliver(reservation, "one")
        assert await rig.take(1) == rig.history.returned == ["one"]


@in_virtual_time
async def test_a_host_that_stops_sends_the_polls_back():
    async with lending() as (rig, _):
        await rig.hosts["b"].stop()
        await settle()
        assert reserve(rig, "a") is not None


@in_virtual_time
async def test_a_host_that_cannot_be_called_is_tried_once():
    async def unreachable(*_):
        tried.append(now())
        raise Unavailable("no connection")

    async with running(hosts=2) as rig:
        rig.assign(lambda _: "a")
        rig.call_host, tried = unreachable, []
        for _ in range(4):
            rig.poll()
        await settle()
        await rig.add_all(names(3), beside="b")
        for _ in range(3):
            rig.poll()
        await settle()
        assert len(tried) == 1
        assert all(reserve(rig, "a") for _ in range(4))
