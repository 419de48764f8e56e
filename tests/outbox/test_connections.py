"""Every kind of connection, and the arguments of a call."""

import asyncio
import contextlib
import dataclasses
import itertools
from datetime import timedelta

import asyncpg
import pytest
from sqlalchemy import Engine, NullPool, create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, Interceptor, OutboundInterceptor
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.backends.raw import run_raw
from tests.outbox.support import QUEUE, Application, View
from tt_persist import AsyncOutbox, Outbox, Server, open_stores

BOTH_TABLES = ("orders", "tt_outbox")
on_postgres = pytest.mark.parametrize("sql_url", ["postgres"], indirect=True)


@dataclasses.dataclass
class Order:
    item: str


@workflow.defn
class Shipping:
    def __init__(self):
        self._address = None

    @workflow.run
    async def run(self, order: Order) -> str:
        await workflow.wait_condition(lambda: self._address is not None)
        return f"{order.item} to {self._address}"

    @workflow.signal
    def ship_to(self, address: str) -> None:
        self._address = address


class Reversing(PayloadCodec):
    async def encode(self, payloads):
        await asyncio.sleep(0.001)
        return [Payload(data=payload.SerializeToString()[::-1]) for payload in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(payload.data[::-1]) for payload in payloads]


class Stamping(Interceptor):
    def intercept_client(self, next):
        class Outbound(OutboundInterceptor):
            async def start_workflow(self, input):
                input.headers = {"trace": Payload(data=b"abc")}
                return await super().start_workflow(input)

        return Outbound(next)


async def request_twice(outbox, connection, name, begin):
    """Once in a transaction that is rolled back, and once in one that commits."""
    for workflow_id, end in ((f"{name} undone", "rollback"), (name, "commit")):
        transaction = await begin()
        await outbox.start_workflow(connection, "Any", id=workflow_id, task_queue=QUEUE)
        await outbox.signal_workflow(connection, "note", end, id=name)
        await getattr(transaction, end)()


def request_twice_blocking(connection, schema, name):
    outbox = Outbox(schema=schema)
    for workflow_id, end in ((f"{name} undone", "rollback"), (name, "commit")):
        outbox.start_workflow(connection, "Any", id=workflow_id, task_queue=QUEUE)
        outbox.signal_workflow(connection, "note", end, id=name)
        getattr(connection, end)()


async def check_only_commits_count(view, *names):
    await view.drained()
    assert await view.runs() == sorted(names) and not await view.failures()
    for name in names:
        assert await view.signals(name) == ["commit"]


async def test_sqlalchemy_connections_and_sessions(app, view):
    async with app.engine.connect() as connection:
        await request_twice(app.outbox, connection, "async connection", connection.begin)
        await connection.run_sync(request_twice_blocking, app.schema, "connection")
    async with AsyncSession(app.engine) as session:
        await request_twice(app.outbox, session, "async session", session.begin)
        await session.run_sync(request_twice_blocking, app.schema, "session")
    await check_only_commits_count(
        view, "async connection", "async session", "connection", "session"
    )


@on_postgres
async def test_asyncpg_connections_alone_and_from_a_pool(app, view):
    async def request(connection, name):
        async def begin():
            await (transaction := connection.transaction()).start()
            return transaction

        await request_twice(app.outbox, connection, name, begin)

    async with app.asyncpg() as connection:
        await request(connection, "alone")
    async with asyncpg.create_pool(app.server_url, min_size=1) as pool, pool.acquire() as pooled:
        await request(pooled, "pooled")
        with pytest.raises(TypeError, match="not Pool"):
            await app.outbox.signal_workflow(pool, "note", id="pooled")
    await check_only_commits_count(view, "alone", "pooled")


async def test_a_savepoint_that_is_rolled_back_takes_its_requests_along(app, view):
    async with app.engine.begin() as connection:
        await app.outbox.start_workflow(connection, "Any", id="outer", task_queue=QUEUE)
        await request_twice(app.outbox, connection, "inner", connection.begin_nested)
    await view.drained()
    assert await view.runs() == ["inner", "outer"]


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_savepoint_before_the_first_write_commits_nothing(app, view, depth):
    async def request(connection, name):
        for workflow_id, end in ((f"{name} undone", "rollback"), (name, "commit")):
            async with contextlib.AsyncExitStack() as savepoints:
                for _ in range(depth):
                    await savepoints.enter_async_context(connection.begin_nested())
                await app.outbox.start_workflow(connection, "Any", id=workflow_id, task_queue=QUEUE)
            async with connection.begin_nested():
                await app.outbox.signal_workflow(connection, "note", end, id=name)
            await getattr(connection, end)()

    async with app.engine.connect() as connection:
        await request(connection, "connection")
    async with AsyncSession(app.engine) as session:
        await request(session, "session")
    scoped = async_scoped_session(async_sessionmaker(app.engine), lambda: None)
    await request(scoped, "scoped")
    await scoped.remove()
    await check_only_commits_count(view, "connection", "scoped", "session")


@pytest.mark.parametrize(
    "kind", [Engine.connect, Session, lambda e: scoped_session(sessionmaker(e))]
)
def test_a_request_and_the_rows_beside_it_share_the_fate_of_an_early_savepoint(sqlite_url, kind):
    run_raw(sqlite_url, "CREATE TABLE orders (item text)")
    engine = create_engine(sqlite_url, poolclass=NullPool)
    with contextlib.closing(kind(engine)) as connection:
        for inner, outer in itertools.product(("rollback", "commit"), repeat=2):
            savepoint = connection.begin_nested()
            connection.execute(text("INSERT INTO orders VALUES ('tea')"))
            Outbox().start_workflow(connection, "Any", id="a", task_queue=QUEUE)
            getattr(savepoint, inner)()
            getattr(connection, outer)()
            with engine.connect() as other:
                counts = [other.scalar(text(f"SELECT count(*) FROM {t}")) for t in BOTH_TABLES]
            assert counts == [inner == outer == "commit"] * 2


def test_without_transactions_a_savepoint_commits_when_it_is_released(sqlite_url):
    engine = create_engine(sqlite_url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection, engine.connect() as other:
        with connection.begin_nested():
            Outbox().start_workflow(connection, "Any", id="a", task_queue=QUEUE)
        assert other.scalar(text("SELECT count(*) FROM tt_outbox")) == 1


async def test_a_worker_gets_what_the_sdk_would_have_sent(sqlite_url):
    converter = DataConverter(payload_codec=Reversing())
    outbox = Outbox(namespace="shop", data_converter=converter, interceptors=[Stamping()])

    def place_orders():
        options = {"task_queue": QUEUE, "memo": {"by": "web"}, "run_timeout": timedelta(hours=1)}
        with Session(create_engine(sqlite_url, poolclass=NullPool)) as session, session.begin():
            outbox.start_workflow(session, Shipping.run, Order("tea"), id="a", **options)
            outbox.signal_workflow(session, Shipping.ship_to, "Oslo", id="a")
            signal = {"start_signal": "ship_to", "start_signal_args": ["Lima"]}
            outbox.start_workflow(session, Shipping.run, Order("jam"), id="b", **options, **signal)

    # No server is running yet.
    await asyncio.to_thread(place_orders)
    async with Server(sqlite_url, namespaces=["shop"]) as server, open_stores(sqlite_url) as stores:
        client = await Client.connect(server.address, namespace="shop", data_converter=converter)
        await View(client, stores).drained()
        runner = UnsandboxedWorkflowRunner()
        async with Worker(client, task_queue=QUEUE, workflows=[Shipping], workflow_runner=runner):
            handles = [client.get_workflow_handle(name) for name in "ab"]
            assert [await each.result() for each in handles] == ["tea to Oslo", "jam to Lima"]
        assert await (await handles[0].describe()).memo() == {"by": "web"}
        first = (await handles[0].fetch_history()).events[0]
    started = first.workflow_execution_started_event_attributes
    assert started.workflow_run_timeout.seconds == 3600
    assert started.header.fields["trace"].data == b"abc"


async def test_a_mistaken_call_is_refused_before_anything_is_written(sqlite_url):
    app, start = Application(sqlite_url), {"id": "a", "task_queue": QUEUE}
    with pytest.raises(TypeError, match="not AsyncEngine"):
        await AsyncOutbox().start_workflow(app.engine, "Any", **start)
    with pytest.raises(TypeError, match="not Engine"):
        Outbox().start_workflow(app.engine.sync_engine, "Any", **start)
    async with app.engine.begin() as connection:
        with pytest.raises(TypeError, match="use AsyncOutbox"):
            Outbox().start_workflow(connection, "Any", **start)
        with pytest.raises(TypeError, match="takes no request_eager_start"):
            await app.outbox.start_workflow(connection, "Any", request_eager_start=True, **start)
        with pytest.raises(ValueError, match="over the limit of 4194304"):
            await app.outbox.start_workflow(connection, "Any", bytes(4 << 20), **start)
        with pytest.raises(ValueError, match="workflow ID is empty"):
            await app.outbox.signal_workflow(connection, "note", id="")
    async with open_stores(sqlite_url) as stores:
        assert await stores.outbox.count() == (0, 0)
