"""No order of commits, deliveries and take-overs loses a task, or repeats a timer's effect."""

import asyncio
import contextlib
import uuid

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.ownership.rig import RUN_ID, in_virtual_time, key, running, until
from tt_persist.errors import OutcomeUnknown
from tt_persist.execution import Queue
from tt_persist.ownership import WrongOwner
from tt_persist.ownership._lease import Lease
from tt_persist.ownership._shard_queues import acknowledger
from tt_persist.ownership._shard_queues.shard_tasks import ShardTasks

STEP_SECONDS = 0.01
WHICH = st.integers(0, 3)
STEP = st.one_of(
    st.tuples(st.just("commit")),
    st.tuples(st.just("begin_commit"), st.sampled_from(["stored", "on its way"])),
    st.tuples(st.just("end_commit"), WHICH, st.sampled_from(["answered", "unknown"])),
    st.tuples(st.just("finish"), WHICH),
    st.tuples(st.just("fail"), WHICH, st.sampled_from(["raise", "cancel", "drop"])),
    st.tuples(st.just("disturb"), st.sampled_from(["restart", "theft", "timer in doubt"])),
)
SCRIPTS = st.lists(STEP, min_size=8, max_size=25)


class Play:
    """One host on one shard. Each commit has a task and a timer, and a name that both bear."""

    def __init__(self, engine):
        self._engine, self._store = engine, engine.stores.executions
        self._stored, self._finished = set(), set()
        self._deliveries, self._in_flight = [], []
        self._holds, self._timers_to_doubt = {}, 0

    async def run(self, script):
        async with asyncio.TaskGroup() as self._group:
            await self._start()
            try:
                for name, *arguments in script:
                    await getattr(self, name)(*arguments)
                    await asyncio.sleep(STEP_SECONDS)
                    await self._check_nothing_is_skipped()
            finally:
                while self._in_flight:
                    await self.end_commit(0, "answered")
            await until(self._drain)
            await self._host.leave()
        await self._check_nothing_is_skipped()
        for name in self._stored:
            run_id = (await self._store.current_run(1, key(name))).run_id
            assert len(await self._store.read_history(1, run_id, 1, 9)) == 1

    async def commit(self):
        await self._commit(str(uuid.uuid4()))

    async def begin_commit(self, how_far):
        name, outcome = str(uuid.uuid4()), asyncio.Future()
        self._holds[name] = (how_far, outcome)
        self._in_flight.append((outcome, self._group.create_task(self._commit(name))))

    async def end_commit(self, which, how):
        if self._in_flight:
            outcome, committing = self._in_flight.pop(which % len(self._in_flight))
            outcome.set_result(how)
            await committing

    async def finish(self, which):
        if self._deliveries:
            async with self._deliveries.pop(which % len(self._deliveries)) as task:
                self._finished.add(task.key.workflow_id)

    async def fail(self, which, how):
        if self._deliveries:
            delivery = self._deliveries.pop(which % len(self._deliveries))
            if how != "drop":
                with contextlib.suppress(asyncio.CancelledError):
                    async with delivery:
                        raise asyncio.CancelledError if how == "cancel" else TimeoutError

    async def disturb(self, how):
        if how == "restart":
            await self._host.leave()
            await self._start()
        elif how == "theft":
            await self._store.take_shard(1, "thief")
        else:
            self._timers_to_doubt += 1

    async def _start(self):
        self._host = await self._engine.start()
        self._host.executions.commit = self._commit_with_faults
        self._host.executions.take_shard = self._take_slowly
        self._group.create_task(self._serve(self._host.owner))

    async def _serve(self, owner):
        async for shard in owner.shards():
            self._group.create_task(self._collect(shard))
            self._group.create_task(self._fire(shard))

    async def _collect(self, shard):
        async for delivery in shard.tasks(Queue.TRANSFER):
            self._deliveries.append(delivery)
            del delivery

    async def _fire(self, shard):
        async for delivery in shard.timers():
            async with delivery as timer, shard.transaction(timer.key) as transaction:
                transaction.update(await transaction.load(), events=[b"fired"])
                transaction.spend_timer(timer)

    async def _commit(self, name):
        with contextlib.suppress(WrongOwner, OutcomeUnknown):
            async with (await self._host.shard()).transaction(key(name)) as transaction:
                transaction.create(name, b"")
                transaction.add_task(Queue.TRANSFER, RUN_ID, name.encode())
                transaction.add_timer(1, name)

    async def _commit_with_faults(self, commit):
        name = commit.key.workflow_id
        how_far, outcome = self._holds.pop(name, ("stored", None))
        if how_far == "on its way":
            await outcome
        await self._store.commit(commit)
        self._stored.add(name)
        if commit.spent_timers and self._timers_to_doubt:
            self._timers_to_doubt -= 1
            raise OutcomeUnknown("the answer was lost")
        if outcome is not None and await outcome == "unknown":
            raise OutcomeUnknown("the answer was lost")

    async def _take_slowly(self, *arguments):
        await asyncio.sleep(STEP_SECONDS / 10)
        return await self._store.take_shard(*arguments)

    async def _check_nothing_is_skipped(self):
        stored = set(self._stored)
        waiting = {data.decode() for data in await self._engine.stored_tasks()}
        assert stored <= waiting | self._finished, "an unfinished task was acknowledged"

    async def _drain(self):
        while self._deliveries:
            await self.finish(0)
        return not (await self._engine.stored_tasks() or await self._engine.stored_timers())


async def play(script, url="memory://"):
    async with running(url) as engine:
        await Play(engine).run(script)


def check(run, examples):
    # Without shrinking, a planted fault is found as quickly as the property passes.
    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[Phase.generate],
    )
    @given(SCRIPTS)
    def holds(script):
        run(script)

    holds()


def check_in_memory():
    check(in_virtual_time(play), examples=150)


@pytest.fixture(autouse=True)
def acknowledge_at_every_step(monkeypatch):
    monkeypatch.setattr(acknowledger, "_MAX_WAIT_SECONDS", STEP_SECONDS / 3)


def test_nothing_is_lost_or_repeated_in_memory():
    check_in_memory()


def test_nothing_is_lost_or_repeated_in_sql(sql_url, monkeypatch):
    monkeypatch.setattr("tt_persist.ownership._owner._HEARTBEATS_PER_TTL", 30)
    check(lambda script: asyncio.run(play(script, sql_url)), examples=6)


def ignoring_commits_in_flight(lease):
    return min(lease._next_task_id, lease._first_id_in_doubt) - 1


def ignoring_unknown_outcomes(lease):
    return min([lease._next_task_id, *lease._committing]) - 1


@pytest.mark.parametrize(
    "fault",
    [
        (Lease, "settled_task_id", ignoring_commits_in_flight),
        (Lease, "settled_task_id", ignoring_unknown_outcomes),
        (ShardTasks, "first_unfinished_id", lambda shard: None),
    ],
    ids=["commit in flight", "unknown outcome", "unfinished task"],
)
def test_the_property_fails_without_any_part_of_the_watermark(monkeypatch, fault):
    monkeypatch.setattr(*fault)
    # A task that is passed over is removed with a later one, or else stays in the table for good.
    caught = pytest.RaisesExc((AssertionError, TimeoutError), match="was acknowledged|^$")
    with pytest.RaisesGroup(caught, allow_unwrapped=True):
        check_in_memory()
