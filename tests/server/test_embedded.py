import asyncio
import socket
import subprocess
import sys
import threading
from datetime import timedelta

import psutil
import pytest
from temporalio.client import Client

from tests.rpc.waiting import eventually
from tests.server.workflows import check_quadruples, start_quadruple, worker
from tt_persist import Server, StartupError, open_stores
from tt_persist.namespaces import AttributeType


async def test_a_stock_sdk_runs_a_workflow(db_url, caplog):
    async with Server(db_url) as server:
        client = await Client.connect(server.address)
        async with worker(client):
            await check_quadruples(client, range(3))
    assert [r.message for r in caplog.records if r.name.startswith(("tt_persist", "asyncio"))] == []


async def test_a_workflow_begun_under_one_server_ends_under_the_next(sql_url):
    async with Server(sql_url) as server:
        await start_quadruple(await Client.connect(server.address), 5)
    async with Server(sql_url) as server:
        client = await Client.connect(server.address)
        async with worker(client):
            assert await client.get_workflow_handle("quadruple-5").result() == 20


async def test_starting_and_stopping_leaves_no_task_or_thread(db_url):
    def threads():
        # The loop's own executor lives as long as the loop.
        return {t for t in threading.enumerate() if not t.name.startswith("asyncio_")}

    tasks_before, threads_before = asyncio.all_tasks(), threads()
    server = Server(db_url)
    for number in range(3):
        async with server:
            await start_quadruple(await Client.connect(server.address), number)
        assert asyncio.all_tasks() == tasks_before
    await eventually(lambda: threads() <= threads_before, 10)


async def test_stopping_does_not_wait_for_long_polls():
    async with asyncio.timeout(15), Server("memory://") as server:
        handle = await start_quadruple(await Client.connect(server.address), 1)
        waiting = asyncio.create_task(handle.result())
        await handle.describe()
    waiting.cancel()


async def test_namespaces_and_search_attributes_are_added_and_never_changed(sqlite_url):
    options = {"namespaces": ["shop"], "retention": timedelta(days=9)}
    async with Server(sqlite_url, search_attributes={"order_id": "keyword"}, **options):
        pass
    async with Server(sqlite_url, namespaces=["shop"], search_attributes={"tags": "KeywordList"}):
        pass
    with pytest.raises(StartupError, match="already has the type Keyword"):
        await Server(sqlite_url, search_attributes={"order_id": "Int"}).__aenter__()
    async with open_stores(sqlite_url) as stores:
        namespaces = await stores.namespaces.list_after(None, 10)
    assert [namespace.name for namespace in namespaces] == ["default", "shop"]
    for namespace in namespaces:
        assert namespace.retention_ns == 9 * 86_400 * 10**9
        assert namespace.search_attributes == {
            "order_id": AttributeType.KEYWORD,
            "tags": AttributeType.KEYWORD_LIST,
        }


async def test_a_second_server_on_one_sqlite_file_is_refused_and_the_first_goes_on(sqlite_url):
    async with Server(sqlite_url) as first:
        with pytest.raises(StartupError, match=r"stores\.db"):
            await Server(sqlite_url).__aenter__()
        await start_quadruple(await Client.connect(first.address), 1)


async def test_a_port_in_use_takes_no_lease_from_a_running_server(postgres_url):
    async with Server(postgres_url) as first, open_stores(postgres_url) as stores:
        before = await stores.hosts.heartbeat((), 1)
        with pytest.raises(StartupError, match="already in use"):
            await Server(postgres_url, port=int(first.address.split(":")[1])).__aenter__()
        assert await stores.hosts.heartbeat((), 1) == before


async def test_on_sqlite_only_the_frontend_listens_and_nothing_beats(sqlite_url):
    def listening():
        return {c.laddr.port for c in psutil.Process().net_connections() if c.status == "LISTEN"}

    before = listening()
    async with Server(sqlite_url) as server, open_stores(sqlite_url) as stores:
        assert listening() - before == {int(server.address.split(":")[1])}
        assert not (await stores.hosts.heartbeat((), 1)).hosts
    socket.create_server(("127.0.0.1", int(server.address.split(":")[1]))).close()


def test_the_stores_work_without_grpc_or_the_sdk():
    program = """
import asyncio, sys, tt_persist, tt_persist.testing

async def main():
    async with tt_persist.open_stores("memory://") as stores:
        await stores.executions.take_shard(1, "me")

asyncio.run(main())
assert not {"grpc", "temporalio", "asyncpg"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
