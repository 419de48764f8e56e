"""Nexus task queues, whose tasks wait in memory for a worker and then for its answer."""

import asyncio
from collections import Counter

import pytest
from temporalio.api.nexus.v1 import Request
from temporalio.api.workflowservice import v1 as api

from tests.matching.rig import QUEUE, now, running, settle
from tests.matching.versioned_rig import versioned, worker
from tests.matching.virtual_time import in_virtual_time
from tt_persist._api import errors
from tt_persist._api.limits import KIB, Limits
from tt_persist._api.nexus import timeouts
from tt_persist._api.tokens import decode_token
from tt_persist._api.tokens_pb2 import NexusTaskToken
from tt_persist._cluster import matching, nexus
from tt_persist._cluster.calls import Target
from tt_persist._cluster.nexus_pb2 import AnswerNexusTaskRequest
from tt_persist._roles.matching import partition
from tt_persist.tasks import TaskType

NEXUS = TaskType.NEXUS
LAYOUTS = pytest.mark.parametrize("layout", [{}, {"hosts": 3, "partitions": 3}], ids=["one", "3"])


def dispatch(rig, name="op", seconds=10, data=b"", to=QUEUE, **fields):
    request = Request(start_operation={"operation": name, "payload": {"data": data}}, **fields)
    return rig.send(nexus.DISPATCH_NEXUS_TASK, to, request, seconds, spread=True)


def poll(rig, seconds=70, **fields):
    request = api.PollNexusTaskQueueRequest(**fields)
    return rig.send(nexus.POLL_NEXUS_TASK, QUEUE, request, seconds, spread=True)


def answer(rig, task, at=QUEUE):
    request = AnswerNexusTaskRequest(task_id=decode_token(NexusTaskToken, task.task_token).task_id)
    request.outcome.failure.message = f"{task.request.start_operation.operation} done"
    return rig.send(nexus.ANSWER_NEXUS_TASK, at, request)


def configure(rig, **fields):
    request = api.UpdateTaskQueueConfigRequest(task_queue_type=NEXUS, **fields)
    return rig.send(matching.UPDATE_TASK_QUEUE_CONFIG, QUEUE, request)


def limit_rate(rig, per_second):
    return configure(
        rig, update_queue_rate_limit={"rate_limit": {"requests_per_second": per_second}}
    )


@LAYOUTS
@in_virtual_time
async def test_each_caller_gets_its_own_answer_and_no_task_is_stored(layout):
    async with running(**layout) as rig:
        early = poll(rig)
        await settle()
        calls = [dispatch(rig, name) for name in "abc"]
        tasks = [await early, await poll(rig), await poll(rig)]
        assert [task.request.start_operation.operation for task in tasks] == list("abc")
        for task in reversed(tasks):
            await answer(rig, task)
        assert [(await call).failure.message for call in calls] == ["a done", "b done", "c done"]
        assert rig.store.calls == {"take_queue": 1}
        with pytest.raises(errors.NotFound):
            await answer(rig, tasks[0])


@in_virtual_time
async def test_a_handler_is_told_the_time_that_is_left():
    async with running() as rig:
        call = dispatch(rig, header={timeouts.OPERATION: "1m", "colour": "red"})
        await asyncio.sleep(2)
        header = (await poll(rig)).request.header
        assert timeouts.read(header[timeouts.REQUEST]) == pytest.approx(7, abs=0.01)
        assert timeouts.read(header[timeouts.OPERATION]) == pytest.approx(58, abs=0.01)
        assert header["Request-Timeout"] == header[timeouts.REQUEST]
        assert header["colour"] == "red"
        call.cancel()


@pytest.mark.parametrize("is_taken", [False, True])
@in_virtual_time
async def test_a_task_times_out_just_before_its_deadline_and_is_gone(is_taken):
    async with running() as rig:
        began_at, call = now(), dispatch(rig)
        task = await poll(rig) if is_taken else None
        assert (await call).timed_out
        assert now() - began_at == pytest.approx(9, abs=0.01)
        assert not (await poll(rig)).task_token
        if task is not None:
            with pytest.raises(errors.NotFound, match="already expired"):
                await answer(rig, task)


@in_virtual_time
async def test_a_task_whose_poller_leaves_goes_to_the_next():
    async with running() as rig:
        leaving, staying = poll(rig), poll(rig)
        await settle()
        call = dispatch(rig)
        await asyncio.sleep(0)
        leaving.cancel()
        await answer(rig, await staying)
        assert (await call).failure.message == "op done"


@in_virtual_time
async def test_only_the_tasks_own_namespace_and_queue_can_answer_it():
    async with running() as rig:
        call = dispatch(rig)
        task = await poll(rig)
        for other in (Target("other", QUEUE.name), Target(QUEUE.namespace_id, "other")):
            with pytest.raises(errors.NotFound):
                await answer(rig, task, at=other)
        await answer(rig, task)
        assert (await call).failure.message == "op done"


@in_virtual_time
async def test_waiting_tasks_are_bounded_in_bytes_and_in_number(monkeypatch):
    monkeypatch.setattr(partition, "QUERIES_PER_QUEUE", 3)
    async with running(limits=Limits(waiting_nexus_tasks_bytes=100 * KIB)) as rig:
        others = [Target(QUEUE.namespace_id, name) for name in "abcd"]
        calls = [dispatch(rig, data=bytes(30 * KIB), to=each) for each in others[:3]]
        with pytest.raises(errors.ResourceExhausted, match="their queue's share"):
            await dispatch(rig, to=others[0])
        with pytest.raises(errors.ResourceExhausted, match="filled their memory"):
            await dispatch(rig, data=bytes(30 * KIB), to=others[3])
        calls += [dispatch(rig) for _ in range(3)]
        await settle()
        with pytest.raises(errors.ResourceExhausted, match="already has 3 Nexus tasks"):
            await dispatch(rig)
        await asyncio.gather(*calls)
        assert (await dispatch(rig, data=bytes(90 * KIB))).timed_out


@in_virtual_time
async def test_a_waiting_task_follows_its_queue_and_a_taken_one_is_not_sent_twice():
    async with running(hosts=2) as rig:
        rig.assign(lambda _: "a")
        taken, waiting = dispatch(rig, "taken"), dispatch(rig, "waiting")
        await poll(rig)
        rig.assign(lambda _: "b")
        with pytest.raises(errors.Unavailable, match="moved while a worker had the task"):
            await taken
        await answer(rig, await poll(rig))
        assert (await waiting).failure.message == "waiting done"


@in_virtual_time
async def test_a_worker_is_listed_until_it_shuts_down():
    async with running(hosts=3, partitions=3) as rig:
        waiting = poll(rig, identity="worker", worker_instance_key="key")
        await settle()
        assert [each.identity for each in (await rig.describe(NEXUS)).pollers] == ["worker"]
        assert not (await rig.describe(TaskType.ACTIVITY)).pollers
        began_at = now()
        shutdown = api.ShutdownWorkerRequest(identity="worker", worker_instance_key="key")
        await rig.send(matching.SHUTDOWN_WORKER, QUEUE, shutdown)
        assert not (await waiting).task_token
        assert now() - began_at < 1
        assert not (await rig.describe(NEXUS)).pollers


@pytest.mark.parametrize("build", ["", "v1"])
@in_virtual_time
async def test_the_rate_limit_holds_and_outlives_its_host(build):
    async with versioned(NEXUS) as rig:
        if build:
            await rig.route(current=build)
        await limit_rate(rig, 2)
        await rig.start()
        calls = [dispatch(rig, seconds=30) for _ in range(10)]
        began_at = now()
        for task in await asyncio.gather(*(poll(rig, **worker(build)) for _ in calls)):
            await answer(rig, task)
        assert now() - began_at == pytest.approx(4, abs=0.1)
        assert not any(outcome.timed_out for outcome in await asyncio.gather(*calls))


@in_virtual_time
async def test_a_paused_queue_goes_on_when_its_limit_is_lifted():
    async with running() as rig:
        await limit_rate(rig, 0)
        call, waiting = dispatch(rig), poll(rig)
        await asyncio.sleep(5)
        assert not waiting.done()
        await configure(rig, update_queue_rate_limit={})
        await answer(rig, await waiting)
        assert not (await call).timed_out
        with pytest.raises(errors.InvalidArgument, match="no fairness keys"):
            await configure(rig, set_fairness_weight_overrides={"a": 2})


@in_virtual_time
async def test_a_worker_is_advised_how_many_polls_to_make():
    async with running() as rig:
        calls = [dispatch(rig)]
        await asyncio.sleep(1)
        late, idle = await poll(rig), poll(rig)
        await asyncio.sleep(2)
        calls.append(dispatch(rig))
        advice = [each.poller_scaling_decision for each in (late, await idle)]
        assert [each.poll_request_delta_suggestion for each in advice] == [1, -1]
        await asyncio.gather(*calls)


@LAYOUTS
@in_virtual_time
async def test_a_waiting_task_goes_to_the_version_that_becomes_current(layout):
    async with versioned(NEXUS, **layout) as rig:
        old, new = poll(rig, **worker("v1")), poll(rig, **worker("v2"))
        call = dispatch(rig)
        await asyncio.sleep(1)
        assert sorted(build for _, build, _ in rig.history.registrations) == ["v1", "v2"]
        assert not old.done() and not new.done()
        await rig.route(current="v2")
        await answer(rig, await new)
        assert not (await call).timed_out
        assert not (await old).task_token
        assert [each.identity for each in (await rig.describe_version("v1")).pollers] == [
            "worker-v1"
        ]


@in_virtual_time
async def test_a_ramp_takes_its_share_of_the_tasks():
    async with versioned(NEXUS) as rig:
        await rig.route(current="v1", ramping="v2", percentage=25)
        calls, taken = [dispatch(rig, seconds=60) for _ in range(400)], Counter()
        for build in ("", "v1", "v2"):
            while (await poll(rig, seconds=4, **worker(build))).task_token:
                taken[build] += 1
        assert taken["v1"] + taken["v2"] == 400
        assert 70 < taken["v2"] < 130
        await asyncio.gather(*calls)
