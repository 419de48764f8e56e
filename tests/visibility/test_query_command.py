"""`tt-persist query`."""

import asyncio
import dataclasses
import json

import pytest
from click.testing import CliRunner

from tt_persist._server.cli import main
from tt_persist.backends.opening import open_stores, upgrade
from tt_persist.execution import Kind
from tt_persist.testing.contract.samples import uuid_of
from tt_persist.testing.contract.visibility import NAMESPACE, record

HOSTILE = "\x1b]0;title\x07[bold]\x9b2J\u202e\nx"


def invoke(url, *arguments):
    return CliRunner().invoke(main, ["query", *arguments], env={"TT_PERSIST_DB": url})


@pytest.fixture
async def query(sql_url):
    """Runs the command while the database is open for serving."""
    async with open_stores(sql_url, serving=True) as stores:
        await stores.namespaces.create(dataclasses.replace(NAMESPACE, name="default"))
        await stores.visibility.write(
            [
                record(1, word="ord-123", words=("a", "b"), time=10**9, workflow_type="Order"),
                record(2, workflow_id=HOSTILE, status=3, close_time_ns=5),
                *(record(n) for n in range(3, 1103)),
                record(1103, kind=Kind.ACTIVITY, workflow_type="Resize"),
            ]
        )
        yield lambda *arguments: asyncio.to_thread(invoke, sql_url, *arguments)


async def test_activities_are_a_table_of_their_own(query):
    result = await query("SELECT * FROM activities WHERE ActivityType = 'Resize'")
    heading, row = (line.split() for line in result.output.splitlines())
    assert heading[:3] == ["ActivityId", "RunId", "ActivityType"]
    assert row[:3] == ["w1103", uuid_of(1103), "Resize"]
    counts = await query("SELECT COUNT(*) FROM activities GROUP BY ActivityType", "--json")
    assert json.loads(counts.output) == [{"ActivityType": "Resize", "Count": 1}]
    assert "not a valid search attribute" in (await query("ActivityType = 'Resize'")).output


async def test_tables_and_json(query):
    result = await query("SELECT * FROM executions WHERE word = 'ord-123';")
    heading, row = result.output.splitlines()
    assert heading.split() == [
        *("WorkflowId", "RunId", "WorkflowType", "ExecutionStatus", "StartTime", "CloseTime"),
        *("time", "word", "words"),
    ]
    assert row.split()[:5] == [
        "w1",
        uuid_of(1),
        "Order",
        "Running",
        "1970-01-01T00:00:00.000000001Z",
    ]
    assert row[heading.index("word") :] == 'ord-123  ["a", "b"]'

    [found] = json.loads((await query("word = 'ord-123'", "--json")).output)
    assert (found["RunId"], found["time"], found["words"], found["CloseTime"]) == (
        uuid_of(1),
        "1970-01-01T00:00:01Z",
        ["a", "b"],
        None,
    )
    answers = {
        "word = 'none'": [],
        "select workflow_id, word from executions order by StartTime limit 1": [
            {"WorkflowId": "w1", "word": "ord-123"}
        ],
        "SELECT COUNT(*) FROM executions": [{"Count": 1102}],
        "SELECT ExecutionStatus, count(*) FROM executions GROUP BY ExecutionStatus": [
            {"ExecutionStatus": "Running", "Count": 1101},
            {"ExecutionStatus": "Failed", "Count": 1},
        ],
    }
    assert {text: json.loads((await query(text, "--json")).output) for text in answers} == answers


async def test_a_table_says_when_it_is_cut_and_json_never_is(query):
    result = await query()
    assert len(result.stdout.splitlines()) == 101
    assert "first 100" in result.stderr
    assert len((await query("LIMIT 150")).output.splitlines()) == 151
    assert len({row["RunId"] for row in json.loads((await query("--json")).output)}) == 1102


async def test_stored_text_cannot_command_the_terminal(query):
    text = "SELECT WorkflowId FROM executions WHERE ExecutionStatus = 'Failed'"
    assert (await query(text)).output.splitlines() == [
        "WorkflowId",
        r"\x1b]0;title\x07[bold]\x9b2J\u202e\nx",
    ]
    output = (await query(text, "--json")).output
    assert output.replace("\n", "").isprintable()
    assert json.loads(output) == [{"WorkflowId": HOSTILE}]


@pytest.mark.parametrize("sql_url", ["sqlite"], indirect=True)
async def test_mistakes_are_named(query):
    mistakes = {
        ("wrod = 'a'", "--json"): "did you mean word? (at position 1)",
        ("SELECT * FROM runs",): "select FROM executions",
        ("SELECT word, COUNT(*) FROM executions",): "must be in GROUP BY",
        ("SELECT max(*) FROM executions",): "the only function",
        ("LIMIT -1",): "whole number",
        ("--namespace", "prod"): "there is no namespace 'prod'; found: default",
    }
    for arguments, cause in mistakes.items():
        result = await query(*arguments)
        assert (result.exit_code, result.stdout) == (1, "")
        assert cause in result.stderr


def test_it_never_creates_a_database(tmp_path, postgres_url):
    for url in (f"sqlite:///{tmp_path}/absent.db", postgres_url, "memory://"):
        result = invoke(url)
        assert result.exit_code == 1
        assert result.stderr.startswith("Error: ")
    assert list(tmp_path.iterdir()) == []
    assert asyncio.run(upgrade(postgres_url))[0] is None
