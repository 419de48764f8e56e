"""What a new engine's author meets first: searches, the logs, and the errors for common slips."""

import asyncio
import json
import logging
import re
import uuid

import pytest
from click.testing import CliRunner

from tests.ownership.rig import RUN_ID, add_tasks, in_virtual_time, key, key_in, running
from tt_persist import open_stores
from tt_persist._server.cli import main
from tt_persist.errors import CannotOpen, InvalidRequest, VersionConflict
from tt_persist.execution import Queue
from tt_persist.namespaces import AttributeType
from tt_persist.ownership import WrongOwner, join
from tt_persist.visibility import Attribute, VisibilityRecord

CUSTOMER = {"customer": AttributeType.KEYWORD}
SEATS = {"seats": AttributeType.INT}


async def declare(stores, attributes, address="a"):
    async with join(stores, engine="shop", address=address, search_attributes=attributes) as owner:
        return owner.namespace


async def test_hosts_add_their_attributes_and_change_none(db_url):
    async with open_stores(db_url, shard_count=1) as stores:
        await asyncio.gather(declare(stores, CUSTOMER), declare(stores, SEATS, "b"))
        stored = await stores.namespaces.get("shop")
        assert stored.search_attributes == CUSTOMER | SEATS
        with pytest.raises(CannotOpen, match="seats of namespace shop already has the type Int"):
            await declare(stores, {"seats": AttributeType.TEXT, "note": AttributeType.TEXT})
        assert await declare(stores, SEATS) == await declare(stores, None) == stored


@pytest.mark.parametrize(
    "attributes", [{"RunId": AttributeType.INT}, {"": AttributeType.INT}, {"seats": "Int"}]
)
async def test_a_bad_attribute_is_refused_before_the_database_is_marked(attributes):
    async with open_stores("memory://") as stores:
        with pytest.raises(ValueError, match="search attribute"):
            await declare(stores, attributes)
        assert await stores.namespaces.get("shop") is None


async def test_the_query_command_searches_by_an_engines_attributes(tmp_path):
    url = f"sqlite:///{tmp_path}/shop.db"
    async with open_stores(url) as stores:
        namespace = await declare(stores, SEATS)
        for seats in (1, 2):
            record = VisibilityRecord(namespace.id, str(uuid.uuid4()), 1, f"hold-{seats}", 1, 1)
            attributes = [Attribute("seats", AttributeType.INT, seats)]
            await stores.visibility.write([record._replace(attributes=attributes)])
    arguments = [
        "query",
        "--db",
        url,
        "--json",
        "SELECT WorkflowId FROM executions WHERE seats > 1",
    ]
    result = await asyncio.to_thread(CliRunner().invoke, main, arguments)
    assert json.loads(result.output) == [{"WorkflowId": "hold-2"}]


@in_virtual_time
async def test_an_owners_transaction_finds_the_shard_or_names_its_owner():
    async with running(shards=2) as engine:
        first, second = await engine.start("first"), await engine.start("second")
        await asyncio.sleep(3)
        mine = (await engine.shard_owners()).index("first") + 1
        async with first.owner.transaction(key_in(mine, 2)) as transaction:
            transaction.create(RUN_ID, b"new")
        assert (await engine.stores.executions.load_run(mine, key_in(mine, 2), RUN_ID)).version == 1
        with pytest.raises(WrongOwner, match="ask the owner, 'first'"):
            async with second.owner.transaction(key_in(mine, 2)):
                pass


SLIPS = {
    "the run to change must be StoredRun, not NoneType": lambda t, run: t.update(None),
    "the run to change must be StoredRun, not str": lambda t, run: t.delete(run.run_id),
    "a run's state must be bytes, not str": lambda t, run: t.update(run, "text"),
    "the events must be a list of bytes": lambda t, run: t.update(run, events=b"one"),
    "an event's data must be bytes": lambda t, run: t.update(run, events=["text"]),
    "a task's data must be bytes": lambda t, run: t.add_task(Queue.TRANSFER, RUN_ID, "text"),
    "a run ID must be str, not bytes": lambda t, run: t.add_task(Queue.TRANSFER, b"data"),
    "must be TimerKey, not list": lambda t, run: t.spend_timer([1, 2]),
    "1800000000 is in 1970": lambda t, run: t.add_timer(1_800_000_000, RUN_ID),
    "60000000000 is in 1970": lambda t, run: t.add_timer(60 * 10**9, RUN_ID),
    "1800000000000000 is in 1970": lambda t, run: t.add_timer(1_800_000_000 * 10**6, RUN_ID),
}


@pytest.mark.parametrize("message", SLIPS)
async def test_a_slip_in_a_transaction_is_named(message):
    async with running() as engine:
        owner = (await engine.start()).owner
        async with owner.transaction(key("a")) as transaction:
            transaction.create(RUN_ID, b"new")
        with pytest.raises(InvalidRequest, match=re.escape(message)):
            async with owner.transaction(key("a")) as transaction:
                SLIPS[message](transaction, await transaction.load())


async def test_a_run_id_that_is_used_twice_is_named(db_url):
    async with running(db_url) as engine:
        owner = (await engine.start()).owner
        async with owner.transaction(key("a")) as transaction:
            transaction.create(RUN_ID, b"new")
        with pytest.raises(VersionConflict, match="its ID is in use"):
            async with owner.transaction(key("b")) as transaction:
                transaction.create(RUN_ID, b"new")


async def test_a_name_is_not_taken_for_a_key_or_a_url_for_stores():
    async with running() as engine:
        owner = (await engine.start()).owner
        with pytest.raises(InvalidRequest, match="must be WorkflowKey, not str"):
            await owner.shard("order-1")
        with pytest.raises(InvalidRequest, match="a workflow ID must be str, not int"):
            await owner.shard(key("a")._replace(workflow_id=1))
        with pytest.raises(InvalidRequest, match="must be TaskQueueKey, not str"):
            await owner.backlog("emails")
        with pytest.raises(InvalidRequest, match="must be TaskQueueKey, not str"):
            owner.backlogs("emails")
    with pytest.raises(TypeError, match="open_stores"):
        await declare("memory://", None)


@in_virtual_time
async def failed_once():
    async with running() as engine:
        shard = await (await engine.start()).shard()
        await add_tasks(shard, b"task", to=key("order-1"))
        async with await anext(shard.tasks(Queue.TRANSFER)):
            raise KeyError("a bug")
        await asyncio.sleep(0.01)


def test_a_plain_log_names_the_key_whose_task_failed(caplog):
    failed_once()
    assert caplog.messages == ["a transfer task of 'order-1' failed"]


@in_virtual_time
async def joined_by_another():
    async with running(shards=16) as engine:
        await engine.start("first")
        await engine.start("second")
        await asyncio.sleep(3)
        assert set(await engine.shard_owners()) == {"first", "second"}


def test_a_host_that_joins_causes_no_log_line_for_each_shard(caplog):
    with caplog.at_level(logging.INFO, "tt_persist"):
        joined_by_another()
    assert set(caplog.messages) == {"The roster has changed"}
