import asyncio
import dataclasses
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from temporalio.api.workflowservice import v1 as api
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleAlreadyRunningError,
    ScheduleBackfill,
    ScheduleIntervalSpec,
    ScheduleOverlapPolicy,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleState,
    ScheduleUpdate,
    WorkflowExecutionStatus,
)
from temporalio.common import (
    RetryPolicy,
    SearchAttributeKey,
    SearchAttributePair,
    TypedSearchAttributes,
)
from temporalio.service import RPCError, RPCStatusCode

from tests.schedules.support import QUEUE, Job, until, working
from tt_persist import Server
from tt_persist.testing import Cluster
from tt_persist.testing._environment import SkippingEnvironment

TEAM = SearchAttributeKey.for_keyword("Team")
NEW_YEAR = datetime(2020, 1, 1, tzinfo=UTC)


def schedule(order="count", *crons, policy=None, state=None, **options):
    return Schedule(
        ScheduleActionStartWorkflow(Job.run, order, **{"id": "job", "task_queue": QUEUE} | options),
        ScheduleSpec(cron_expressions=crons),
        policy or SchedulePolicy(),
        state or ScheduleState(),
    )


async def workflows(client, query=""):
    return [each async for each in client.list_workflows(query)]


async def running(handle):
    info = (await until(handle.describe, lambda d: d.info.running_actions)).info
    return info.running_actions[0]


@pytest.fixture
async def client():
    async with Server("memory://") as server, working(server.address) as client:
        yield client


@pytest.mark.parametrize("db_url", ["memory", "sqlite"], indirect=True)
async def test_a_daily_schedule_runs_for_a_month_without_waiting(db_url):
    server = Server(db_url, time_skipping=True, retention=timedelta(days=60))
    async with server, working(server.address) as client:
        daily = schedule("count", "CRON_TZ=Asia/Tokyo 30 9 * * *")
        handle = await client.create_schedule("daily", daily)
        await SkippingEnvironment(client).sleep(timedelta(days=30))
        info = (await until(handle.describe, lambda d: not d.info.running_actions)).info
        assert (info.num_actions, len(info.recent_actions)) == (30, 10)
        last = info.recent_actions[-1]
        assert f"{last.scheduled_at.astimezone(ZoneInfo('Asia/Tokyo')):%T}" == "09:30:00"
        assert last.action.workflow_id == f"job-{last.scheduled_at:%FT%TZ}"
        assert await client.get_workflow_handle(last.action.workflow_id).result() == 30
        query = "TemporalScheduledById = 'daily' ORDER BY TemporalScheduledStartTime"
        runs = await until(lambda: workflows(client, query), lambda runs: len(runs) == 30)
        times = [run.search_attributes["TemporalScheduledStartTime"][0] for run in runs]
        assert {b - a for a, b in pairwise(times)} == {timedelta(days=1)}


async def test_a_restart_loses_and_repeats_no_time(sql_url):
    every_second = dataclasses.replace(
        schedule(policy=SchedulePolicy(overlap=ScheduleOverlapPolicy.BUFFER_ALL)),
        spec=ScheduleSpec(intervals=[ScheduleIntervalSpec(timedelta(seconds=1))]),
        state=ScheduleState(limited_actions=True, remaining_actions=3),
    )
    async with Server(sql_url) as server:
        handle = await (await Client.connect(server.address)).create_schedule("s", every_second)
        await running(handle)
    await asyncio.sleep(1.1)
    async with Server(sql_url) as server, working(server.address) as client:
        describe = client.get_schedule_handle("s").describe
        recent = (await until(describe, lambda d: d.info.num_actions == 3)).info.recent_actions
        gaps = [b.scheduled_at - a.scheduled_at for a, b in pairwise(recent)]
        assert gaps == [timedelta(seconds=1)] * 2
        assert await client.get_workflow_handle(recent[-1].action.workflow_id).result() == 3


async def test_a_backfill_starts_each_time_once_while_hosts_crash():
    async with Cluster(history=2) as cluster:
        client = await Client.connect(cluster.address)
        paused = schedule("count", "@hourly", state=ScheduleState(paused=True))
        handle = await client.create_schedule("s", paused)
        end = NEW_YEAR + timedelta(hours=299)
        backfill = ScheduleBackfill(NEW_YEAR, end, ScheduleOverlapPolicy.ALLOW_ALL)
        await handle.backfill(backfill)
        for _ in range(3):
            await cluster.crash(cluster.owner("history", "s"))
            await cluster.add("history")
        info = (await until(handle.describe, lambda d: d.info.num_actions >= 300)).info
        assert (info.num_actions, info.num_actions_skipped_overlap) == (300, 0)
        runs = await until(lambda: workflows(client), lambda runs: len(runs) >= 300)
        assert len({run.id for run in runs}) == len(runs) == 300


async def test_create_list_update_and_delete(db_url):
    async with Server(db_url, search_attributes={"Team": "Keyword"}) as server:
        client = await Client.connect(server.address)

        async def listed(query=None):
            return sorted([s.id async for s in await client.list_schedules(query, page_size=2)])

        for name in "abc":
            team = TypedSearchAttributes([SearchAttributePair(TEAM, f"team {name}")])
            handle = await client.create_schedule(
                name, schedule("count", "0 0 1 1 * 2090"), memo={"n": name}, search_attributes=team
            )
        with pytest.raises(ScheduleAlreadyRunningError):
            await client.create_schedule("a", schedule())
        await until(listed, ["a", "b", "c"].__eq__)
        assert await listed("Team = 'team b' OR ScheduleId = 'a'") == ["a", "b"]
        assert await workflows(client) == []

        await handle.update(lambda _: ScheduleUpdate(schedule("count", "0 0 1 1 * 2091")))
        await handle.pause(note="later")
        await until(lambda: listed("TemporalSchedulePaused = true"), ["c"].__eq__)
        (entry,) = [s async for s in await client.list_schedules("Team = 'team c'")]
        assert (await entry.memo(), entry.schedule.state.note) == ({"n": "c"}, "later")
        assert entry.info.next_action_times == [datetime(2091, 1, 1, tzinfo=UTC)]
        counted = await client.workflow_service.count_schedules(
            api.CountSchedulesRequest(namespace="default", query="GROUP BY TemporalSchedulePaused")
        )
        assert sorted(group.count for group in counted.groups) == [1, 2]
        matching = await client.workflow_service.list_schedule_matching_times(
            api.ListScheduleMatchingTimesRequest(
                namespace="default",
                schedule_id="a",
                start_time=NEW_YEAR,
                end_time=datetime(9999, 1, 1),
            )
        )
        assert [time.ToJsonString() for time in matching.start_time] == ["2090-01-01T00:00:00Z"]

        await handle.delete()
        await until(listed, ["a", "b"].__eq__)
        with pytest.raises(RPCError) as caught:
            await handle.describe()
        assert caught.value.status == RPCStatusCode.NOT_FOUND
        await client.create_schedule("c", schedule())


async def test_a_repeated_create_triggers_once(client):
    request = api.CreateScheduleRequest(
        namespace="default",
        schedule_id="s",
        request_id="once",
        schedule=await schedule("wait")._to_proto(client),
        initial_patch={"trigger_immediately": {}},
    )
    create = client.workflow_service.create_schedule
    assert await create(request) == await create(request)
    handle = client.get_schedule_handle("s")
    await running(handle)
    assert (await handle.describe()).info.num_actions_skipped_overlap == 0


async def test_a_workflow_overlaps_until_its_chain_ends(client):
    handle = await client.create_schedule("s", schedule("wait"), trigger_immediately=True)
    job = client.get_workflow_handle((await running(handle)).workflow_id)
    first = (await job.describe()).run_id
    await job.signal(Job.tell, "continue")
    second = await until(job.describe, lambda d: d.run_id != first and d.history_length >= 4)
    await client.workflow_service.reset_workflow_execution(
        api.ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution={"workflow_id": job.id, "run_id": second.run_id},
            workflow_task_finish_event_id=4,
            request_id="reset",
        )
    )
    await handle.trigger()
    assert (await handle.describe()).info.num_actions_skipped_overlap == 1
    await job.signal(Job.tell, "count")
    ended = await until(handle.describe, lambda d: not d.info.running_actions)
    status = ended.raw_description.info.recent_actions[0].start_workflow_status
    assert status == WorkflowExecutionStatus.COMPLETED


async def test_a_reset_to_an_earlier_chain_frees_the_schedule(client):
    handle = await client.create_schedule("s", schedule("wait"))
    trigger = api.PatchScheduleRequest(
        namespace="default",
        schedule_id="s",
        patch={"trigger_immediately": {"scheduled_time": NEW_YEAR}},
    )
    await client.workflow_service.patch_schedule(trigger)
    first = await running(handle)
    await client.get_workflow_handle(first.workflow_id).signal(Job.tell, "count")
    await until(handle.describe, lambda d: not d.info.running_actions)
    await client.workflow_service.patch_schedule(trigger)
    assert (await running(handle)).workflow_id == first.workflow_id
    base = {"workflow_id": first.workflow_id, "run_id": first.first_execution_run_id}
    await client.workflow_service.reset_workflow_execution(
        api.ResetWorkflowExecutionRequest(
            namespace="default",
            workflow_execution=base,
            workflow_task_finish_event_id=4,
            request_id="reset",
        )
    )
    await until(handle.describe, lambda d: not d.info.running_actions)


async def test_deleting_the_workflow_frees_the_schedule(client):
    handle = await client.create_schedule("s", schedule("wait"), trigger_immediately=True)
    execution = {"workflow_id": (await running(handle)).workflow_id}
    await client.workflow_service.delete_workflow_execution(
        api.DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
    )
    await until(handle.describe, lambda d: not d.info.running_actions)


@pytest.mark.parametrize(
    ("overlap", "status"),
    [
        (ScheduleOverlapPolicy.CANCEL_OTHER, WorkflowExecutionStatus.CANCELED),
        (ScheduleOverlapPolicy.TERMINATE_OTHER, WorkflowExecutionStatus.TERMINATED),
    ],
)
async def test_a_new_action_displaces_the_running_one(client, overlap, status):
    handle = await client.create_schedule("s", schedule("wait"), trigger_immediately=True)
    first = await running(handle)
    await handle.trigger(overlap=overlap)
    await until(handle.describe, lambda d: d.info.num_actions == 2)
    job = client.get_workflow_handle(first.workflow_id, run_id=first.first_execution_run_id)
    assert (await job.describe()).status == status


async def test_a_failure_pauses_after_its_retries_and_the_next_run_sees_it(client):
    retries = RetryPolicy(initial_interval=timedelta(milliseconds=1), maximum_attempts=2)
    failing = schedule("fail", policy=SchedulePolicy(pause_on_failure=True), retry_policy=retries)
    handle = await client.create_schedule("s", failing, trigger_immediately=True)
    state = (await until(handle.describe, lambda d: d.schedule.state.paused)).schedule.state
    assert state.note.endswith("out of dough")
    await until(lambda: workflows(client, "ExecutionStatus = 'Failed'"), lambda r: len(r) == 2)
    await handle.update(lambda _: ScheduleUpdate(schedule("count failure")))
    await handle.trigger()
    last = (await until(handle.describe, lambda d: d.info.num_actions == 2)).info.recent_actions[1]
    assert await client.get_workflow_handle(last.action.workflow_id).result() == -1


async def test_bad_schedules_are_refused(client):
    unknown = TypedSearchAttributes([SearchAttributePair(TEAM, "x")])
    for bad, cause in [
        (schedule("count", "61 * * * *"), "Minute is not in range"),
        (schedule(id="w" * 990), "WorkflowId length"),
        (schedule(typed_search_attributes=unknown), "no mapping defined"),
        (schedule(state=ScheduleState(note="n" * 1001)), "notes"),
    ]:
        with pytest.raises(RPCError, match=cause) as caught:
            await client.create_schedule("s", bad)
        assert caught.value.status == RPCStatusCode.INVALID_ARGUMENT
