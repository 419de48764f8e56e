"""Planted damage is found and named, and what can be derived is repaired."""

import asyncio
from pathlib import Path
from unittest import mock

import pytest
from temporalio.api.enums.v1 import EventType
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from tests.backends.raw import run_raw
from tests.batches.test_batches import finished as finished_batch
from tests.operations import specimen
from tests.operations.support import of_run, reports, run_of
from tests.operations.workload import QUEUE, Flow, catch, finish, flows, for_each, working
from tests.rpc.waiting import eventually
from tests.scenarios.by_hand import start_idle
from tests.scenarios.catalogue import connect
from tests.scenarios.commands import child
from tests.scenarios.server import own_server
from tests.scenarios.stage import Stage
from tests.schedules.support import until
from tt_persist import Server, snapshot
from tt_persist._api.errors import Unavailable
from tt_persist._kinds.workflow.effects import delivery
from tt_persist._roles.history.processors import TaskProcessors
from tt_persist._roles.housekeeping.checks import Problem
from tt_persist._server.operations.resharding import reshard
from tt_persist.errors import CorruptData, InvalidRequest

# Each is a workflow ID, a statement about its run, and the problems that follow.
DERIVABLE = [
    ("waiting-2", "DELETE FROM tt_current_runs WHERE", "open_run_not_current"),
    ("sleeping-0", "DELETE FROM tt_timers WHERE", "missing_timer"),
    ("retrying-1", "UPDATE tt_timers SET fire_at_ns = fire_at_ns * 2 WHERE", "missing_timer"),
    ("undispatched", "DELETE FROM tt_queue_tasks WHERE queue = 0 AND", "missing_task"),
    ("bell", "DELETE FROM tt_queue_tasks WHERE", "missing_task"),
    ("held-4", "UPDATE tt_runs SET is_open = false WHERE", "wrong_open_flag"),
    ("completed", "DELETE FROM tt_visibility WHERE", "missing_listing"),
    ("failed", "UPDATE tt_visibility SET status = 1 WHERE", "stale_listing"),
    ("parent-3", "UPDATE tt_visibility SET version = 1000000 WHERE", "stale_listing"),
    ("cancelled", "UPDATE tt_visibility SET attributes = run_id WHERE", "stale_listing"),
    ("described", "DELETE FROM tt_visibility_terms WHERE", "stale_listing"),
]
BEYOND_REPAIR = [
    ("sleeping-0", "UPDATE tt_runs SET state = run_id WHERE", "corrupt_state"),
    ("described", "UPDATE tt_entries SET data = run_id WHERE", "corrupt_state"),
    ("waiting-2", "UPDATE tt_events SET data = run_id WHERE", "broken_history"),
    ("completed", "DELETE FROM tt_events WHERE first_event_id = 3 AND", "broken_history"),
    ("held-4", "UPDATE tt_runs SET next_event_id = next_event_id + 1 WHERE", "broken_history"),
    (
        "failed",
        "DELETE FROM tt_runs WHERE",
        "pointer_to_nothing rows_without_run listing_without_run",
    ),
    (
        "cancelled",
        "UPDATE tt_runs SET kind = 99 WHERE",
        "corrupt_row pointer_to_nothing",
    ),
]


async def plant(url, damage):
    """Returns the run IDs and problems that a check should name."""
    runs = [await run_of(url, workflow_id) for workflow_id, _, _ in damage]
    planted = list(zip(runs, damage, strict=True))
    run_raw(url, ";".join(f"{sql} {of_run(url, run)}" for run, (_, sql, _) in planted))
    return sorted((run["run_id"], each) for run, row in planted for each in row[2].split())


def named(found):
    return sorted((report.damage.run_id or "", report.damage.problem) for report in found)


def problems(found):
    return sorted(report.damage.problem for report in found)


async def test_what_can_be_derived_is_found_and_repaired(specimen_url):
    assert await reports(specimen_url) == []
    expected = await plant(specimen_url, DERIVABLE)
    expected += [
        ((await run_of(specimen_url, workflow_id))["run_id"], "missing_task")
        for workflow_id in ("queued-5", "unstarted")
    ]
    run_raw(specimen_url, "DELETE FROM tt_backlog")
    damaged = await snapshot(specimen_url)
    assert named(await reports(specimen_url)) == sorted(expected)
    assert await snapshot(specimen_url) == damaged

    assert {each.outcome for each in await reports(specimen_url, repair=True)} == {"repaired"}
    assert await reports(specimen_url) == []
    async with Server(specimen_url) as server, working(server) as client:
        await for_each(finish, client, specimen.RUNNING)
        assert await client.get_workflow_handle("undispatched").result() == "done"
        for query in ("Colour = 'green'", "ExecutionStatus = 'Failed'"):
            assert (await client.count_workflows(query)).count == 1


async def test_what_is_lost_is_found_kept_and_discarded_only_by_name(specimen_url):
    sound = (await run_of(specimen_url, "queued-5"))["run_id"]
    expected = await plant(specimen_url, BEYOND_REPAIR)
    broken = {run_id for run_id, _ in expected}
    assert named(await reports(specimen_url)) == expected

    with pytest.raises(InvalidRequest, match=f"{sound} is not among those beyond repair"):
        await reports(specimen_url, repair=True, discard=[*broken, sound])
    assert named(await reports(specimen_url)) == expected

    await reports(specimen_url, repair=True)
    assert {run_id for run_id, _ in named(await reports(specimen_url))} == broken
    await reports(specimen_url, repair=True, discard=broken)
    assert await reports(specimen_url) == []


@pytest.mark.parametrize(
    ("sql", "expected", "is_repairable"),
    [
        ("UPDATE tt_shards SET range_id = 0", {Problem.BROKEN_LEASE}, True),
        ("DELETE FROM tt_shards WHERE shard_id = 2", {Problem.BROKEN_LEASE}, True),
        ("UPDATE tt_backlog SET data = x'ff'", {Problem.CORRUPT_ROW, Problem.MISSING_TASK}, True),
        (
            "UPDATE tt_queue_tasks SET data = 7 WHERE queue = 0",
            {Problem.CORRUPT_ROW, Problem.MISSING_TASK},
            True,
        ),
        ("REPLACE INTO tt_clock VALUES (0, 0, 'a month', 1)", {Problem.CORRUPT_ROW}, True),
        ("UPDATE tt_timers SET kind = 99", {Problem.CORRUPT_ROW, Problem.MISSING_TIMER}, True),
        ("UPDATE tt_namespaces SET details = x'7b'", {Problem.CORRUPT_ROW}, False),
        ("UPDATE tt_stream_records SET data = stream_uid", {Problem.BROKEN_STREAM}, False),
        ("DELETE FROM tt_stream_records WHERE from_offset = 1", {Problem.BROKEN_STREAM}, False),
        ("DELETE FROM tt_stream_records WHERE from_offset = 2", {Problem.BROKEN_STREAM}, False),
        ("UPDATE tt_events SET data = data || x'ff'", {Problem.BROKEN_HISTORY}, False),
        ("UPDATE tt_events SET first_event_id = 'one'", {Problem.CORRUPT_ROW}, False),
        ("DELETE FROM tt_namespaces", {Problem.UNKNOWN_NAMESPACE}, False),
    ],
)
async def test_damage_to_whole_tables(specimen_file_url, sql, expected, is_repairable):
    run_raw(specimen_file_url, sql)
    assert set(problems(await reports(specimen_file_url, repair=True))) == expected
    assert (await reports(specimen_file_url) == []) is is_repairable


async def test_the_records_of_a_lost_stream_can_be_discarded(specimen_url):
    shared = await run_of(specimen_url, "shared")
    stream_uid = shared["entries"]["streams"]["shared"]["info"]["stream_uid"]
    run_raw(specimen_url, f"DELETE FROM tt_runs WHERE {of_run(specimen_url, shared)}")
    assert (stream_uid, "records_without_stream") in named(await reports(specimen_url))
    await reports(specimen_url, repair=True, discard=[stream_uid])
    assert await reports(specimen_url) == []


async def test_lost_tasks_between_runs_are_restored(specimen_file_url):
    """A child's close, a schedule's start and a batch's page are dropped, and derived again."""
    url = specimen_file_url

    async def drop(self, items):
        dropped.update(item.task.key.workflow_id for item in items)

    dropped, expected = set(), {"parent-3", "due", "open"}
    with mock.patch.object(TaskProcessors, "transfer", drop):
        async with Server(url) as server:
            client = await Client.connect(server.address)
            paused = client.get_schedule_handle("paused")
            (running,) = (await paused.describe()).info.running_actions
            for workflow_id in ("parent-3", running.workflow_id):
                await client.get_workflow_handle(workflow_id).terminate()
            await eventually(lambda: dropped >= {*expected, running.workflow_id})
            await until(lambda: snapshot(url), lambda stored: not stored["queue_tasks"])
    repaired = {report.damage.key.workflow_id for report in await reports(url, repair=True)}
    assert repaired >= {*expected, "paused"}

    async with Server(url) as server:
        client = await Client.connect(server.address)
        child = client.get_workflow_handle("parent-3/waiting")
        await until(child.describe, lambda described: described.status.name == "TERMINATED")
        await until(client.get_schedule_handle("due").describe, lambda d: d.info.num_actions)
        paused = client.get_schedule_handle("paused")
        await until(paused.describe, lambda described: not described.info.running_actions)
        assert await finished_batch(client, "open") == (2, 2, 0)


async def test_a_parent_and_a_schedule_hear_that_a_discarded_run_has_ended(specimen_url):
    url = specimen_url
    (launched,) = (await run_of(url, "paused"))["state"]["launched"]
    lost = ("parent-3/waiting", launched["execution"]["workflow_id"])
    planted = await plant(url, [(each, *BEYOND_REPAIR[0][1:]) for each in lost])
    await reports(url, repair=True, discard=[run_id for run_id, _ in planted])
    assert await reports(url) == []

    async with Server(url) as server:
        client = await Client.connect(server.address)
        paused = client.get_schedule_handle("paused")
        await until(paused.describe, lambda described: not described.info.running_actions)
        terminated = EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TERMINATED
        await until(
            client.get_workflow_handle("parent-3").fetch_history,
            lambda history: any(event.event_type == terminated for event in history.events),
        )


@pytest.mark.parametrize("loss", ["deleted", "discarded"])
async def test_a_child_begins_though_its_parent_is_lost_as_it_starts_it(sqlite_url, loss):
    url, abandon = sqlite_url, {"parent_close_policy": "PARENT_CLOSE_POLICY_ABANDON"}
    try_start = delivery._try_start

    async def start_and_fail(*arguments):
        await try_start(*arguments)
        raise Unavailable("the reply was lost")

    with mock.patch.object(delivery, "_try_start", start_and_fail):
        async with own_server(url) as address, connect(address) as connection:
            parent = await start_idle(Stage("parent", connection), child("child", **abandon))
            await until(lambda: snapshot(url, workflow_id="child"), lambda found: found["runs"])
            if loss == "deleted":
                await parent.call("DeleteWorkflowExecution")
    if loss == "discarded":
        await plant(url, [("parent", *BEYOND_REPAIR[0][1:])])
        await reports(url, repair=True, discard=[parent.run_id])
    assert await reports(url) == []
    async with own_server(url) as address, connect(address) as connection, asyncio.timeout(30):
        await Stage("child", connection).run().until("TaskScheduled")


async def test_rows_in_the_wrong_shard_are_moved_home_by_a_reshard(specimen_file_url):
    url = specimen_file_url
    run, tables = of_run(url, await run_of(url, "sleeping-0")), ("runs", "events", "timers")
    run_raw(url, ";".join(f"UPDATE tt_{t} SET shard_id = 9 WHERE {run}" for t in tables))
    assert set(problems(await reports(url, repair=True))) == {"pointer_to_nothing", "wrong_shard"}
    await reshard(url, 4)
    assert await reports(url) == []


async def test_a_torn_page_is_reported_and_never_written_to(specimen_file_url):
    path = Path(specimen_file_url.removeprefix("sqlite:///"))
    whole = path.read_bytes()
    page = whole.index(b"on purpose") // 4096 * 4096
    path.write_bytes(torn := whole[:page] + bytes(4096) + whole[page + 4096 :])
    assert Problem.DAMAGED_FILE in problems(await reports(specimen_file_url))
    with pytest.raises(CorruptData, match="the file itself is damaged"):
        await reports(specimen_file_url, repair=True)
    assert path.read_bytes() == torn


async def test_a_check_beside_a_busy_server_raises_no_alarm(sql_url):
    async def live(client, workflow_id, mode):
        await catch(client, workflow_id, mode)
        await finish(client, workflow_id, mode)

    modes = {key: mode for key, mode in flows(36).items() if mode in ("waiting", "held")}
    async with Server(sql_url) as server, working(server) as client:
        work = asyncio.ensure_future(for_each(live, client, modes))
        try:
            while not work.done():
                assert await reports(sql_url) == []
                await asyncio.sleep(0.02)
        finally:
            await work


async def test_corrupt_runs_are_set_aside_and_go_on_once_mended(specimen_file_url, caplog):
    """They have a timer, a backlog task, a transfer task and children that report to them."""
    url = specimen_file_url
    await reshard(url, 1)
    corrupt = ("sleeping-0", "queued-5", "undispatched", "parent-3")
    runs = [await run_of(url, workflow_id) for workflow_id in corrupt]
    flip = (
        f"UPDATE tt_runs SET checksum = ~checksum WHERE {' OR '.join(of_run(url, r) for r in runs)}"
    )
    run_raw(url, flip)

    async with Server(url) as server, working(server) as client:
        await finish(client, "parent-3/waiting", "waiting")
        await finish(client, "parent-3/sleeping", "sleeping")
        await for_each(
            finish, client, {k: v for k, v in specimen.RUNNING.items() if k not in corrupt}
        )
        assert await client.execute_workflow(Flow.run, "done", id="new", task_queue=QUEUE) == "done"
        with pytest.raises(RPCError) as refusal:
            await client.get_workflow_handle("sleeping-0").describe()
        assert refusal.value.status == RPCStatusCode.DATA_LOSS
        await until(lambda: snapshot(url), lambda s: not s["queue_tasks"] and not s["backlog"])
    set_aside = {record.run_id for record in caplog.records if "set aside" in record.message}
    assert {runs[0]["run_id"], runs[2]["run_id"]} <= set_aside
    assert named(await reports(url)) == sorted((run["run_id"], "corrupt_state") for run in runs)

    run_raw(url, flip)
    await reports(url, repair=True)
    async with Server(url) as server, working(server) as client:
        results = [await client.get_workflow_handle(each).result() for each in corrupt]
    assert results == ["slept", "attempt 1", "done", "slept, told"]
    assert await reports(url) == []
