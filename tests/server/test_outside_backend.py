"""A backend from outside the package passes the contract suite, and a server runs on it."""

import ast
import inspect
from datetime import timedelta

import pytest
from temporalio.client import Client

from tests.rpc.waiting import eventually
from tests.server import outside_backend
from tests.server.outside_backend import open_dict_stores
from tests.server.workflows import Sleeper, check_quadruples, start_quadruple, worker
from tt_persist import Server
from tt_persist.testing import contract


class TestOutsideBackend(
    contract.ExecutionStoreContract,
    contract.ConcurrencyContract,
    contract.FencingContract,
    contract.TaskStoreContract,
    contract.NamespaceStoreContract,
    contract.HostStoreContract,
    contract.VisibilityStoreContract,
):
    def open_stores(self):
        return open_dict_stores()


def test_it_imports_no_backend_and_nothing_private():
    nodes = list(ast.walk(ast.parse(inspect.getsource(outside_backend))))
    names = [a.name for node in nodes if isinstance(node, ast.Import) for a in node.names]
    names += [
        f"{n.module}.{a.name}" for n in nodes if isinstance(n, ast.ImportFrom) for a in n.names
    ]
    assert "tt_persist.stores.Stores" in names
    assert [name for name in names if "._" in name or "backends" in name] == []


@pytest.mark.parametrize("clustered", [None, False])
async def test_a_stock_sdk_runs_workflows_on_it(clustered, caplog):
    async def all_are_listed():
        return (await client.count_workflows("ExecutionStatus = 'Completed'")).count == 3

    async with open_dict_stores() as stores:
        async with Server(stores, clustered=clustered) as server:
            await start_quadruple(await Client.connect(server.address), 5)
        async with Server(stores, clustered=clustered) as server:
            client = await Client.connect(server.address)
            async with worker(client):
                await check_quadruples(client, range(2))
                assert await client.get_workflow_handle("quadruple-5").result() == 20
            await eventually(all_are_listed)
        stored = [run for shard in stores.executions.shards.values() for run in shard.runs.values()]
    assert sorted(run.key.workflow_id for run in stored) == [f"quadruple-{n}" for n in (0, 1, 5)]
    assert [r.message for r in caplog.records if r.name.startswith(("tt_persist", "asyncio"))] == []


async def test_time_is_skipped_on_it():
    async with (
        open_dict_stores() as stores,
        Server(stores, clustered=False, time_skipping="unlocked") as server,
    ):
        client = await Client.connect(server.address)
        async with worker(client) as running:
            options = {"task_queue": running.task_queue, "rpc_timeout": timedelta(seconds=20)}
            assert await client.execute_workflow(Sleeper.run, 30, id="nap", **options) == 30
