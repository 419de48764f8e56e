"""Task queues as the stock SDK sees them, through a whole server."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.common import Priority
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import tt_persist
from tests.rpc.waiting import eventually


@activity.defn
async def echo(key: int) -> int:
    return key


@workflow.defn
class FanOut:
    def __init__(self):
        self.finished = []

    @workflow.run
    async def run(self, keys: list[int]) -> list[int]:
        await asyncio.gather(*map(self.run_one, keys))
        return self.finished

    async def run_one(self, key):
        options = {"task_queue": "activities", "priority": Priority(priority_key=key)}
        timeout = timedelta(minutes=5)
        self.finished.append(
            await workflow.execute_activity(echo, key, start_to_close_timeout=timeout, **options)
        )

    @workflow.query
    def progress(self) -> int:
        return len(self.finished)


async def describe(client):
    return await client.workflow_service.describe_task_queue(
        api.DescribeTaskQueueRequest(
            namespace="default",
            task_queue={"name": "activities"},
            task_queue_type="TASK_QUEUE_TYPE_ACTIVITY",
            report_stats=True,
        )
    )


@pytest.mark.parametrize("partitions", [1, 3])
async def test_a_backlog_is_described_and_then_drained(partitions):
    keys = [5, 1, 3, 2, 4] * 3

    async def all_are_waiting():
        return (await describe(client)).stats.approximate_backlog_count == len(keys)

    async with tt_persist.Server("memory://", partitions=partitions) as server:
        client = await Client.connect(server.address)
        runner = UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue="flows", workflows=[FanOut], workflow_runner=runner):
            handle = await client.start_workflow(FanOut.run, keys, id="fan", task_queue="flows")
            await eventually(all_are_waiting)
            assert await handle.query(FanOut.progress) == 0
            async with Worker(
                client,
                task_queue="activities",
                activities=[echo],
                max_concurrent_activities=1,
                max_task_queue_activities_per_second=500,
                identity="ann",
            ):
                finished = await handle.result()
                described = await describe(client)
        assert (finished if partitions == 1 else sorted(finished)) == sorted(keys)
        assert [(p.identity, p.rate_per_second) for p in described.pollers] == [("ann", 500)]
        assert described.stats.approximate_backlog_count == 0
        assert not (await describe(client)).pollers


@workflow.defn
class OnOwnQueue:
    @workflow.run
    async def run(self) -> int:
        return await workflow.execute_activity(echo, 7, start_to_close_timeout=timedelta(minutes=5))


async def test_a_paused_queue_holds_an_activity_that_its_worker_would_start_eagerly():
    async def set_limit(**update):
        await client.workflow_service.update_task_queue_config(
            api.UpdateTaskQueueConfigRequest(
                namespace="default",
                task_queue="activities",
                task_queue_type="TASK_QUEUE_TYPE_ACTIVITY",
                update_queue_rate_limit=update,
            )
        )

    async def has_waited_or_run():
        waiting = (await describe(client)).stats.approximate_backlog_count
        return waiting or (await handle.describe()).close_time

    async with tt_persist.Server("memory://") as server:
        client = await Client.connect(server.address)
        await set_limit(rate_limit={"requests_per_second": 0})
        parts = {"workflows": [OnOwnQueue], "activities": [echo]}
        runner = UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue="activities", workflow_runner=runner, **parts):
            handle = await client.start_workflow(OnOwnQueue.run, id="w", task_queue="activities")
            assert await eventually(has_waited_or_run) == 1
            await set_limit()
            assert await handle.result() == 7


async def test_a_worker_that_is_not_eager_gets_a_workflow_in_four_commits(db_url, monkeypatch):
    async with (
        tt_persist.open_stores(db_url, serving=True) as stores,
        tt_persist.Server(stores) as server,
    ):
        commit, commits = stores.executions.commit, Counter()

        async def counted(change):
            commits[change.key.workflow_id] += 1
            await commit(change)

        monkeypatch.setattr(stores.executions, "commit", counted)
        client = await Client.connect(server.address)
        async with Worker(
            client,
            task_queue="activities",
            workflows=[FanOut],
            activities=[echo],
            workflow_runner=UnsandboxedWorkflowRunner(),
            disable_eager_activity_execution=True,
        ):
            # A workflow takes more if it comes before the worker's polls do.
            for name in map(str, range(20)):
                await client.execute_workflow(FanOut.run, [1], id=name, task_queue="activities")
                if commits[name] <= 4:
                    break
        assert min(commits.values()) == 4
