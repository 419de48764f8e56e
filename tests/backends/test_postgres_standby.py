"""Postgres while its synchronous standby is away, directly and behind PgBouncer."""

import asyncio
import contextlib
import uuid

import pytest
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError

from chaos.pgbouncer import LocalPgBouncer
from tests.backends.own_postgres import as_role, ask, count_backends, create_role, installed
from tests.rpc.waiting import eventually
from tt_persist import Server
from tt_persist.backends.maintenance.opening import parse_sql_url, rewriting
from tt_persist.backends.opening import open_stores, upgrade
from tt_persist.errors import CannotOpen, OutcomeUnknown, StoreUnavailable
from tt_persist.namespaces import Namespace
from tt_persist.testing.contract.samples import KEY, RUN_A, outcome_of, start
from tt_persist.testing.postgres import LocalPostgres, fresh_schema, run_sql

WAITING = "wait_event = 'SyncRep'"


@pytest.fixture(scope="module")
def cluster():
    """It speaks German, where the translation is installed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANGUAGE", "de")
        patch.setenv("LC_ALL", "C.UTF-8")
        with installed(LocalPostgres) as cluster:
            create_role(cluster, "quiet")
            run_sql(cluster.url, "ALTER ROLE quiet SET client_min_messages = error")
            yield cluster


@pytest.fixture(scope="module")
def pooler(cluster):
    roles = ("postgres", "quiet")
    with installed(lambda: LocalPgBouncer(cluster, roles=roles, pool_size=20)) as pooler:
        yield pooler


@contextlib.asynccontextmanager
async def standby_away(cluster):
    async def name_standby(name):
        await ask(cluster, f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        await ask(cluster, "SELECT pg_reload_conf()")

    await name_standby("absent")
    try:
        # The setting takes effect when the checkpointer has read it, which it does between jobs.
        await eventually(lambda: ask(cluster, "SHOW synchronous_standby_names"))
        await ask(cluster, "CHECKPOINT")
        yield
    finally:
        await name_standby("")


@contextlib.asynccontextmanager
async def cancelling_waits(cluster):
    """The standby is away, and an operator cancels every commit that waits for it."""

    async def cancel():
        while True:
            await ask(
                cluster,
                f"SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE {WAITING}",
            )
            await asyncio.sleep(0.02)

    async with standby_away(cluster):
        operator = asyncio.create_task(cancel())
        try:
            yield
        finally:
            operator.cancel()
            await asyncio.wait([operator])


async def test_a_commit_whose_wait_was_cancelled_is_not_acknowledged(cluster, url):
    async with open_stores(url) as stores:
        lease = await stores.executions.take_shard(1, "a")
        async with cancelling_waits(cluster):
            with pytest.raises(OutcomeUnknown, match="standby"):
                await stores.executions.commit(start(lease))
        await stores.executions.take_shard(1, "a")
        assert (await stores.executions.load_run(1, KEY, RUN_A)).version == 1


async def test_a_role_that_hides_warnings_hides_no_cancelled_wait(cluster, pooler, direct_url):
    url = as_role(direct_url, "quiet")
    async with open_stores(url) as stores, cancelling_waits(cluster):
        with pytest.raises(OutcomeUnknown, match="standby"):
            await stores.executions.take_shard(1, "a")
    with pytest.raises(CannotOpen, match="client_min_messages is error"):
        async with open_stores(pooler.url.removesuffix("postgres") + "quiet"):
            pass


async def test_other_warnings_fail_no_write(url):
    async with open_stores(url) as stores:
        assert await stores.executions._db.execute("DO $$ BEGIN RAISE WARNING 'hm'; END $$") == []


async def test_a_retry_that_finds_its_work_done_waits_for_the_standby_too(cluster, url):
    namespace = Namespace(str(uuid.uuid4()), "orders", 10**15)
    async with open_stores(url) as stores, open_stores(url) as others:
        async with cancelling_waits(cluster):
            for namespaces in (stores.namespaces, others.namespaces):
                with pytest.raises(OutcomeUnknown):
                    await namespaces.create(namespace)
            for namespaces in (stores.namespaces, others.namespaces):
                with pytest.raises(OutcomeUnknown):
                    await namespaces.delete(namespace.id)
        await stores.namespaces.delete(namespace.id)


async def test_a_repeated_start_is_acknowledged_only_once_the_standby_is_back(cluster, url):
    request = StartWorkflowExecutionRequest(
        namespace="default",
        workflow_id="order",
        workflow_type={"name": "Order"},
        task_queue={"name": "orders"},
        request_id="once",
    )
    async with Server(url, shards=1) as server:
        service = (await Client.connect(server.address)).workflow_service
        async with cancelling_waits(cluster):
            with pytest.raises(RPCError, match="may have been applied"):
                await service.start_workflow_execution(request)
            again = asyncio.create_task(service.start_workflow_execution(request, retry=True))
            await asyncio.wait([again], timeout=1)
            assert not again.done()
        assert (await again).run_id


async def test_maintenance_and_migrations_report_a_cancelled_wait(cluster, url):
    async with cancelling_waits(cluster):
        with pytest.raises(CannotOpen, match="standby"):
            await upgrade(url)
    async with open_stores(url):
        pass
    async with cancelling_waits(cluster):
        with pytest.raises(OutcomeUnknown, match="standby"):
            async with rewriting(parse_sql_url(url)) as transaction:
                await transaction.query("UPDATE tt_shards SET range_id = range_id + 1")


async def test_writes_that_time_out_neither_pile_up_nor_show(cluster, url):
    async with open_stores(f"{url}&command_timeout=1.5", shard_count=32) as stores:
        store = stores.executions
        lease = await store.take_shard(1, "a")
        async with standby_away(cluster):
            with pytest.raises(OutcomeUnknown):
                await store.commit(start(lease))
            for _ in range(2):
                takes = (outcome_of(store.take_shard(n, "a")) for n in range(1, 9))
                for outcome in await asyncio.gather(*takes):
                    assert isinstance(outcome, OutcomeUnknown | StoreUnavailable)
            assert (
                await count_backends(cluster, "wait_event IN ('SyncRep', 'transactionid', 'tuple')")
                <= 8
            )
            assert await store.load_run(1, KEY, RUN_A) is None

        async def takes_writes():
            return not isinstance(await outcome_of(store.take_shard(1, "a")), Exception)

        await eventually(takes_writes)
        assert (await store.load_run(1, KEY, RUN_A)).version == 1


async def test_writes_left_waiting_on_a_deposed_primary_do_not_block_its_successor(cluster):
    with fresh_schema(cluster.url) as url, contextlib.ExitStack() as stack:
        successor = stack.enter_context(LocalPostgres())
        async with open_stores(url.replace(cluster.url, successor.url)):
            pass
        pooler = stack.enter_context(installed(lambda: LocalPgBouncer(cluster, pool_size=20)))
        pooled_url = url.replace(cluster.url, pooler.url)
        async with (
            open_stores(f"{pooled_url}&command_timeout=1.5") as stores,
            standby_away(cluster),
        ):
            store = stores.executions
            await asyncio.gather(*(outcome_of(store.take_shard(n, "a")) for n in range(1, 9)))
            pooler.follow(successor)

            async def takes_writes():
                return not isinstance(await outcome_of(store.take_shard(9, "a")), Exception)

            await eventually(takes_writes)
