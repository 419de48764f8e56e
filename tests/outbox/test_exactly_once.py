"""Repeats, crashes and order."""

import asyncio
import dataclasses

import pytest
from temporalio.api.workflowservice import v1 as api
from temporalio.common import WorkflowIDConflictPolicy

from tests.outbox.support import QUEUE, View
from tests.rpc.waiting import eventually
from tt_persist import open_stores
from tt_persist._api.errors import Unavailable
from tt_persist.errors import OutcomeUnknown, VersionConflict
from tt_persist.outbox import target_of
from tt_persist.testing import Cluster
from tt_persist.testing.contract.samples import KEY, RUN_A, outcome_of, start, step

on_postgres = pytest.mark.parametrize("sql_url", ["postgres"], indirect=True)


class Overriding:
    """A store with some of its methods replaced."""

    def __init__(self, store, **methods):
        self._store = store
        vars(self).update(methods)

    def __getattr__(self, name):
        return getattr(self._store, name)


def wrapping(role, store_name, **makers):
    """For `wrap_stores`. Each maker is given the real method, and returns its replacement."""

    def wrap(own_role, stores):
        if own_role != role:
            return stores
        store = getattr(stores, store_name)
        methods = {name: make(getattr(store, name)) for name, make in makers.items()}
        return dataclasses.replace(stores, **{store_name: Overriding(store, **methods)})

    return wrap


async def test_a_commit_consumes_a_waiting_request_or_is_refused(app, sql_url):
    async with open_stores(sql_url) as stores:
        await app.signal("a", 1, 2, 3)
        outbox, executions = stores.outbox, stores.executions
        first, failed, third = (
            row.id for row in await outbox.read_waiting(target_of("default", "a"))
        )
        await outbox.fail(failed, "set aside")
        lease = await executions.take_shard(1, "a")
        await executions.commit(start(lease)._replace(consumes=first))
        for gone in (first, failed):
            with pytest.raises(VersionConflict, match="does not wait"):
                await executions.commit(step(lease, 2)._replace(consumes=gone))
        with pytest.raises(VersionConflict, match="not at the version"):
            await executions.commit(step(lease, 9)._replace(consumes=third))
        assert (await executions.load_run(1, KEY, RUN_A)).version == 1
        assert await outbox.count() == (1, 1)


@on_postgres
async def test_a_request_that_fails_during_its_commit_is_not_also_applied(app, sql_url):
    async with open_stores(sql_url) as stores, app.asyncpg() as other, app.asyncpg() as watcher:
        await app.signal("a", 1)
        lease = await stores.executions.take_shard(1, "a")
        async with other.transaction():
            id = await other.fetchval(
                f"UPDATE {app.schema}.tt_outbox SET failure = '' RETURNING id"
            )
            commit = stores.executions.commit(start(lease)._replace(consumes=id))
            outcome = asyncio.ensure_future(outcome_of(commit))
            blocked = "SELECT count(*) FROM pg_stat_activity WHERE $1 = ANY(pg_blocking_pids(pid))"
            await eventually(lambda: watcher.fetchval(blocked, other.get_server_pid()))
        assert isinstance(await outcome, VersionConflict)
        assert await stores.outbox.count() == (0, 1)


async def test_an_id_is_never_used_twice(app, sql_url):
    async with open_stores(sql_url) as stores:
        ids = []
        for _ in range(2):
            await app.signal("a", 1)
            ids += [row.id for row in await stores.outbox.list_after(0, 9, failed=False)]
            assert await stores.outbox.finish(ids[-1])
    assert ids[0] < ids[1]


@pytest.mark.parametrize("meanwhile", ["closed", "succeeded", "deleted"])
async def test_a_late_relay_repeats_nothing(app, sql_url, meanwhile):
    """It read the rows, and stalled while they were applied and the workflow moved on."""
    stale = []

    def remembering(read):
        async def read_waiting(target):
            stale.extend(rows := await read(target))
            return rows or [stale.pop(0)]

        return read_waiting

    async def list_targets(*_):
        return [target_of("default", "a")]

    wrap = wrapping(
        "worker", "outbox", read_waiting=remembering, list_targets=lambda _: list_targets
    )
    async with Cluster(sql_url, worker=1, shards=1, background=False, wrap_stores=wrap) as cluster:
        view = await View.of(cluster)
        await app.start("a")
        await app.signal("a", "once")
        await app.start("a", start_signal="note", start_signal_args=["with start"])
        await cluster.step()
        assert await view.signals("a") == ["once", "with start"] and len(stale) == 3

        handle = view.client.get_workflow_handle("a")
        await handle.terminate()
        if meanwhile == "succeeded":
            await view.client.start_workflow("Any", id="a", task_queue=QUEUE)
        if meanwhile == "deleted":
            await view.client.workflow_service.delete_workflow_execution(
                api.DeleteWorkflowExecutionRequest(
                    namespace="default", workflow_execution={"workflow_id": "a"}
                )
            )
        while stale:
            await cluster.step()
        assert await view.runs() == ["a"] * {"closed": 1, "succeeded": 2, "deleted": 0}[meanwhile]
        if meanwhile == "succeeded":
            assert await view.signals("a") == []
        assert await view.store.count() == (0, 0)


async def test_commits_of_unknown_outcome_apply_once_and_in_order(app, sql_url):
    attempts = []

    def doubtful(commit):
        async def commit_in_doubt(change):
            if change.consumes is None:
                return await commit(change)
            # Each request is first lost before the database, and then after it.
            attempts.append(change.consumes)
            if attempts.count(change.consumes) > 1:
                await commit(change)
            raise OutcomeUnknown("the connection was lost")

        return commit_in_doubt

    wrap = wrapping("history", "executions", commit=doubtful)
    async with Cluster(sql_url, worker=1, shards=1, wrap_stores=wrap) as cluster:
        view = await View.of(cluster)
        await app.start("a", id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING)
        await app.signal("a", 1)
        await view.drained()
        assert await view.runs() == ["a"] and await view.signals("a") == [1]
        assert len(attempts) >= 4 and not await view.failures()


@on_postgres
async def test_a_lower_id_that_commits_later_is_not_skipped(app, view):
    await app.start("a")
    async with app.engine.begin() as slow:
        await app.outbox.signal_workflow(slow, "note", "slow 1", id="a")
        await app.signal("a", "quick")
        await view.drained()
        await app.outbox.signal_workflow(slow, "note", "slow 2", id="a")
    await app.signal("a", "last")
    await view.drained()
    assert await view.signals("a") == ["quick", "slow 1", "slow 2", "last"]


async def test_a_workflow_that_is_held_up_keeps_its_order_and_delays_no_other(app, sql_url):
    held_up = {"stuck"}

    def refusing(commit):
        async def commit_unless_held_up(change):
            if change.key.workflow_id in held_up:
                raise Unavailable("not now")
            await commit(change)

        return commit_unless_held_up

    wrap = wrapping("history", "executions", commit=refusing)
    async with Cluster(sql_url, worker=1, shards=1, wrap_stores=wrap) as cluster:
        view = await View.of(cluster)
        await app.start("stuck")
        await app.signal("stuck", *range(100))
        await app.start("free")
        assert await eventually(view.runs) == ["free"]
        held_up.clear()
        await view.drained()
        assert await view.signals("stuck") == list(range(100)) and not await view.failures()


@on_postgres
async def test_several_relays_and_crashing_hosts(app, sql_url):
    names = [f"w{n}" for n in range(8)]
    async with Cluster(sql_url, history=2, worker=3, shards=4, grpc=True) as cluster:
        view = await View.of(cluster)
        for name in names:
            await app.start(name, id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING)
        for batch, role in enumerate(("history", "worker", "history")):
            values = range(10 * batch, 10 * batch + 10)
            await asyncio.gather(*(app.signal(name, *values) for name in names))
            await eventually(lambda: has_begun(view, 10 * len(names)))
            await cluster.crash(cluster.hosts(role)[0])
            await cluster.add(role)
        await view.drained()
        assert await view.runs() == names and not await view.failures()
        for name in names:
            assert await view.signals(name) == list(range(30))


async def has_begun(view, requests):
    return (await view.store.count()).waiting < requests


async def test_a_start_that_joins_a_running_workflow_leaves_no_row(app, view):
    for _ in range(2):
        await app.start("a", id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING)
    await view.drained()
    assert await view.runs() == ["a"] and await view.store.count() == (0, 0)
