"""Databases that earlier code wrote still open, and their work still finishes."""

import pytest
from temporalio.client import WorkflowExecutionStatus

from tests.batches.test_batches import finished as finished_batch
from tests.operations import specimen
from tests.operations.support import KEPT_FILES, open_kept, reports, rows_by_table
from tests.operations.workload import Flow, finish, for_each, working
from tests.schedules.support import until
from tt_persist import Server, snapshot
from tt_persist._server.authorship import noun_of
from tt_persist._server.operations.resharding import reshard
from tt_persist.backends.maintenance.copying import copy
from tt_persist.execution import Kind
from tt_persist.streams import StreamClient


@pytest.mark.parametrize("shard_count", [None, 3])
@pytest.mark.parametrize("file", KEPT_FILES, ids=lambda file: file.name)
async def test_a_kept_file_opens_and_its_work_finishes(file, shard_count, tmp_path):
    url = await open_kept(file, tmp_path)
    if shard_count:
        await reshard(url, shard_count)
    await _finish_all(url)


@pytest.mark.parametrize("file", KEPT_FILES, ids=lambda file: file.name)
async def test_a_kept_files_work_finishes_on_postgres(file, tmp_path, postgres_url):
    await copy(await open_kept(file, tmp_path), postgres_url)
    await _finish_all(postgres_url)


async def _finish_all(url):
    assert await reports(url) == []

    async with Server(url) as server, working(server) as client:
        handle = client.get_workflow_handle
        for workflow_id, status in specimen.CLOSED.items():
            assert (await handle(workflow_id).describe()).status.name == status
        (described,) = [each async for each in client.list_workflows("Colour = 'green'")]
        assert await described.memo() == {"note": specimen.LARGE_MEMO}
        assert await handle("described").get_update_handle("first").result() == "kept"

        await for_each(finish, client, {**specimen.RUNNING, "described": "waiting"})
        for workflow_id in ("unstarted", "undispatched"):
            assert await handle(workflow_id).result() == "done"
        assert (await handle("described").describe()).raw_info.auto_reset_points.points
        built = "WorkflowId = 'described' AND BuildIds = 'unversioned'"
        await until(lambda: client.count_workflows(built), lambda found: found.count == 1)
        requested = "WorkflowId = 'requested' AND ExecutionStatus = 'Completed'"
        await until(lambda: client.count_workflows(requested), lambda found: found.count == 1)
        assert await finished_batch(client, "open") == (2, 2, 0)
        if (await client.count_activities("")).count:  # Release 0.1.0 had none.
            assert await client.get_activity_handle("waiting-job").result() == "attempt 1"
        await _finish_schedules(client)
        await _finish_feeds(client)
    assert await reports(url) == []


async def _finish_schedules(client):
    await until(client.get_schedule_handle("due").describe, lambda d: d.info.num_actions == 1)
    paused = client.get_schedule_handle("paused")
    (running,) = (await paused.describe()).info.running_actions
    await client.get_workflow_handle(running.workflow_id).signal(Flow.tell, "told")
    await until(paused.describe, lambda described: not described.info.running_actions)


async def _finish_feeds(client):
    async with StreamClient(client) as feeds:
        own = feeds.stream("own", str, workflow_id="subscribed")
        assert [record.value async for record in own.read()] == ["from the workflow"]
        producer = await feeds.stream("shared", str).producer("test")
        await producer.append("three")
        await producer.finish()
    assert await client.get_workflow_handle("subscribed").result() == "one two three 7"


async def test_the_newest_file_holds_every_kind_and_fills_every_table(specimen_file_url):
    """If this fails, extend `specimen.py`, run `make fixture-db` and keep the file."""
    runs = (await snapshot(specimen_file_url))["runs"]
    # The newest file was written before there were these three.
    later_kinds = {Kind.NEXUS_REGISTRY, Kind.ACTIVITY, Kind.DEPLOYMENT}
    kinds = {noun_of(kind).upper() for kind in {*Kind} - later_kinds}
    assert {run["kind"] for run in runs} == kinds
    statuses = {run["listing"]["status"] for run in runs if run["listing"]}
    assert statuses >= set(range(1, WorkflowExecutionStatus.TIMED_OUT + 1))
    empty = [name for name, rows in rows_by_table(specimen_file_url).items() if not rows]
    # The newest file was written before there was a `tt_clock`.
    assert sorted(empty) == ["tt_clock", "tt_hosts"]
