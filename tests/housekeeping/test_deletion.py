"""Deleting a namespace through a whole server."""

import asyncio

from temporalio.api.operatorservice.v1 import DeleteNamespaceRequest
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.client import Client

import tt_persist
from tests.rpc.waiting import eventually
from tests.scenarios.by_hand import start_idle
from tests.scenarios.catalogue import connect
from tests.scenarios.commands import child
from tests.scenarios.server import own_server
from tests.scenarios.stage import NAMESPACE, OTHER_NAMESPACE, Stage
from tt_persist._roles.housekeeping import service
from tt_persist.backends.opening import open_stores
from tt_persist.execution import Kind
from tt_persist.visibility import Query


async def test_a_deleted_namespace_leaves_no_rows(sql_url, monkeypatch):
    monkeypatch.setattr(service, "SETTLE_SECONDS", 0.2)
    async with (
        tt_persist.Server(sql_url, namespaces=["doomed"], shards=2) as server,
        open_stores(sql_url) as stores,
    ):
        doomed = await stores.namespaces.get("doomed")

        async def is_listed_and_queued():
            listed = await stores.visibility.count(Query(doomed.id))
            return listed == 5 and await stores.tasks.list_queues(None, 10)

        async def is_gone():
            return await stores.namespaces.get_by_id(doomed.id) is None

        client = await Client.connect(server.address, namespace="doomed")
        for number in range(5):
            handle = await client.start_workflow("Order", id=str(number), task_queue="orders")
        await handle.terminate()
        for build_id in ("draining", "current"):
            await client.workflow_service.set_worker_deployment_current_version(
                SetWorkerDeploymentCurrentVersionRequest(
                    namespace="doomed",
                    deployment_name="d",
                    build_id=build_id,
                    allow_no_pollers=True,
                )
            )
        await eventually(is_listed_and_queued)

        await client.operator_service.delete_namespace(DeleteNamespaceRequest(namespace="doomed"))
        await eventually(is_gone)
        assert [await stores.executions.list_runs(n, None, 10) for n in (1, 2)] == [[], []]
        assert await stores.tasks.list_queues(None, 10) == []
        for kind in Kind:
            assert await stores.visibility.count(Query(doomed.id, kind=kind)) == 0


async def test_parents_and_children_in_other_namespaces_hear_of_it(monkeypatch):
    monkeypatch.setattr(service, "SETTLE_SECONDS", 0.2)
    async with own_server() as address, connect(address) as connection, asyncio.timeout(30):
        stage = Stage("parent", connection)
        parent = await start_idle(stage, child("child", namespace=OTHER_NAMESPACE))
        doomed = await parent.child()
        await doomed.step(child("grandchild", namespace=NAMESPACE))
        grandchild = await doomed.child()

        deletion = DeleteNamespaceRequest(namespace=OTHER_NAMESPACE)
        await connection.client.operator_service.delete_namespace(deletion)
        await parent.until("ChildTerminated")
        assert (await grandchild.until("Terminated")).reason == "by parent close policy"
