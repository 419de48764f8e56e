import subprocess
import sys
from pathlib import Path

import pytest
from tt_persist import open_stores
from tt_persist.testing.postgres import find_postgres, fresh_schema

JOBS = 200


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'jobs.db'}"
    else:
        with find_postgres() as server_url, fresh_schema(server_url) as schema_url:
            yield schema_url


@pytest.fixture
def output(url):
    command = [sys.executable, Path(__file__).with_name("run.py"), "--db", url, "--verbose"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return done.stdout.splitlines()


async def test_every_effect_commits_once_though_each_host_is_frozen_and_killed(url, output):
    both = "shards are with first and second"
    assert output == [
        both,
        *("freezing first", "shards are with second", both),
        *("killing first", "shards are with second", both),
        *("freezing second", "shards are with first", both),
        *("killing second", "shards are with first", both),
        f"search finds {JOBS} completed jobs",
    ]
    effects = {}
    async with open_stores(url) as stores:
        executions = stores.executions
        leases = (await stores.hosts.heartbeat((), 0)).leases
        for shard_id, _, _ in leases:
            assert await executions.read_timers(shard_id, None, 1) == []
            for key, run_id in await executions.list_runs(shard_id, None, JOBS):
                events = await executions.read_history(shard_id, run_id, 1, 100)
                effects.setdefault(key.workflow_id, []).extend(event.data for event in events)
    assert {name: len(each) for name, each in effects.items()} == {
        f"job-{number}": 1 for number in range(JOBS)
    }
    # Each shard was taken, taken over in a freeze, taken back, and taken over after a kill.
    assert min(lease.range_id for lease in leases) >= 4
    # So did the backlog: each host's worker has done jobs.
    assert len({effect for (effect,) in effects.values()}) == 2
