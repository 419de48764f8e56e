"""The chaos command's checks can fail. Its real faults run with `make chaos`."""

import contextlib
import random
import re
import sqlite3
import uuid
from types import SimpleNamespace

import pytest
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client
from temporalio.service import RPCError

from chaos.customer import Customer
from chaos.deployment import Deployment
from chaos.run import Settings, run
from chaos.workflows import Order
from tests.rpc.waiting import eventually
from tt_persist import Server


class Embedded(Deployment):
    title = "embedded"

    async def start(self):
        self.url = f"sqlite:///{self.logs}/chaos.db"
        server = await self.cleanup.enter_async_context(Server(self.url))
        self.frontend = SimpleNamespace(address=server.address)
        self.client = await Client.connect(server.address)


async def nothing(deployment, strike):
    await strike()
    return "no harm"


@pytest.fixture
def verdict(tmp_path):
    async def verdict(fault=nothing, patience_seconds=60):
        settings = Settings(
            orders_per_fault=5, concurrency=2, patience_seconds=patience_seconds, say=print
        )
        problems = await run(Embedded(tmp_path, random.Random(0)), [("test", fault)], settings)
        return {problem.kind for problem in problems}

    return verdict


@pytest.fixture
def before_closing(monkeypatch):
    """Makes something happen to the second order."""

    def install(meddle):
        close = Customer._close

        async def meddle_and_close(customer):
            if customer.number == 2:
                await meddle(customer)
            await close(customer)

        monkeypatch.setattr(Customer, "_close", meddle_and_close)

    return install


async def test_a_sound_server_passes(verdict, capsys):
    assert await verdict() == set()
    right = re.search(r"(\d+) of \1 orders gave the right result", capsys.readouterr().out)
    assert int(right[1]) >= 5


async def test_a_signal_that_arrives_twice_is_wrong(verdict, before_closing):
    before_closing(lambda customer: customer.handle.signal(Order.note, "note-2"))
    assert await verdict() == {"wrong"}


async def test_a_workflow_that_disappears_is_lost(verdict, before_closing):
    async def delete(customer):
        client = customer._client
        execution = {"workflow_id": customer.handle.id}
        await client.workflow_service.delete_workflow_execution(
            DeleteWorkflowExecutionRequest(namespace="default", workflow_execution=execution)
        )

        async def is_gone():
            try:
                await customer.handle.describe()
            except RPCError:
                return True

        await eventually(is_gone)

    before_closing(delete)
    assert await verdict() == {"lost"}


async def test_a_signal_that_never_arrives_is_stuck(verdict, monkeypatch):
    async def drop(customer):
        pass

    monkeypatch.setattr(Customer, "_close", drop)
    assert await verdict(patience_seconds=1) == {"stuck"}


async def test_missing_events_are_corrupt(verdict):
    async def remove_first_events(deployment, strike):
        await strike()
        await deployment.client.get_workflow_handle("order-1").result()
        run_id = (await deployment.client.get_workflow_handle("shipment-1").describe()).run_id
        with contextlib.closing(sqlite3.connect(deployment.logs / "chaos.db", 60)) as db, db:
            db.execute(
                "DELETE FROM tt_events WHERE run_id = ? AND first_event_id = 1",
                (uuid.UUID(run_id).bytes,),
            )
        return "events are gone"

    assert await verdict(remove_first_events) == {"corrupt"}
