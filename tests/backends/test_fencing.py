"""Races between real connections and processes."""

import asyncio
import contextlib
import json
import signal
import sys

import asyncpg
import pytest

from tests.backends import racing
from tt_persist.backends.opening import open_stores
from tt_persist.errors import AlreadyRunning, OwnershipLost, VersionConflict
from tt_persist.execution import Commit, Queue, RunDelete
from tt_persist.tasks import BacklogTask
from tt_persist.testing.contract.samples import (
    EVERYTHING,
    KEY,
    RUN_A,
    RUN_B,
    key_in,
    outcome_of,
    run_write,
    shard_contents,
    start,
    step,
    task_id,
    together,
    uuid_of,
    with_everything,
)

# An owner whose fence is missing is never stopped, and that is how the test then fails.
PATIENCE_SECONDS = 30


@contextlib.asynccontextmanager
async def owner_in_this_process(url, name):
    orders, answers = asyncio.Queue(), asyncio.Queue()
    task = asyncio.create_task(racing.serve_orders(url, name, orders.get, answers.put_nowait))
    task.add_done_callback(answers.put_nowait)
    try:
        yield (lambda: orders.put_nowait(True)), answers.get, None
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


@contextlib.asynccontextmanager
async def owner_in_its_own_process(url, name):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, racing.__file__, url, name, stdin=pipe, stdout=pipe
    )

    async def answer():
        return json.loads(await process.stdout.readline())

    try:
        yield (lambda: process.stdin.write(b"take\n")), answer, process
    finally:
        process.kill()
        await process.communicate()


def soon(awaitable):
    return asyncio.wait_for(awaitable, PATIENCE_SECONDS)


@pytest.mark.parametrize("owner", [owner_in_this_process, owner_in_its_own_process])
async def test_a_thief_finds_exactly_the_acknowledged_writes(sql_url, owner):
    async with owner(sql_url, "a") as first, owner(sql_url, "b") as second:
        old_answer = None
        for turn, (order, answer, _) in enumerate([first, second] * 6):
            order()
            found = await soon(answer())
            if old_answer is not None:
                assert found == await soon(old_answer())
            assert await soon(answer()) == "under way"
            await asyncio.sleep(turn / 1000)
            old_answer = answer


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
async def test_a_stopped_process_blocks_no_take_over(postgres_url):
    async with (
        open_stores(postgres_url) as stores,
        owner_in_its_own_process(postgres_url, "frozen") as (order, answer, process),
    ):
        for _ in range(5):
            order()
            await soon(answer())
            assert await soon(answer()) == "under way"
            process.send_signal(signal.SIGSTOP)
            found = await soon(racing.Term(stores, "thief").take())
            process.send_signal(signal.SIGCONT)
            assert found == await soon(answer())


async def test_a_killed_process_loses_no_acknowledged_write(sql_url):
    script = f"""
import asyncio, itertools
from tt_persist.backends.opening import open_stores
from tt_persist.testing.contract.samples import *
async def main():
    async with open_stores({sql_url!r}) as stores:
        lease = await stores.executions.take_shard(1, "doomed")
        async def write(numbers):
            for n in numbers:
                commit = start(lease, uuid_of(n), key_in(1, n))
                await stores.executions.commit(with_everything(commit, n))
                print(n, flush=True)
        await asyncio.gather(*map(write, [itertools.count()] * 16))
asyncio.run(main())"""
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, stdout=asyncio.subprocess.PIPE
    )
    try:
        lines = [await soon(process.stdout.readline()) for _ in range(100)]
    finally:
        process.kill()
    lines += (await process.communicate())[0].split(b"\n")[:-1]
    async with open_stores(sql_url) as stores:
        await stores.executions.take_shard(1, "heir")
        runs = [run_id for _, run_id in await stores.executions.list_runs(1, None, EVERYTHING)]
        timers = await stores.executions.read_timers(1, None, EVERYTHING)
    assert {uuid_of(int(line)) for line in lines} <= set(runs)
    assert [uuid_of(timer.fire_at_ns) for timer in timers] == runs


@pytest.fixture
async def rivals(sql_url):
    async with contextlib.AsyncExitStack() as stack:
        opening = [stack.enter_async_context(open_stores(sql_url)) for _ in range(4)]
        yield [stores.executions for stores in await asyncio.gather(*opening)]


async def test_writers_that_share_a_lease_have_one_winner(rivals):
    lease = await rivals[0].take_shard(1, "shared")
    for n in range(15):
        key = key_in(1, n)
        starts = [start(lease, uuid_of(n * 4 + m), key) for m in range(4)]
        outcomes = await together(*(r.commit(c) for r, c in zip(rivals, starts, strict=True)))
        run_id = starts[outcomes.index(None)].pointer.run_id
        assert [e.run_id for e in outcomes if isinstance(e, AlreadyRunning)] == [run_id] * 3

        quiet = run_write(run_id, 1)._replace(version=2, events=[])
        updates = [with_everything(Commit(lease, key, [quiet]), n * 4 + m) for m in range(4)]
        updates[n % 4] = updates[n % 4]._replace(runs=[], delete=RunDelete(run_id, 1))
        outcomes = await together(*(r.commit(c) for r, c in zip(rivals, updates, strict=True)))
        assert sum(isinstance(outcome, VersionConflict) for outcome in outcomes) == 3
        assert (await rivals[0].load_run(1, key, run_id) is None) == (outcomes[n % 4] is None)
        assert len(await rivals[0].read_timers(1, None, EVERYTHING)) == n + 1


class Gate:
    """Holds a Postgres lock, so that statements can be caught after their snapshot is taken."""

    def __init__(self, connection):
        self.connection = connection

    async def hold(self, sql):
        await self.connection.execute(f"BEGIN; {sql}")

    async def catch(self, write):
        """Begin a write, and return its task once it waits, directly or not, behind the gate."""
        before = await self._waiting()
        task = asyncio.create_task(outcome_of(write))
        async with asyncio.timeout(PATIENCE_SECONDS):
            while await self._waiting() == before:
                assert not task.done(), "the write did not wait"
                await asyncio.sleep(0.005)
        return task

    async def open(self):
        await self.connection.execute("COMMIT")

    def _waiting(self):
        return self.connection.fetchval(
            """WITH RECURSIVE behind (pid) AS (
                SELECT pg_backend_pid() UNION SELECT l.pid FROM pg_locks l, behind
                WHERE NOT l.granted AND behind.pid = ANY (pg_blocking_pids(l.pid)))
            SELECT count(*) FROM behind"""
        )


@pytest.fixture
async def gated(postgres_url, postgres_server_url):
    async with open_stores(postgres_url) as one, open_stores(postgres_url) as other:
        settings = {"search_path": postgres_url.rpartition("schema=")[2]}
        connection = await asyncpg.connect(postgres_server_url, server_settings=settings)
        yield one, other, Gate(connection)
        await connection.close()


async def test_a_take_over_waits_for_a_write_that_passed_the_fence(gated):
    old, new, gate = gated
    lease = await old.executions.take_shard(1, "old")
    queue_lease = (await old.tasks.take_queue(racing.QUEUE, "old")).lease
    await old.executions.commit(with_everything(start(lease), 1))
    await old.tasks.append(queue_lease, [BacklogTask(0, task_id(queue_lease, 1), b"")])

    for table, write in (
        ("tt_runs", lambda lease: old.executions.commit(step(lease, 2))),
        ("tt_queue_tasks", lambda lease: old.executions.acknowledge_tasks(lease, 0, EVERYTHING)),
    ):
        await gate.hold(f"SELECT FROM {table} FOR UPDATE")
        writing = await gate.catch(write(lease))
        taking = await gate.catch(new.executions.take_shard(1, "new"))
        await gate.open()
        assert await writing is None
        lease = await taking

    await gate.hold("SELECT FROM tt_backlog FOR UPDATE")
    writing = await gate.catch(old.tasks.acknowledge(queue_lease, 0, EVERYTHING))
    taking = await gate.catch(new.tasks.take_queue(racing.QUEUE, "new"))
    await gate.open()
    assert await writing is None and (await taking).backlog == {}


async def test_a_write_that_waits_for_a_take_over_is_refused(gated):
    old, _, gate = gated
    lease = await old.executions.take_shard(1, "old")
    queue_lease = (await old.tasks.take_queue(racing.QUEUE, "old")).lease
    await gate.hold(
        "UPDATE tt_shards SET range_id = 2, owner = 'new';"
        "UPDATE tt_task_queues SET range_id = 2, owner = 'new'"
    )
    writes = [
        await gate.catch(write)
        for write in (
            old.executions.commit(start(lease)),
            old.executions.acknowledge_tasks(lease, Queue.TRANSFER, EVERYTHING),
            old.tasks.append(queue_lease, [BacklogTask(0, task_id(queue_lease, 1), b"")]),
            old.tasks.acknowledge(queue_lease, 0, EVERYTHING),
            old.tasks.save_settings(queue_lease, b"stale"),
            old.tasks.delete_queue(queue_lease),
        )
    ]
    await gate.open()
    for outcome in await asyncio.gather(*writes):
        assert isinstance(outcome, OwnershipLost) and outcome.owner == "new"


RIVAL_COMMITS = {
    "update": lambda lease: Commit(
        lease, KEY, [run_write(RUN_A, 2)._replace(version=3, events=[])]
    ),
    "delete": lambda lease: Commit(lease, KEY, delete=RunDelete(RUN_A, 2)),
    "follow with B": lambda lease: start(lease, RUN_B, after=RUN_A),
    "follow with C": lambda lease: start(lease, uuid_of(0xC), after=RUN_A),
}


@pytest.mark.parametrize(
    "names",
    [
        ("update", "update"),
        ("update", "delete"),
        ("delete", "update"),
        ("delete", "delete"),
        ("follow with B", "follow with C"),
        ("follow with B", "delete"),
    ],
    ids=" then ".join,
)
async def test_commits_from_one_snapshot_act_as_if_serial(gated, names):
    async def prepare(store):
        lease = await store.take_shard(1, "shared")
        await store.commit(start(lease))
        await store.commit(step(lease, 2, is_open=False))
        return [with_everything(RIVAL_COMMITS[name](lease), n) for n, name in enumerate(names)]

    async def one_after_the_other(order):
        async with open_stores("memory://") as serial:
            store = serial.executions
            commits = await prepare(store)
            outcomes = {n: type(await outcome_of(store.commit(commits[n]))) for n in order}
            return [outcomes[0], outcomes[1]], await shard_contents(store)

    one, other, gate = gated
    commits = await prepare(one.executions)
    await gate.hold("SELECT FROM tt_runs FOR UPDATE; SELECT FROM tt_current_runs FOR UPDATE")
    first = await gate.catch(one.executions.commit(commits[0]))
    second = await gate.catch(other.executions.commit(commits[1]))
    await gate.open()
    result = [type(await first), type(await second)], await shard_contents(one.executions)
    assert result in (await one_after_the_other([0, 1]), await one_after_the_other([1, 0]))
