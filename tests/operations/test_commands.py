"""`tt-persist db`, as an operator meets it."""

import asyncio
import json

import pytest
from click.testing import CliRunner

from tests.backends.raw import run_raw
from tests.operations.support import of_run, run_of
from tt_persist import open_stores, snapshot
from tt_persist._server.cli import main
from tt_persist.execution import shard_of
from tt_persist.testing.contract.samples import KEY, RUN_A, start


async def db(*arguments):
    return await asyncio.to_thread(
        CliRunner().invoke, main, ["db", *map(str, arguments)], catch_exceptions=False
    )


async def test_check_names_a_broken_run_and_fails_until_it_is_repaired(specimen_file_url):
    url = specimen_file_url
    clean = await db("check", "--db", url)
    assert clean.exit_code == 0
    assert "no damage" in clean.stdout and "1 failed request" in clean.stdout

    run = await run_of(url, "sleeping-0")
    run_raw(url, f"DELETE FROM tt_timers WHERE {of_run(url, run)}")
    broken = await db("check", "--db", url)
    assert broken.exit_code == 1
    named = f"missing_timer: namespace 'default', workflow 'sleeping-0', run {run['run_id']}"
    assert broken.stdout.startswith(named)
    assert (await db("check", "--db", url, "--repair")).exit_code == 0

    run_raw(url, f"DELETE FROM tt_events WHERE {of_run(url, run)}")
    assert (await db("check", "--db", url, "--repair")).exit_code == 1
    assert (await db("check", "--db", url, "--repair", "--discard", run["run_id"])).exit_code == 0
    assert (await db("check", "--db", url)).exit_code == 0


async def test_check_reports_a_row_of_an_unknown_kind(specimen_file_url):
    run_raw(specimen_file_url, "UPDATE tt_timers SET kind = 99")
    broken = await db("check", "--db", specimen_file_url)
    assert broken.stdout.startswith("corrupt_row: namespace 'default', kind 99 ")
    assert (await db("check", "--db", specimen_file_url, "--repair")).exit_code == 0


async def test_backup_copy_and_reshard_say_what_they_did(specimen_file_url, tmp_path):
    runs = f"{len((await snapshot(specimen_file_url))['runs'])} runs"
    backup = await db("backup", "--db", specimen_file_url, tmp_path / "backup.db")
    assert backup.stdout.startswith(f"Wrote {runs}") and "Verifying: " in backup.stderr
    restored = f"sqlite:///{tmp_path}/restored.db"
    copied = await db("copy", f"sqlite:///{tmp_path}/backup.db", restored)
    assert copied.stdout.startswith(f"Copied {runs}")
    resharded = await db("reshard", "--db", restored, "--shards", 8)
    assert resharded.stdout == "Resharded from 4 to 8 shards.\n"


async def test_snapshot_prints_what_the_library_returns(specimen_url):
    everything = json.loads((await db("snapshot", "--db", specimen_url)).stdout)
    assert everything == await snapshot(specimen_url)
    assert all(everything.values())
    assert '"base64"' not in json.dumps(everything), "everything stored has a known type"

    one = json.loads((await db("snapshot", "--db", specimen_url, "-w", "queued-5")).stdout)
    (run,), (task,) = one["runs"], one["backlog"]
    assert run in everything["runs"] and not one["outbox"]
    assert run["entries"]["activities"]["5"]["task_queue"] == task["task_queue"] == "unserved"
    assert run["history"][0]["events"][0]["event_type"] == "EVENT_TYPE_WORKFLOW_EXECUTION_STARTED"
    assert len((await snapshot(specimen_url, workflow_id="nobody"))["outbox"]) == 1


async def test_a_snapshot_of_open_stores_shows_even_a_run_that_it_cannot_decode():
    async with open_stores("memory://", shard_count=2) as stores:
        lease = await stores.executions.take_shard(shard_of(*KEY[:2], 2), "owner")
        await stores.executions.commit(start(lease))
        (run,) = (await snapshot(stores))["runs"]
    assert (run["run_id"], run["is_current"]) == (RUN_A, True)
    assert run["state"] == {"base64": "c3RhdGUgMQ=="}


@pytest.mark.parametrize("command", ["check", "snapshot", "reshard --shards 2"])
async def test_a_value_of_the_wrong_type_gets_a_message(specimen_file_url, command):
    run_raw(specimen_file_url, "UPDATE tt_timers SET task_id = 'text'")
    result = await db(*command.split(), "--db", specimen_file_url)
    assert result.exit_code == 1 and "a value that tt-persist never writes" in result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("check --db memory://", "holds nothing"),
        ("check --db sqlite:///{dir}/absent.db", "no such file"),
        ("check --db sqlite:///{dir}/text.db", "not a database"),
        ("check --db sqlite:///{dir}", "it is a directory"),
        ("check --db {url} --discard 0", "not a valid UUID"),
        (f"check --db {{url}} --discard {RUN_A}", "needs --repair"),
        ("snapshot --db {url} -n nowhere", "no namespace 'nowhere'"),
        ("snapshot --db {url} -w \udcff", "not valid Unicode"),
        ("backup --db {url} {dir}/absent/backup.db", "does not exist"),
        ("backup --db {url} {dir}", "exists already"),
        ("copy sqlite:///{dir}/absent.db sqlite:///{dir}/new.db", "no such file"),
        ("copy {url} sqlite:///{dir}/text.db", "not a database"),
        ("copy {url} {dir}/new.db", "does not start with a scheme"),
        ("copy {url} memory://", "holds nothing"),
        ("reshard --db {url} --shards 0", "1<=x<=4096"),
        ("reshard --db sqlite:///{dir}/absent.db --shards 2", "no such file"),
    ],
)
async def test_bad_input_gets_a_message(specimen_file_url, tmp_path, command, message):
    (tmp_path / "text.db").write_text("Not what SQLite would have written here.")
    result = await db(*command.format(url=specimen_file_url, dir=tmp_path).split())
    assert result.exit_code in (1, 2) and message in result.stderr
    assert not [*tmp_path.glob("absent*"), *tmp_path.glob("new*")]
