"""The scanner against damage planted in real databases, and against a writer that never rests."""

import sqlite3
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import asyncpg
import pytest

from tests.housekeeping.runs import Run, world_on
from tt_persist._roles.housekeeping.checks import Problem
from tt_persist.backends import commit_rules
from tt_persist.execution import WorkflowKey
from tt_persist.metrics import REGISTRY


async def damage(url, statement, run):
    statement += " AND" if "WHERE" in statement else " WHERE"
    run_id = run.id.replace("-", "")
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection, connection:
            assert connection.execute(f"{statement} run_id = x'{run_id}'").rowcount
        return
    parts = urlsplit(url)
    settings = {"search_path": parse_qs(parts.query)["schema"][0]}
    connection = await asyncpg.connect(parts._replace(query="").geturl(), server_settings=settings)
    try:
        assert not (await connection.execute(f"{statement} run_id = '\\x{run_id}'")).endswith(" 0")
    finally:
        await connection.close()


DAMAGE = [
    ("UPDATE tt_runs SET state = run_id", Problem.CORRUPT_STATE),
    ("UPDATE tt_events SET data = run_id WHERE first_event_id = 401", Problem.BROKEN_HISTORY),
    *(
        (f"DELETE FROM tt_events WHERE first_event_id = {first}", Problem.BROKEN_HISTORY)
        for first in range(1, 700, 100)
    ),
    ("DELETE FROM tt_events WHERE first_event_id BETWEEN 301 AND 501", Problem.BROKEN_HISTORY),
    ("DELETE FROM tt_events", Problem.BROKEN_HISTORY),
    ("DELETE FROM tt_current_runs", Problem.OPEN_RUN_NOT_CURRENT),
    ("DELETE FROM tt_runs", Problem.POINTER_TO_NOTHING),
]


async def test_each_kind_of_planted_damage_is_found(sql_url):
    async with world_on(sql_url) as world:
        namespace = await world.namespace("default")
        runs = [await world.run(namespace, f"run-{n}", batches=7) for n in range(len(DAMAGE) + 1)]
        await runs.pop().continue_as_new()
        assert await world.findings() == []

        for run, (statement, _) in zip(runs, DAMAGE, strict=True):
            await damage(sql_url, statement, run)
        found = [(finding.run_id, finding.problem) for finding in await world.findings()]
        expected = [(run.id, problem) for run, (_, problem) in zip(runs, DAMAGE, strict=True)]
        assert sorted(found) == sorted(expected)

        await world.do_every_chore()
        assert await runs[0].is_listed(), "a damaged run is not an orphan"


async def test_findings_are_logged_and_counted(db_url, caplog, monkeypatch):
    def counted():
        labels = {"problem": "open_run_not_current"}
        return REGISTRY.get_sample_value("tt_persist_scanner_findings_total", labels) or 0

    async with world_on(db_url) as world:
        run = Run(world, WorkflowKey((await world.namespace("default")).id, "astray"))
        run.shard_id = 3 - run.shard_id
        with monkeypatch.context() as as_in_the_first_release:
            as_in_the_first_release.setattr(commit_rules, "shard_of", lambda *_: run.shard_id)
            await run.advance()
        before = counted()
        await world.do_every_chore()
        assert counted() == before + 1
        logged = {(r.problem, r.run_id) for r in caplog.records if r.levelname == "ERROR"}
        assert logged == {("open_run_not_current", run.id), ("wrong_shard", run.id)}


class Interrupted:
    """A store on which a write lands just before one chosen read."""

    def __init__(self, store, reads_before, write):
        self.store, self.reads_before, self.write = store, reads_before, write
        self.shard_count = store.shard_count

    def __getattr__(self, name):
        async def read(*args):
            self.reads_before -= 1
            if self.reads_before == -1:
                await self.write()
            return await getattr(self.store, name)(*args)

        return read


@pytest.mark.parametrize("write", [Run.advance, Run.continue_as_new, Run.delete])
async def test_a_write_between_any_two_reads_raises_no_alarm(db_url, write):
    async with world_on(db_url) as world:
        namespace = await world.namespace("default")
        for reads_before in range(100):
            run = await world.run(namespace, "busy", batches=3)
            changed = []

            async def change(run=run, changed=changed):
                changed.append(await write(run))

            store = Interrupted(world.stores.executions, reads_before, change)
            assert await world.findings(store) == []
            if not changed:
                break
            for each in filter(None, changed if write is Run.delete else (run, *changed)):
                await each.delete()
        assert 8 < reads_before < 99
