"""A kind that is written in one module and registered once is served, checked and repaired."""

import asyncio
import contextlib
import dataclasses
import uuid

import grpc
import pytest

from tests.backends.raw import run_raw
from tests.kinds.egg_timer import BOIL, EGG_TIMER, LOOK, Egg, EggTimer, Progress
from tests.operations.support import reports
from tt_persist import Server, snapshot
from tt_persist._kinds.registry import KINDS
from tt_persist.namespaces import Namespace, NamespaceState
from tt_persist.testing import Cluster
from tt_persist.visibility import VisibilityRecord


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(KINDS, EggTimer.kind, EGG_TIMER)


@contextlib.asynccontextmanager
async def kitchen(url):
    """A function that calls one of the kind's RPCs over gRPC, and returns the egg's phase."""
    async with Server(url) as server, grpc.aio.insecure_channel(server.address) as channel:

        async def call(rpc, **fields):
            request = Egg(**{"namespace": "default", "egg_id": "breakfast", **fields})
            reply = await channel.unary_unary(rpc.path)(request.SerializeToString())
            return Progress.FromString(reply).phase

        yield call


async def until(call, phase):
    async with asyncio.timeout(30):
        while await call(LOOK) != phase:
            await asyncio.sleep(0.02)


async def problems(url, **options):
    return [report.damage.problem.value for report in await reports(url, **options)]


async def test_its_rpcs_are_checked_and_served_and_its_timer_fires(db_url):
    async with kitchen(db_url) as call:
        for rpc, fields, message in (
            (LOOK, {}, "egg timer not found for ID: breakfast"),
            (BOIL, {"egg_id": ""}, "EggId is not set"),
            (BOIL, {"poached": True}, "does not support poaching"),
        ):
            with pytest.raises(grpc.aio.AioRpcError, match=message):
                await call(rpc, **fields)
        assert await call(BOIL, seconds=0.05) == "boiling"
        await until(call, "rung")


async def test_a_check_reads_it_and_restores_its_lost_timer(sql_url):
    async with kitchen(sql_url) as call:
        await call(BOIL, seconds=3600)
    assert await problems(sql_url) == []
    (run,) = (await snapshot(sql_url))["runs"]
    assert (run["kind"], run["state"]) == ("EGG TIMER", {"phase": "boiling"})
    assert run["entries"]["orders"][""]["seconds"] == 3600

    run_raw(sql_url, "DELETE FROM tt_timers")
    assert await problems(sql_url, repair=True) == ["missing_timer"]
    (timer,) = (await snapshot(sql_url))["timers"]
    assert timer["fire_at_ns"] == run["wake_at_ns"]


async def test_a_check_restores_its_lost_task_which_then_runs(sql_url, monkeypatch):
    async def lose(*task):
        pass

    monkeypatch.setitem(KINDS, EggTimer.kind, dataclasses.replace(EGG_TIMER, deliver=lose))
    async with kitchen(sql_url) as call:
        await call(BOIL)
        await until(call, "ringing")
    run_raw(sql_url, "DELETE FROM tt_queue_tasks")

    monkeypatch.setitem(KINDS, EggTimer.kind, EGG_TIMER)
    assert await problems(sql_url, repair=True) == ["missing_task"]
    async with kitchen(sql_url) as call:
        await until(call, "rung")
    assert await problems(sql_url) == []


@pytest.mark.parametrize("state", [NamespaceState.REGISTERED, NamespaceState.DELETED])
async def test_housekeeping_removes_its_orphaned_visibility_record(state):
    async with Cluster(worker=1, background=False) as cluster:
        stores, run_id = cluster.stores, str(uuid.uuid4())
        namespace = Namespace(str(uuid.uuid4()), "pantry", retention_ns=1, state=state)
        await stores.namespaces.create(namespace)
        orphan = VisibilityRecord(namespace.id, run_id, 1, "breakfast", 1, 1, EggTimer.kind)
        await stores.visibility.write([orphan])
        await cluster.settle()
        assert await stores.visibility.get(namespace.id, run_id) is None
