"""Callbacks where Temporal cannot be the oracle: bad destinations, deletion and the allow list."""

import asyncio

import pytest
from aiohttp import web

from tests.scenarios import commands as c
from tests.scenarios.by_hand import start, start_call, start_idle, tracked
from tests.scenarios.raw.callbacks import ATTACH, reach
from tests.scenarios.receiver import LOOPBACK, receiving
from tests.scenarios.server import staged
from tests.scenarios.stage import eventually
from tt_persist import Limits, Server, open_stores
from tt_persist.execution import Queue


def serving(database="memory://", **settings):
    return staged("called-back", Server(database, **settings))


@pytest.fixture
async def receiver():
    async with receiving() as started:
        yield started


@pytest.fixture
async def stage():
    async with serving(allow_outbound=[LOOPBACK]) as served:
        yield served


async def test_no_url_is_accepted_by_default():
    async with serving() as stage:
        call = start_call(stage, completion_callbacks=[{"nexus": {"url": "https://a.test/?key"}}])
        status = await call.refused("INVALID_ARGUMENT")
    assert status.message.endswith("--allow-outbound list does not allow https://a.test:443")


@pytest.mark.parametrize("header", [{"a": "b\r\nc: d"}, {"a b": "c"}, {"Host": "other.test"}])
async def test_a_header_that_is_more_than_text_is_refused(stage, receiver, header):
    call = start_call(stage, completion_callbacks=[receiver.callback(header=header)])
    await call.refused("INVALID_ARGUMENT", "invalid header")


async def test_a_redirect_is_not_followed_and_shows_as_a_failure(stage, receiver):
    moved = {"status": 307, "headers": {"Location": f"{receiver.origin}/elsewhere"}}
    receiver.replies["a"] = [web.Response(**moved) for _ in range(10)]
    run = await start_idle(stage, c.complete(), completion_callbacks=[receiver.callback()])
    await run.described(lambda found: found.callbacks[0].HasField("next_attempt_schedule_time"))
    failure = (await run.describe()).callbacks[0].last_attempt_failure
    assert failure.message == 'unexpected response status: "307 Temporary Redirect"'
    assert not failure.application_failure_info.non_retryable
    assert "elsewhere" not in receiver.requests


async def test_a_stalled_destination_holds_up_no_other_and_no_transfer_task(receiver):
    stalls = [asyncio.get_running_loop().create_future() for _ in range(5)]
    receiver.replies["a"] = list(stalls)
    settings = {"allow_outbound": [LOOPBACK], "limits": Limits(outbound_calls_per_destination=2)}
    async with (
        open_stores("memory://", shard_count=1, serving=True) as stores,
        serving(stores, clustered=False, **settings) as stage,
        receiving() as healthy,
    ):
        given = [receiver.callback()] * 5 + [healthy.callback()]
        run = await start_idle(stage, c.complete(), completion_callbacks=given)

        async def is_drained():
            return not await stores.executions.read_tasks(1, Queue.TRANSFER, 0, 10)

        await reach(run, "SCHEDULED " * 5 + "SUCCEEDED")
        await eventually(is_drained)
        for _ in range(2):
            await receiver.next()
        assert receiver.is_idle()
        for stall in stalls:
            stall.set_result(web.Response())
        await reach(run, "SUCCEEDED " * 6)


async def test_deleting_a_running_workflow_calls_back(stage, receiver):
    run = await start(stage, completion_callbacks=[receiver.callback()])
    await run.call("DeleteWorkflowExecution")
    assert (await receiver.next()).body["message"] == "operation terminated"


async def test_deleting_a_closed_workflow_makes_a_last_call(stage, receiver):
    receiver.replies["a"] = [asyncio.get_running_loop().create_future()]
    given = [receiver.callback()]
    run = await start_idle(stage, c.complete(c.payloads(1)), completion_callbacks=given)
    first = await receiver.next()
    await run.call("DeleteWorkflowExecution")
    assert await receiver.next() == first


async def test_a_failure_that_json_cannot_hold_is_sent_without_its_delay(stage, receiver):
    endless = {"application_failure_info": {"type": "T", "next_retry_delay": {"seconds": 10**13}}}
    failing = c.fail(c.failure("outer") | {"cause": endless})
    await start_idle(stage, failing, completion_callbacks=[receiver.callback()])
    body = (await asyncio.wait_for(receiver.next(), 10)).body
    assert body["cause"]["details"] == {"applicationFailureInfo": {"type": "T"}}


async def test_a_callback_attached_while_the_run_is_closing_is_not_lost(stage, receiver):
    run = await start(stage)
    task = await run.task()
    await start_call(stage, completion_callbacks=[receiver.callback()], **ATTACH)
    await task.complete(c.complete(c.payloads(1))).refused("INVALID_ARGUMENT", "UnhandledCommand")
    await run.step(c.complete(c.payloads(2)))
    assert (await receiver.next()).body == 2


async def test_a_stored_callback_obeys_the_list_as_it_shrinks_and_grows(receiver):
    async with open_stores("memory://", shard_count=1, serving=True) as stores:
        async with serving(stores, clustered=False, allow_outbound=[LOOPBACK]) as stage:
            await start(stage, completion_callbacks=[receiver.callback()])
        async with serving(stores, clustered=False) as stage:
            run = tracked(stage, "")
            await run.terminate()
            await run.described(lambda found: found.callbacks[0].attempt)
            [info] = (await run.describe()).callbacks
        assert "list does not allow" in info.last_attempt_failure.message
        assert receiver.is_idle()
        async with serving(stores, clustered=False, allow_outbound=[LOOPBACK]):
            assert (await receiver.next()).state == "failed"
