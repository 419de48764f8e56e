"""`tt-persist db` and the server, on the database of an engine that is not the server's."""

import pytest

from tests.backends.raw import run_raw
from tests.operations.support import of_run, reports, rows_by_table, run_of
from tests.operations.test_commands import db
from tt_persist import Server, StartupError, open_stores, snapshot
from tt_persist._server.ids import new_id
from tt_persist._server.operations.resharding import reshard
from tt_persist.backends.maintenance.copying import copy
from tt_persist.errors import InvalidRequest
from tt_persist.execution import (
    Commit,
    Queue,
    RecordBatch,
    StreamWrite,
    TimerTask,
    WorkflowKey,
    shard_of,
)
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.ownership import _engines, join
from tt_persist.tasks import BacklogTask, TaskQueueKey, TaskType
from tt_persist.testing import Cluster
from tt_persist.testing.contract.samples import key_in, start, task_id, uuid_of, with_everything
from tt_persist.visibility import Attribute, VisibilityRecord

REGISTERED = Namespace(new_id(), "jobs", 1, search_attributes={"team": AttributeType.KEYWORD})
UNREGISTERED_ID = uuid_of(0xF00D)
KEYS = [
    WorkflowKey(namespace_id, "job", kind)
    for namespace_id in (REGISTERED.id, UNREGISTERED_ID)
    for kind in (0, 3, 100)
]
RUNS = {key: uuid_of(n) for n, key in enumerate(KEYS, 1)}
STATES = [b'{"paid": false}', b"", b"\n\x03job"]
"""One is no protobuf, and two are."""


async def add_runs(stores, runs=RUNS):
    store = stores.executions
    for n, (key, run_id) in enumerate(runs.items()):
        lease = await store.take_shard(shard_of(*key[:2], store.shard_count), "engine")
        commit = with_everything(start(lease, run_id, key), n)
        run = commit.runs[0]._replace(state=STATES[n % len(STATES)])
        records = [StreamWrite(run_id, RecordBatch(m, m + 1, b"record")) for m in (4, 5, 6)]
        pointer = commit.pointer if n % 2 else None
        await store.commit(commit._replace(runs=[run], pointer=pointer, streams=records))


async def add_backlog(stores, namespace_id=REGISTERED.id, priority=0):
    key = TaskQueueKey(namespace_id, "emails", TaskType.ACTIVITY)
    lease = (await stores.tasks.take_queue(key, "engine")).lease
    await stores.tasks.append(lease, [BacklogTask(priority, task_id(lease, 1), b"\xff mail")])


async def add_listing(stores, namespace_id=REGISTERED.id):
    """Add a record of a run that is not stored."""
    team = Attribute("team", AttributeType.KEYWORD, "red")
    record = VisibilityRecord(namespace_id, uuid_of(99), 1, "archived", 1, 1, attributes=[team])
    await stores.visibility.write([record])


async def add_timer(stores):
    lease, key = await stores.executions.take_shard(1, "engine"), key_in(1, "alarm")
    timer = TimerTask(5, task_id(lease, 1), key, uuid_of(99))
    await stores.executions.commit(Commit(lease, key, timers=[timer]))


async def fill(url):
    async with open_stores(url) as stores:
        await stores.namespaces.create(REGISTERED)
        await add_runs(stores)
        await add_backlog(stores)
        await add_backlog(stores, UNREGISTERED_ID, priority=3)
        await add_listing(stores)


async def test_a_check_finds_no_damage_and_says_what_it_could_not_check(sql_url):
    await fill(sql_url)
    checked = await db("check", "--db", sql_url)
    assert checked.exit_code == 0
    assert checked.stdout.startswith(
        "Checked 6 runs: no damage.\nNot a server's: 2 backlog tasks, 6 runs, 6 streams, "
        "12 tasks, 6 timers, 1 visibility record."
    )


@pytest.mark.parametrize("add", [add_runs, add_listing, add_timer])
async def test_neither_a_repair_nor_a_server_changes_a_row(sqlite_url, add):
    namespace = Namespace(uuid_of(7), "jobs", 1)
    async with open_stores(sqlite_url) as stores:
        await stores.namespaces.create(namespace)
        await (add(stores, namespace.id) if add is add_listing else add(stores))
    before = rows_by_table(sqlite_url)
    assert await reports(sqlite_url, repair=True) == []
    with pytest.raises(StartupError, match="of another engine, which a server would destroy"):
        async with Server(sqlite_url):
            pass
    assert rows_by_table(sqlite_url) == before


async def test_a_server_is_refused_where_one_has_run_before_the_engine(sql_url):
    async with Server(sql_url):
        pass
    async with Server(sql_url):
        pass
    await fill(sql_url)
    assert await reports(sql_url, repair=True) == []
    with pytest.raises(StartupError, match="holds tasks or timers of another engine"):
        async with Server(sql_url):
            pass


async def test_a_program_that_keeps_runs_and_backlogs_shares_its_database_with_a_server(sql_url):
    async with open_stores(sql_url) as stores:
        store, key = stores.executions, WorkflowKey(UNREGISTERED_ID, "order-1")
        shard_id = shard_of(*key[:2], store.shard_count)
        commit = start(await store.take_shard(shard_id, "host-a"), uuid_of(1), key)
        await store.commit(commit._replace(runs=[commit.runs[0]._replace(state=b"new")]))
        await add_backlog(stores, UNREGISTERED_ID)
        for _ in range(2):
            async with Server(sql_url):
                assert (await store.load_run(shard_id, key, uuid_of(1))).state == b"new"
        (queue,) = await stores.tasks.list_queues(None, 9)
        assert len(await stores.tasks.read(queue, 0, 0, 9)) == 1


async def test_a_snapshot_shows_all_of_a_joined_engines_backlog_as_bytes(sql_url):
    async with open_stores(sql_url) as stores, join(stores, engine="jobs", address="a") as owner:
        backlog = await owner.backlog(TaskQueueKey(owner.namespace.id, "mail", TaskType.ACTIVITY))
        for priority in (0, 3, 7, 255):
            await backlog.append(b"\n\x03job", priority=priority)
    assert [(row["priority"], row["task"]) for row in (await snapshot(sql_url))["backlog"]] == [
        (priority, {"base64": "CgNqb2I="}) for priority in (0, 3, 7, 255)
    ]


@pytest.mark.parametrize("priority", [0, 3, 900])
async def test_housekeeping_leaves_a_backlog_that_was_added_beside_a_server(priority):
    async with Cluster(frontend=0, worker=1, background=False) as cluster:
        tasks = cluster.stores.tasks
        await cluster.stores.namespaces.create(REGISTERED)
        await tasks.take_queue(TaskQueueKey(UNREGISTERED_ID, "orphan", TaskType.ACTIVITY), "host")
        for namespace_id in (REGISTERED.id, UNREGISTERED_ID):
            await add_backlog(cluster.stores, namespace_id, priority)
        await cluster.settle()
        keys = await tasks.list_queues(None, 9)
        assert [key.name for key in keys] == ["emails", "emails"]
        assert all([await tasks.read(key, priority, 0, 9) for key in keys])


async def test_an_engine_that_has_joined_may_store_anything(specimen_file_url):
    """Even bytes that look like a server's, whose tasks a repair would otherwise restore."""
    async with open_stores(specimen_file_url) as stores:
        await stores.namespaces.create(Namespace(_engines._NAMESPACE_ID, "jobs", 0))
    run_raw(specimen_file_url, "DELETE FROM tt_timers")
    assert await reports(specimen_file_url, repair=True) == []


@pytest.mark.parametrize(
    ("sql", "problems"),
    [
        ("UPDATE tt_runs SET checksum = ~checksum", {"corrupt_state"}),
        ("UPDATE tt_entries SET data = run_id", {"corrupt_state"}),
        ("DELETE FROM tt_events", {"broken_history"}),
        ("UPDATE tt_stream_records SET data = stream_uid", {"broken_stream"}),
        ("DELETE FROM tt_stream_records WHERE from_offset = 5", {"broken_stream"}),
        ("DELETE FROM tt_visibility_terms", {"stale_listing"}),
        ("UPDATE tt_timers SET shard_id = shard_id % 4 + 1", {"wrong_shard"}),
        ("UPDATE tt_queue_tasks SET kind = -1", {"corrupt_row"}),
        ("DELETE FROM tt_runs", {"pointer_to_nothing", "rows_without_run"}),
    ],
)
async def test_its_damage_is_found_and_left_for_the_engine(sqlite_url, sql, problems):
    await fill(sqlite_url)
    run_raw(sqlite_url, sql)
    before = rows_by_table(sqlite_url)
    checked = await db("check", "--db", sqlite_url, "--repair")
    assert checked.exit_code == 1
    assert {line.partition(":")[0] for line in checked.stdout.splitlines()[:-2]} == problems
    assert rows_by_table(sqlite_url) == before


async def test_a_servers_damage_is_repaired_beside_an_engines_rows(specimen_file_url):
    url = specimen_file_url
    run = await run_of(url, "sleeping-0")
    async with open_stores(url) as stores:
        default = await stores.namespaces.get("default")
        await add_runs(stores, {WorkflowKey(default.id, "job", 100): uuid_of(50)})
    await fill(url)
    whole = rows_by_table(url)
    run_raw(url, f"DELETE FROM tt_timers WHERE {of_run(url, run)}")
    repaired = await reports(url, repair=True)
    assert [(each.damage.problem, each.outcome) for each in repaired] == [
        ("missing_timer", "repaired")
    ]
    assert rows_by_table(url) | {"tt_shards": None} == whole | {"tt_shards": None}


async def test_a_copy_and_a_reshard_keep_every_byte_and_each_timers_key(sql_url, tmp_path):
    async def contents(url):
        async with open_stores(url) as stores:
            store, found = stores.executions, {}
            for key, run_id in RUNS.items():
                shard_id = shard_of(*key[:2], store.shard_count)
                tasks = await store.read_tasks(shard_id, Queue.TRANSFER, 0, 99)
                found[key] = (
                    await store.load_run(shard_id, key, run_id),
                    await store.current_run(shard_id, key),
                    await store.read_history(shard_id, run_id, 1, 99),
                    await store.read_stream(shard_id, run_id, 0, 99, 99),
                    [
                        timer
                        for timer in await store.read_timers(shard_id, None, 99)
                        if timer.key == key
                    ],
                    [task._replace(task_id=0) for task in tasks if task.key == key],
                )
            return found, (await snapshot(stores))["backlog"]

    await fill(sql_url)
    before, copy_url = await contents(sql_url), f"sqlite:///{tmp_path}/copy.db"
    await reshard(sql_url, 7)
    await copy(sql_url, copy_url)
    assert await contents(copy_url) == before
    assert await reports(copy_url) == []


async def test_a_reshard_that_would_join_timers_of_one_key_is_refused(sql_url):
    async with open_stores(sql_url, shard_count=2) as stores:
        for shard_id in (1, 2):
            lease = await stores.executions.take_shard(shard_id, "engine")
            commit = start(lease, uuid_of(shard_id), key_in(shard_id, "twin"))
            await stores.executions.commit(with_everything(commit, 1))
    before = await snapshot(sql_url)
    with pytest.raises(
        InvalidRequest, match=r"tt_timers .* a multiple of 2 shards keeps them apart"
    ):
        await reshard(sql_url, 1)
    assert await snapshot(sql_url) == before
    await reshard(sql_url, 6)
    assert len((await snapshot(sql_url))["timers"]) == 2


async def test_a_snapshot_shows_its_bytes_as_they_are(sqlite_url):
    await fill(sqlite_url)
    runs = {run["run_id"]: run for run in (await snapshot(sqlite_url))["runs"]}
    assert [run for run in runs.values() if "damage" in run] == []
    assert runs[RUNS[KEYS[0]]]["state"] == {"base64": "eyJwYWlkIjogZmFsc2V9"}
    assert runs[RUNS[KEYS[2]]]["kind"] == "KIND 100"
