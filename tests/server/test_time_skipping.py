import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import TimeoutError as WorkflowTimeout
from temporalio.exceptions import TimeoutType
from temporalio.service import RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.server.workflows import QUEUE, Persistent, Sleeper, check_quadruples, worker
from tt_persist import Server
from tt_persist.testing._environment import SkippingEnvironment
from tt_persist.testing.fixtures import (  # noqa: F401
    tt_client,
    tt_server,
    tt_server_options,
    tt_time_skipping,
)


@pytest.fixture
async def environment(tt_time_skipping):  # noqa: F811
    async with worker(tt_time_skipping.client):
        yield tt_time_skipping


async def sleeper(environment, days, **options):
    return await environment.client.start_workflow(
        Sleeper.run, days, id=f"sleeper-{days}", task_queue=QUEUE, **options
    )


async def test_the_plain_fixtures_serve_a_workflow(tt_client):  # noqa: F811
    async with worker(tt_client):
        await check_quadruples(tt_client, [1])


async def test_a_sleep_of_30_days_ends_and_time_stops_there(environment):
    began = await environment.get_current_time()
    year = await sleeper(environment, 365)
    month = await sleeper(environment, 30, execution_timeout=timedelta(days=3000))
    assert await month.result() == 30
    assert (await environment.get_current_time() - began).days == 30
    assert (await year.describe()).status == WorkflowExecutionStatus.RUNNING


async def test_results_can_be_awaited_together(environment):
    handles = [await sleeper(environment, days) for days in (3, 10, 20)]
    assert await asyncio.gather(*(handle.result() for handle in handles)) == [3, 10, 20]


async def test_finished_results_can_be_awaited_together(environment):
    handles = [await sleeper(environment, days) for days in (1, 2, 3)]
    await environment.sleep(timedelta(days=4))
    assert await asyncio.gather(*(handle.result() for handle in handles)) == [1, 2, 3]


async def test_time_can_be_moved_by_hand_and_closed_workflows_stay(environment):
    handle = await sleeper(environment, 7)
    await environment.sleep(timedelta(days=6))
    assert (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
    await environment.sleep(timedelta(days=400))
    with environment.auto_time_skipping_disabled():
        assert await handle.result() == 7


async def test_a_failed_assertion_fails_the_workflow_as_in_the_sdks_environment(environment):
    with pytest.raises(WorkflowFailureError) as caught:
        await (await sleeper(environment, -1)).result()
    assert caught.value.cause.type == "AssertionError"


async def test_retry_backoff_is_skipped(environment):
    client = environment.client
    assert await client.execute_workflow(Persistent.run, id="again", task_queue=QUEUE) == 5


async def test_a_run_times_out_in_skipped_time(environment):
    handle = await sleeper(environment, 30, run_timeout=timedelta(days=2))
    with pytest.raises(WorkflowFailureError) as caught:
        await handle.result()
    assert isinstance(caught.value.cause, WorkflowTimeout)


async def test_cron_runs_once_for_each_skipped_day_and_no_more(environment):
    await sleeper(environment, 0, cron_schedule="@daily")
    await environment.sleep(timedelta(days=10))
    completed = await environment.client.count_workflows("ExecutionStatus = 'Completed'")
    assert completed.count == 10


@workflow.defn
class Errands:
    """Runs activities side by side. Returns the day on which each ended."""

    @workflow.run
    async def run(self, names: list[str], heartbeat_hours: int | None) -> list[int]:
        began = workflow.now()

        async def errand(name):
            await workflow.execute_activity(
                name,
                start_to_close_timeout=timedelta(days=10),
                heartbeat_timeout=heartbeat_hours and timedelta(hours=heartbeat_hours),
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
            return (workflow.now() - began).days

        return list(await asyncio.gather(*map(errand, names)))


async def run_errands(environment, *names, heartbeat_hours=None):
    @activity.defn
    async def sleep():
        await environment.sleep(timedelta(days=2))

    @activity.defn
    async def work():
        await asyncio.sleep(0.3)

    client, runner = environment.client, UnsandboxedWorkflowRunner()
    async with Worker(
        client,
        task_queue="e",
        workflows=[Errands],
        activities=[sleep, work],
        workflow_runner=runner,
    ):
        arguments = [names, heartbeat_hours]
        result = client.execute_workflow(Errands.run, args=arguments, id="e", task_queue="e")
        return await asyncio.wait_for(result, 20)


async def test_an_activity_can_sleep_in_skipped_time(environment):
    assert await run_errands(environment, "sleep", "sleep") == [2, 2]


async def test_a_sleeping_activity_skips_nothing_while_another_works(environment):
    assert await run_errands(environment, "sleep", "work") == [2, 0]


async def test_a_sleeping_activity_misses_its_heartbeat(environment):
    with pytest.raises(WorkflowFailureError) as caught:
        await run_errands(environment, "sleep", heartbeat_hours=1)
    assert caught.value.cause.cause.type == TimeoutType.HEARTBEAT


async def test_a_task_from_before_a_restart_holds_the_clock(sqlite_url):
    async with Server(sqlite_url, time_skipping=True) as server:
        environment = SkippingEnvironment(await Client.connect(server.address))
        await sleeper(environment, 1, run_timeout=timedelta(days=2))
    async with Server(sqlite_url, time_skipping=True) as server:
        environment = SkippingEnvironment(await Client.connect(server.address))
        skipping = asyncio.create_task(environment.sleep(timedelta(days=3)))
        await asyncio.wait([skipping], timeout=0.5)
        async with worker(environment.client):
            await skipping
            assert await environment.client.get_workflow_handle("sleeper-1").result() == 1


class TestWithShortRetention:
    @pytest.fixture
    def tt_server_options(self):
        return {"retention": timedelta(days=1)}

    async def test_retention_is_reached_only_when_time_is_moved_past_it(self, environment):
        handle = await sleeper(environment, 30)
        assert await handle.result() == 30
        assert (await handle.describe()).status == WorkflowExecutionStatus.COMPLETED
        await environment.sleep(timedelta(days=2))
        with pytest.raises(RPCError, match="not found"):
            await handle.describe()
