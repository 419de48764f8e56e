"""Sticky queues, queries and worker shutdown."""

import asyncio

import pytest
from temporalio.api.workflowservice import v1 as api

from tests.matching.rig import QUEUE, STICKY, child, name_of, now, running, settle
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api.errors import DeadlineExceeded, FailedPrecondition, NotFound
from tt_persist._api.tokens import decode_token
from tt_persist._api.tokens_pb2 import QueryTaskToken
from tt_persist._cluster import matching
from tt_persist._cluster.calls import Target
from tt_persist._cluster.matching_pb2 import DispatchQueryRequest
from tt_persist.tasks import TaskType


def query(rig, to=QUEUE):
    request = DispatchQueryRequest(sticky=to == STICKY)
    request.task.query.query_type = "status"
    return rig.send(matching.DISPATCH_QUERY, to, request, seconds=30)


async def answer(rig, task):
    token = decode_token(QueryTaskToken, task.task_token)
    request = api.RespondQueryTaskCompletedRequest(task_token=task.task_token, error_message="no")
    await rig.send(matching.ANSWER_QUERY, Target(token.namespace_id, token.task_queue), request)


async def shut_down(rig):
    request = api.ShutdownWorkerRequest(
        sticky_task_queue=STICKY.name, task_queue=QUEUE.name, identity="x", worker_instance_key="x"
    )
    for target in (STICKY, QUEUE):
        await rig.send(matching.SHUTDOWN_WORKER, target, request)


@in_virtual_time
async def test_a_sticky_queue_stores_nothing_and_declines_without_a_worker():
    async with running() as rig:
        assert (await rig.add("never polled", STICKY)).declined
        poll = rig.poll_workflow(STICKY)
        await asyncio.sleep(30)
        assert not (await rig.add("one", STICKY)).declined
        assert await name_of(poll) == "one"
        await asyncio.sleep(9)
        assert not (await rig.add("two", STICKY)).declined
        assert await name_of(rig.poll_workflow(STICKY)) == "two"
        await asyncio.sleep(11)
        assert (await rig.add("three", STICKY)).declined
        assert {request.sticky_queue for request in rig.history.requests} == {STICKY.name}
        assert not rig.store.calls


@pytest.mark.parametrize("to", [QUEUE, STICKY])
@in_virtual_time
async def test_a_query_goes_ahead_of_tasks_and_is_answered_once(to):
    async with running() as rig:
        await rig.poll_workflow(to, seconds=2)
        await rig.add("task", to, task_type=TaskType.WORKFLOW)
        asked = query(rig, to)
        await settle()
        task = await rig.poll_workflow(to)
        assert task.query.query_type == "status"
        await answer(rig, task)
        assert (await asked).answer.error_message == "no"
        with pytest.raises(NotFound):
            await answer(rig, task)


@in_virtual_time
async def test_a_query_with_no_poller_says_so_before_its_deadline():
    async with running() as rig:
        assert not (await query(rig, STICKY)).HasField("answer")
        began = now()
        with pytest.raises(FailedPrecondition, match="no poller seen for task queue recently"):
            await query(rig)
        assert now() - began == pytest.approx(29)
        assert await name_of(rig.poll_workflow()) == ""


@in_virtual_time
async def test_a_query_that_a_sticky_worker_never_takes_times_out():
    async with running() as rig:
        await rig.poll_workflow(STICKY, seconds=2)
        with pytest.raises(DeadlineExceeded):
            await query(rig, STICKY)


@in_virtual_time
async def test_an_unanswered_query_times_out():
    async with running() as rig:
        poll = rig.poll_workflow()
        with pytest.raises(DeadlineExceeded):
            await query(rig)
        with pytest.raises(NotFound):
            await answer(rig, await poll)


@in_virtual_time
async def test_a_query_follows_its_queue_to_another_host():
    async with running(hosts=2) as rig:
        rig.assign(lambda target: "a")
        asked = query(rig)
        await settle()
        rig.assign(lambda target: "b")
        await answer(rig, await rig.poll_workflow())
        assert (await asked).HasField("answer")


@in_virtual_time
async def test_shutdown_ends_the_polls_of_that_worker_alone():
    async with running(hosts=2, partitions=2) as rig:
        leaving = {"identity": "x", "worker_instance_key": "x"}
        polls = [rig.poll_workflow(STICKY, **leaving), rig.poll_workflow(**leaving)]
        polls += [rig.poll(at, **leaving) for at in (QUEUE, child(1), child(1))]
        staying = rig.poll(child(1), identity="y", worker_instance_key="y")
        await settle()
        began = now()
        await shut_down(rig)
        polls += [rig.poll_workflow(STICKY, **leaving), rig.poll(**leaving)]
        assert [response.ByteSize() for response in await asyncio.gather(*polls)] == [0] * 7
        assert now() == began
        assert (await rig.add("sticky", STICKY)).declined
        assert [poller.identity for poller in (await rig.describe()).pollers] == ["y"]
        await rig.add("one")
        assert await name_of(staying) == "one"


@in_virtual_time
async def test_a_sticky_query_returns_when_its_worker_shuts_down():
    async with running() as rig:
        await rig.poll_workflow(STICKY, seconds=2)
        asked = query(rig, STICKY)
        await settle()
        await shut_down(rig)
        assert not (await asked).HasField("answer")
