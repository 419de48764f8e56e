"""What History keeps for runs, for waiting calls and for its tasks stays within its bounds."""

import asyncio
import contextlib
import gc

import pytest
from google.protobuf.message import Message

from tests.history.stage import activities, staged
from tests.rpc.waiting import eventually
from tests.scenarios import commands
from tt_persist._api.errors import (
    AlreadyExists,
    DeadlineExceeded,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
)
from tt_persist._api.limits import KIB, MIB
from tt_persist._kinds.workflow.api.updates import UPDATE_WITH_START, UPDATE_WORKFLOW
from tt_persist._kinds.workflow.api.workflow_tasks import RESET_STICKY_QUEUE
from tt_persist._kinds.workflow.api.workflows import QUERY_WORKFLOW, TERMINATE_WORKFLOW
from tt_persist._kinds.workflow.calls import RECORD_CHILD_CLOSED, SIGNAL_FROM_WORKFLOW
from tt_persist._runtime.deadlines import deadline

LARGE = commands.blob(500)
COUNT = 16


def large_bytes():
    """The size of all the large byte strings and messages in the process, garbage included.

    The allocator of messages cannot be traced, and the process's size is too noisy to judge by.
    """
    sizes, holders = {}, gc.get_objects()
    while holders:
        for held in gc.get_referents(holders.pop()):
            kind = type(held)
            if kind is bytes:
                sizes[id(held)] = len(held)
            elif kind in (dict, tuple) and not gc.is_tracked(held):
                holders.append(held)
            elif Message in kind.__mro__ and kind is not Message:
                sizes[id(held)] = held.ByteSize()
    return sum(size for size in sizes.values() if size > 16 * KIB)


@pytest.fixture
def growth():
    """`large_bytes` of what the test makes. Only reference counts free anything meanwhile."""
    gc.collect()
    gc.freeze()
    gc.disable()
    yield large_bytes
    gc.enable()
    gc.unfreeze()


def update():
    request = {"meta": {"update_id": "u"}, "input": {"name": "set", "args": LARGE}}
    accepted = "UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED"
    return {"request": request, "wait_policy": {"lifecycle_stage": accepted}}


@contextlib.asynccontextmanager
async def waiting(stage, calls):
    """Leave the calls waiting. Those that are refused at once are done."""
    tasks = []
    for call in calls:
        tasks.append(asyncio.create_task(call))
        await asyncio.sleep(0)
        # It takes the workflow's lock behind the call.
        await stage.call(RESET_STICKY_QUEUE, str(len(tasks) - 1))
    del call
    yield tasks
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_closed_runs_keep_no_events_beyond_the_bound(sqlite_url, growth):
    async with staged(sqlite_url, background=False, cache_bytes=MIB) as stage:
        for name in map(str, range(COUNT)):
            scheduled = activities(64, lambda _, name=name: name, input=commands.blob(10))
            task = await stage.answer_and_go_on(await stage.begin(name), *scheduled)
            await stage.cluster.settle()
            await stage.poll_activity(name)
            await stage.answer(task, commands.complete())
        del task, scheduled
        assert growth() < 2 * MIB


async def refuse_a_completion(stage, name):
    task = await stage.begin(name)
    with pytest.raises(InvalidArgument):
        await stage.answer(task, commands.marker(value=LARGE), commands.timer(""))


async def refuse_a_second_start(stage, name):
    await stage.start(name)
    with pytest.raises(AlreadyExists):
        await stage.start(name, request_id="second", input=LARGE)


async def abort_an_update(stage, name):
    async def ask():
        with pytest.raises(NotFound, match="aborted"):
            await stage.call(UPDATE_WORKFLOW, name, **update())

    await stage.start(name)
    await asyncio.gather(ask(), stage.call(TERMINATE_WORKFLOW, name))


async def refuse_an_update_with_start(stage, name):
    await stage.start(name)
    start = {"request_id": "second", "input": LARGE}
    operations = [{"start_workflow": start}, {"update_workflow": update()}]
    with pytest.raises(AlreadyExists):
        await stage.call(UPDATE_WITH_START, name, operations=operations)


@pytest.mark.parametrize(
    "refuse",
    [refuse_a_completion, refuse_a_second_start, abort_an_update, refuse_an_update_with_start],
)
async def test_a_refused_request_is_freed_with_its_call(sqlite_url, growth, refuse):
    async with staged(sqlite_url, background=False, cached_workflows=0) as stage:
        for number in range(COUNT):
            await refuse(stage, str(number))
        assert growth() < 2 * MIB


async def test_awaiting_a_result_keeps_nothing_of_the_run(sqlite_url, growth):
    names = [str(number) for number in range(COUNT)]
    async with staged(sqlite_url, background=False, cache_bytes=MIB) as stage:
        for name in names:
            await stage.start(name)
        async with waiting(stage, map(stage.await_result, names)) as results:
            for name in names:
                await stage.signal(name, input=LARGE)
            assert growth() < 2 * MIB
            await stage.call(TERMINATE_WORKFLOW, "0")
            (closing,) = (await results[0]).history.events
            assert closing.HasField("workflow_execution_terminated_event_attributes")


async def test_updates_that_nobody_waits_for_count_in_the_cache(sqlite_url, growth):
    async with staged(sqlite_url, background=False, cache_bytes=MIB) as stage:
        for name in map(str, range(COUNT)):
            await stage.start(name)
            outer = deadline.set(asyncio.get_running_loop().time())
            with pytest.raises(DeadlineExceeded):
                await stage.call(UPDATE_WORKFLOW, name, **update())
            deadline.reset(outer)
        assert growth() < 2 * MIB


async def test_the_runs_that_calls_wait_on_are_bounded(sqlite_url):
    names, memo = [str(number) for number in range(COUNT)], {"fields": {"m": LARGE["payloads"][0]}}
    async with staged(sqlite_url, background=False, waited_runs_bytes=2 * MIB) as stage:
        for name in names:
            await stage.start(name, memo=memo)
        for _ in range(2):  # The room comes back.
            queries = (stage.call(QUERY_WORKFLOW, name) for name in names)
            async with waiting(stage, queries) as calls:
                await eventually(calls[-1].done)
                refusals = [type(call.exception()) for call in calls if call.done()]
                assert set(refusals) == {ResourceExhausted}
                assert 0 < len(calls) - len(refusals) <= 4


async def test_the_large_runs_that_calls_work_on_are_bounded(monkeypatch):
    monkeypatch.setattr("tt_persist._roles.history.cache._MAX_LOADED_BYTES", 2 * MIB)
    names, memo = [str(number) for number in range(COUNT)], {"fields": {"m": LARGE["payloads"][0]}}
    may_commit = asyncio.Event()

    async def commit_later(commit):
        await may_commit.wait()
        return await commit()

    async with staged(background=False, cached_workflows=0) as stage:
        await stage.start("small")
        for name in names:
            await stage.start(name, memo=memo)
        for _ in range(2):  # The room comes back.
            may_commit.clear()
            held = stage.store.faults["commit"] = [commit_later] * (COUNT + 1)
            calls = [asyncio.create_task(stage.signal(name)) for name in [*names, "small"]]
            await eventually(lambda c=calls, h=held: len(h) == sum(call.done() for call in c))
            may_commit.set()
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            refused = [isinstance(each, ResourceExhausted) for each in outcomes]
            assert refused == [False] * 4 + [True] * (COUNT - 4) + [False]


async def test_the_queries_that_wait_for_a_worker_are_bounded(sqlite_url):
    async with staged(sqlite_url, background=False, waiting_queries_bytes=2 * MIB) as stage:
        await stage.answer(await stage.begin("a", input=LARGE))
        for _ in range(2):  # The room comes back.
            calls = [asyncio.create_task(stage.call(QUERY_WORKFLOW, "a")) for _ in range(9)]
            await eventually(lambda calls=calls: sum(call.done() for call in calls) >= 5)
            for call in calls:
                call.cancel()
            outcomes = await asyncio.gather(*calls, return_exceptions=True)
            assert sum(isinstance(each, ResourceExhausted) for each in outcomes) == 5


async def report_to_parents(stage, name):
    await stage.answer(await stage.begin(name), commands.child(f"{name}/child"))
    await stage.answer(await stage.poll(f"{name}/child"), commands.complete(LARGE))


async def signal_others(stage, name):
    await stage.answer(await stage.begin(name), commands.signal_external("other", input=LARGE))


@pytest.mark.parametrize(
    ("send", "method"),
    [
        (report_to_parents, RECORD_CHILD_CLOSED),
        (signal_others, SIGNAL_FROM_WORKFLOW),
    ],
)
async def test_payloads_on_their_way_to_other_runs_are_bounded(
    sqlite_url, growth, monkeypatch, send, method
):
    monkeypatch.setattr("tt_persist.ownership._shard_queues.immediate_queue._MAX_HELD_BYTES", MIB)
    monkeypatch.setattr("tt_persist._kinds.workflow.effects.delivery._MAX_CARRIED_BYTES", MIB)
    arrived, is_open = [], asyncio.Event()

    async def receive_slowly(target, request):
        await is_open.wait()
        arrived.append(target)
        return method.response_type()

    async with staged(sqlite_url, cached_workflows=0) as stage:
        stage.handlers()[method] = receive_slowly
        for number in range(COUNT):
            await send(stage, str(number))
        assert growth() < 10 * MIB
        is_open.set()
        await eventually(lambda: len(arrived) == COUNT)
