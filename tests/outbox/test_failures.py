"""Requests that cannot be applied."""

import asyncio
import json
from datetime import timedelta

import pytest
from click.testing import CliRunner
from temporalio.common import PinnedVersioningOverride, RetryPolicy, WorkerDeploymentVersion
from temporalio.service import RPCError

from tests.backends.raw import run_raw
from tests.outbox.support import QUEUE, Application, View
from tests.rpc.waiting import eventually
from tt_persist import AsyncOutbox, Limits, open_stores
from tt_persist._roles.housekeeping import service
from tt_persist._server.cli import main
from tt_persist.backends.opening import upgrade
from tt_persist.metrics import REGISTRY
from tt_persist.testing import Cluster
from tt_persist.testing.contract.base import refuses_wrong_types

on_sqlite = pytest.mark.parametrize("sql_url", ["sqlite"], indirect=True)


def failed_so_far():
    return REGISTRY.get_sample_value("tt_persist_outbox_requests_total", {"outcome": "failed"}) or 0


async def test_they_are_kept_and_reported_and_block_nothing(app, view, sql_url, caplog):
    before = failed_so_far()
    await app.signal("a", "too early")
    await app.start("a")
    await app.start("a")
    async with app.engine.begin() as connection:
        elsewhere = AsyncOutbox(schema=app.schema, namespace="nowhere")
        await elsewhere.signal_workflow(connection, "note", id="a")
    run_raw(
        sql_url, "INSERT INTO tt_outbox (target, request) SELECT cluster_id, 'g' FROM tt_cluster"
    )
    await app.signal("a", "in time")
    await view.drained()

    assert await view.signals("a") == ["in time"]
    causes = ["not found for ID: a", "already running", "nowhere is not found", "garbled"]
    for cause, failure in zip(causes, await view.failures(), strict=True):
        assert cause in failure
    await eventually(lambda: failed_so_far() == before + 4)
    reports = [record for record in caplog.records if "cannot be applied" in record.message]
    assert sorted(record.cause for record in reports) == sorted(await view.failures())


@on_sqlite
async def test_they_are_checked_as_a_clients_are(app, view):
    mistakes = [
        {"id": "x" * 1001},
        {"task_queue": ""},
        {"cron_schedule": "every day"},
        {"run_timeout": timedelta(seconds=-1)},
        {"retry_policy": RetryPolicy(non_retryable_error_types=["TemporalTimeout:Never"])},
        {"start_signal": "note", "start_signal_args": ["x" * (3 << 20)]},
    ]
    expected = []
    for mistake in mistakes:
        with pytest.raises(RPCError) as refused:
            await view.client.start_workflow("Any", **{"id": "a", "task_queue": QUEUE, **mistake})
        expected.append(refused.value.message)
        await app.start("a", **mistake)
    await view.drained()
    assert await view.failures() == expected and not await view.runs()


async def test_a_signal_that_ends_its_workflow_by_a_limit_is_kept(sqlite_url):
    app = Application(sqlite_url)
    async with Cluster(sqlite_url, worker=1, limits=Limits(history_events=4)) as cluster:
        view = await View.of(cluster)
        await app.start("a")
        await app.signal("a", *range(5))
        await view.drained()
        failures = await view.failures()
        assert "exceeds limit" in failures[0]
        assert len(failures) + len(await view.signals("a")) == 5


async def test_what_is_kept_is_counted_for_a_metric(sqlite_url, monkeypatch):
    monkeypatch.setattr(service, "BETWEEN_OUTBOX_COUNTS_SECONDS", 0.01)
    await Application(sqlite_url).signal("missing", *range(7))
    async with Cluster(sqlite_url, worker=1):
        await eventually(
            lambda: REGISTRY.get_sample_value("tt_persist_outbox_rows", {"state": "failed"}) == 7
        )


@on_sqlite
async def test_a_start_that_is_pinned_to_an_absent_version_is_kept(app, view):
    absent = PinnedVersioningOverride(WorkerDeploymentVersion("shop", "1"))
    await app.start("a", versioning_override=absent)
    await view.drained()
    [failure] = await view.failures()
    assert "'shop:1' is not present in task queue" in failure
    assert await view.runs() == []


async def test_the_outbox_store_refuses_values_of_the_wrong_type(sql_url):
    async with open_stores(sql_url) as stores:
        store = stores.outbox
        await refuses_wrong_types(store.list_targets, b"", 9)
        await refuses_wrong_types(store.read_waiting, b"target")
        await refuses_wrong_types(store.fail, 1, "why")
        await refuses_wrong_types(store.list_after, 0, 9, failed=True)
        for method in (store.finish, store.retry, store.discard):
            await refuses_wrong_types(method, 1)


async def test_the_command_sees_a_request_before_any_server_has_run(app, sql_url):
    async def outbox(*arguments):
        command = ["outbox", *arguments, "--db", sql_url]
        result = await asyncio.to_thread(CliRunner().invoke, main, command)
        assert result.exit_code == 0, result.output
        return result

    await upgrade(sql_url)
    await app.start("early")
    assert json.loads((await outbox("list", "--waiting")).stdout)["workflow_id"] == "early"
    failed = await outbox("list")
    assert not failed.stdout and "waiting to be applied: 1" in failed.stderr
    assert (await outbox("retry", "--all")).stdout == "Requests waiting again: 0\n"
    checked = await asyncio.to_thread(CliRunner().invoke, main, ["db", "check", "--db", sql_url])
    assert "requests that wait in its outbox: 1" in checked.stderr
    async with open_stores(sql_url, shard_count=7) as stores:
        assert await stores.outbox.count() == (1, 0)


async def test_the_command_lists_retries_and_discards(app, view, sql_url):
    async def outbox(*arguments, status=0):
        command = ["outbox", *map(str, arguments), "--db", sql_url]
        result = await asyncio.to_thread(CliRunner().invoke, main, command)
        assert result.exit_code == status, result.output
        return result.output

    name = "a\x1b[2J"
    await app.signal(name, 1, 2, 3)
    await view.drained()
    listed = await outbox("list", "--full")
    first, second, _ = map(json.loads, listed.splitlines())
    assert "\x1b" not in listed and (first["operation"], first["workflow_id"]) == ("signal", name)
    assert first["request"]["signal"]["signalName"] == "note" and "not found" in first["failure"]
    assert await outbox("list", "--waiting") == ""

    assert "either IDs or --all" in await outbox("discard", status=2)
    assert f"has the ID {10**30}" in await outbox("retry", 10**30, status=1)
    assert await outbox("discard", second["id"]) == "Requests discarded: 1\n"
    await app.start(name)
    await view.drained()
    assert await outbox("retry", "--all") == "Requests waiting again: 2\n"
    await view.drained()
    assert await view.signals(name) == [1, 3] and await view.store.count() == (0, 0)
