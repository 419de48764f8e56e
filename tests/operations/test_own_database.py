"""A server's database is never taken for another engine's, however odd or damaged it is."""

import pytest

from tests.backends.raw import run_raw
from tests.operations.support import KEPT_FILES, open_kept, reports
from tt_persist import Server, open_stores
from tt_persist._kinds.base.run_pb2 import StoredState
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowState
from tt_persist._server.authorship import refuse_unmarked_engine
from tt_persist._server.ids import new_id
from tt_persist.execution import Commit, Kind, TimerTask
from tt_persist.hosts import ClockRecord
from tt_persist.namespaces import Namespace
from tt_persist.testing.contract.samples import key_in, start, task_id, uuid_of

DEFAULT = Namespace(new_id(), "default", 1)
NEWER_FIELD = b"\xf8\x07\x01"
WORKFLOW = WorkflowState(status=1, workflow_type="Order").SerializeToString()


async def add(stores, key, state=None, *, has_timer=True):
    """Store a run with this state, if any, and a timer that names it."""
    lease, run_id = await stores.executions.take_shard(1, "host"), new_id()
    commit = Commit(lease, key)
    if state is not None:
        commit = start(lease, run_id, key)
        commit = commit._replace(runs=[commit.runs[0]._replace(state=state)])
    timers = [TimerTask(1 << 62, task_id(lease, 1), key, run_id)] if has_timer else []
    await stores.executions.commit(commit._replace(timers=timers))


async def serve(database):
    async with Server(database) as server:
        assert server.address


@pytest.mark.parametrize(
    ("kind", "state"),
    [
        (99, StoredState(body=b"\x0a\x03new").SerializeToString()),
        (Kind.WORKFLOW, StoredState(body=WORKFLOW).SerializeToString() + NEWER_FIELD),
    ],
    ids=["a newer kind", "a newer envelope"],
)
async def test_a_server_starts_on_what_a_later_release_has_stored(kind, state):
    async with open_stores("memory://") as stores:
        await stores.namespaces.create(DEFAULT)
        await add(stores, key_in(1, "a", DEFAULT.id)._replace(kind=kind), state)
        await serve(stores)


async def test_a_deleted_runs_timer_is_not_blamed_on_a_program_that_shares_the_shard():
    async with open_stores("memory://") as stores:
        await stores.namespaces.create(DEFAULT)
        await add(stores, key_in(1, "order", uuid_of(7)), b"{}", has_timer=False)
        await add(stores, key_in(1, "deleted", DEFAULT.id))
        await serve(stores)


async def test_a_server_starts_after_every_namespace_has_been_deleted(sqlite_url):
    async with open_stores(sqlite_url) as stores:
        await stores.clock.write(ClockRecord(1, 0, 0))
        await add(stores, key_in(1, "deleted", DEFAULT.id))
    await serve(sqlite_url)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE tt_runs SET checksum = ~checksum",
        "UPDATE tt_runs SET state = x'ff00ff'",
        "UPDATE tt_runs SET namespace_id = x'00'",
        "UPDATE tt_timers SET workflow_id = x'ff'",
        "UPDATE tt_queue_tasks SET namespace_id = x'00'",
        "INSERT INTO tt_namespaces VALUES (randomblob(16), x'61', 1, x'ff')",
        f"DELETE FROM tt_runs WHERE kind <> {Kind.SCHEDULE:d}",
    ],
)
async def test_a_damaged_file_is_still_served_and_its_damage_reported(damage, tmp_path):
    url = await open_kept(KEPT_FILES[0], tmp_path)
    run_raw(url, damage)
    async with open_stores(url) as stores:
        await refuse_unmarked_engine(stores)
    assert await reports(url)


async def test_a_file_of_the_first_release_is_repaired_though_it_has_no_run(tmp_path):
    url = await open_kept(KEPT_FILES[0], tmp_path)
    for table in ("runs", "entries", "events", "stream_records"):
        run_raw(url, f"DELETE FROM tt_{table}")
    repaired = {each.damage.problem for each in await reports(url, repair=True)}
    assert {"pointer_to_nothing", "listing_without_run"} <= repaired
    assert await reports(url) == []
