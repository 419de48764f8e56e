"""Running workflows move from SQLite to Postgres and to more shards, and all finish."""

import os
from collections import Counter

from tests.operations.support import kill_during, reports
from tests.operations.workload import catch, finish, flows, for_each, serving_in_the_past, working
from tests.schedules.support import until
from tt_persist import Server, snapshot
from tt_persist._server.operations.resharding import reshard
from tt_persist.backends.maintenance.copying import copy

WORKFLOWS = int(os.environ.get("TT_PERSIST_JOURNEY_WORKFLOWS", "60"))


async def test_caught_workflows_are_copied_resharded_and_finished(sqlite_url, postgres_url):
    modes = flows(WORKFLOWS)
    run_count = len(modes) + 2 * Counter(modes.values())["parent"]
    async with serving_in_the_past(sqlite_url, shards=4) as client:
        await for_each(catch, client, modes)
    caught = await snapshot(sqlite_url)
    assert [run["is_open"] for run in caught["runs"]] == [True] * run_count
    assert await reports(sqlite_url) == []

    await kill_during("copy", sqlite_url, postgres_url)
    assert await snapshot(sqlite_url) == caught
    await copy(sqlite_url, postgres_url)
    assert await snapshot(postgres_url) == caught
    assert await reports(postgres_url) == []

    await kill_during("reshard", postgres_url, "16")
    assert await snapshot(postgres_url) == caught
    assert await reshard(postgres_url, 16) == 4
    assert max(run["shard_id"] for run in (await snapshot(postgres_url))["runs"]) > 8
    assert await reports(postgres_url) == []

    async with Server(postgres_url, shards=16) as server, working(server) as client:
        await for_each(finish, client, modes)
        completed = "ExecutionStatus = 'Completed'"
        await until(lambda: client.count_workflows(completed), lambda n: n.count == run_count)
    assert await reports(postgres_url) == []
