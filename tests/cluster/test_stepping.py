"""`Cluster(background=False)` holds the real processors back until `step`."""

import asyncio
import dataclasses
import time

import pytest
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleSpec

from tests.history.rig import AlarmClock
from tests.history.stage import activities, staged
from tests.matching.rig import WatchedStore
from tests.matching.virtual_time import in_virtual_time
from tests.scenarios import commands
from tests.scenarios.receiver import LOOPBACK, receiving
from tests.server.workflows import start_quadruple, worker
from tt_persist._kinds.schedule import effects as schedule_effects
from tt_persist.errors import StoreUnavailable
from tt_persist.execution import Queue
from tt_persist.testing import Cluster


async def event_count(stage, name):
    return len((await stage.read(name)).history.events)


async def queued(stage):
    return [
        task
        for queue in Queue
        for task in await stage.cluster.stores.executions.read_tasks(1, queue, 0, 999)
    ]


@in_virtual_time
async def test_one_step_tries_all_that_is_due_and_settling_acknowledges_it():
    async with staged(background=False, clock=AlarmClock()) as stage:
        await stage.answer(await stage.begin("a"), *activities(600))
        await asyncio.sleep(60)
        stored = await queued(stage)
        assert len(stored) > 600
        assert await stage.cluster.step() == len(stored)
        assert await stage.cluster.step() == 0
        assert await queued(stage) == []


@in_virtual_time
async def test_due_timers_wait_for_a_step_however_many_they_are():
    names = [str(number) for number in range(100)]
    async with staged(background=False, clock=AlarmClock()) as stage:
        for name in names:
            await stage.answer(await stage.begin(name), commands.timer(after=commands.SECOND))
        await stage.cluster.settle()
        await asyncio.sleep(2)
        assert {await event_count(stage, name) for name in names} == {5}
        assert await stage.cluster.step() == len(names)
        assert {await event_count(stage, name) for name in names} == {7}


@in_virtual_time
async def test_the_work_that_a_step_causes_waits_for_the_next():
    async def task_queue_count():
        store = stage.cluster.stores.tasks
        return len(await store.list_queues(None, 9))

    async with staged(background=False, clock=AlarmClock()) as stage:
        await stage.answer(await stage.begin("a"), commands.child("child"))
        await stage.cluster.step()
        await asyncio.sleep(60)
        assert await event_count(stage, "child") > 0
        assert await task_queue_count() == 0
        await stage.cluster.settle()
        assert await task_queue_count() > 0


@in_virtual_time
async def test_a_task_that_fails_is_tried_once_in_each_step():
    async def refuse(commit):
        raise StoreUnavailable("away")

    async with staged(background=False, clock=AlarmClock()) as stage:
        await stage.answer(await stage.begin("a"), commands.timer(after=commands.SECOND))
        await stage.cluster.settle()
        faults = stage.store.faults["commit"] = [refuse] * 2
        for faults_left, events in ((1, 5), (0, 5), (0, 7)):
            await asyncio.sleep(60)
            assert await stage.cluster.step() == 1
            assert (len(faults), await event_count(stage, "a")) == (faults_left, events)


async def test_a_step_fires_a_timer_that_fell_due_while_the_test_blocked_the_event_loop():
    async with staged(background=False) as stage:
        await stage.answer(await stage.begin("a"), commands.timer(after=commands.SECOND))
        await stage.cluster.settle()
        time.sleep(1.05)
        await stage.cluster.settle()
        assert await event_count(stage, "a") == 7


@pytest.mark.parametrize("read", ["read_tasks", "read_timers"])
@in_virtual_time
async def test_settling_outlasts_a_new_owner_whose_first_reads_fail(read):
    async def refuse(call):
        raise StoreUnavailable("away")

    def wrap_stores(role, stores):
        watched = WatchedStore(stores.executions)
        watched.shard_count, watched.faults[read] = 1, faults
        return dataclasses.replace(stores, executions=watched)

    faults = [refuse] * 6
    options = {"frontend": 0, "history": 0, "shards": 1, "background": False}
    async with Cluster(**options, wrap_stores=wrap_stores) as cluster:
        await cluster.stores.executions.take_shard(1, "an earlier owner")
        await cluster.add("history")
        await cluster.settle()
        assert faults == []


async def test_a_stock_sdk_runs_a_workflow_between_steps():
    async with Cluster(worker=1, background=False) as cluster:
        client = await Client.connect(cluster.address)
        async with worker(client), asyncio.timeout(30):
            result = asyncio.create_task((await start_quadruple(client, 3)).result())
            while not result.done():
                await cluster.settle()
                await asyncio.sleep(0.01)
        assert await result == 12


async def test_a_triggered_schedule_starts_its_workflow_at_a_step(monkeypatch):
    monkeypatch.setattr(schedule_effects, "_WAIT_FOR_STARTS_SECONDS", 0.05)
    async with Cluster(background=False) as cluster:
        client = await Client.connect(cluster.address)
        action = ScheduleActionStartWorkflow("Any", id="any", task_queue="any")
        await client.create_schedule(
            "nightly", Schedule(action, ScheduleSpec()), trigger_immediately=True
        )
        assert (await client.count_workflows()).count == 0
        await cluster.settle()
        assert (await client.count_workflows()).count == 1


async def test_a_callback_is_made_at_a_step_by_the_host_that_takes_over():
    cluster = Cluster(history=2, background=False, allow_outbound=[LOOPBACK])
    async with cluster, receiving() as receiver:
        client = await Client.connect(cluster.address)
        await client.workflow_service.start_workflow_execution(
            api.StartWorkflowExecutionRequest(
                namespace="default",
                workflow_id="w",
                workflow_type={"name": "Any"},
                task_queue={"name": "any"},
                completion_callbacks=[receiver.callback()],
            )
        )
        await client.get_workflow_handle("w").terminate()
        await cluster.crash(cluster.owner("history", "w"))
        assert receiver.is_idle()
        await cluster.settle()
        assert receiver.requests["a"].qsize() == 1


async def test_a_cluster_that_works_in_the_background_refuses_to_be_stepped():
    async with Cluster() as cluster:
        with pytest.raises(RuntimeError, match="background=False"):
            await cluster.settle()
