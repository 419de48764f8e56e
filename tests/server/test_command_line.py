import json
import re
import signal
import subprocess
import urllib.request
from datetime import timedelta

import pytest
from click.testing import CliRunner
from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.service import RPCError
from temporalio.testing import WorkflowEnvironment

from tests.server.processes import EXECUTABLE, free_port, serve, spawn
from tests.server.workflows import QUEUE, Quadruple, Sleeper, check_quadruples, worker
from tt_persist._server.cli import main


async def test_serve_stores_in_the_working_directory_reports_and_stops_on_sigterm(tmp_path):
    flags = ["--port=0", "--metrics-port=0", "--log-format=json", "--wire-log"]
    async with serve(*flags, "--limit=id_bytes=50", "--namespace=shop", cwd=tmp_path) as process:
        assert process.banner("Database") == str(tmp_path / "tt-persist.db")
        client = await Client.connect(process.banner("Frontend"), namespace="shop")
        async with worker(client):
            await check_quadruples(client, [1])
        with pytest.raises(RPCError, match="exceeds limit"):
            await client.start_workflow(Quadruple.run, 1, id="x" * 51, task_queue=QUEUE)
        with urllib.request.urlopen(process.banner("Metrics")) as response:
            metrics = response.read().decode()
        assert await process.end(signal.SIGTERM) == 0
        for sample in (
            "commit_seconds_count [1-9]",
            "commit_batch_writes_count [1-9]",
            'shard_lease_changes_total{change="acquired"} 4',
            'matching_backlog_tasks{task_type="workflow"} [0-9]',
            'queue_lag_seconds_count{queue="timer"} [1-9]',
        ):
            assert re.search(f"^tt_persist_{sample}", metrics, re.MULTILINE), sample
        started = 'frontend-1 -> history-1 StartWorkflowExecution "quadruple-1" request {'
        assert started in process.output
        logs = [json.loads(line) for line in process.output.splitlines() if line.startswith("{")]
        assert {log["level"] for log in logs} == {"info"}
        assert logs[-1]["event"] == "Stopped"


async def test_start_local_runs_it_as_a_development_server(tmp_path):
    order_id = SearchAttributeKey.for_keyword("order_id")
    database = tmp_path / "what? 100%.db"
    async with (
        await WorkflowEnvironment.start_local(
            dev_server_existing_path=str(EXECUTABLE),
            dev_server_database_filename=str(database),
            namespace="shop",
            search_attributes=[order_id],
        ) as environment,
        worker(environment.client),
    ):
        attributes = TypedSearchAttributes([SearchAttributePair(order_id, "ord-1")])
        result = await environment.client.execute_workflow(
            Quadruple.run, 2, id="order", task_queue=QUEUE, search_attributes=attributes
        )
    assert result == 8
    assert database.exists()


async def test_start_dev_applies_what_it_can_says_what_it_cannot_and_stops_on_sigint():
    flags = [
        *("--port", free_port(), "--ui-port", "8233", "--allow-outbound", "b.test"),
        *("--dynamic-config-value", "limit.maxIdLength=50"),
        *("--dynamic-config-value", "history.enableChasm=true"),
        "--dynamic-config-value",
        'component.callbacks.allowedAddresses=[{"Pattern": "a.test:*", "AllowInsecure": true}]',
        *("--dynamic-config-value", "frontend.enableServerVersionCheck=false"),
    ]
    with spawn("server", "start-dev", *flags) as process:
        await process.serving()
        client = await Client.connect(process.banner("Frontend"))
        with pytest.raises(RPCError, match="exceeds limit"):
            await client.start_workflow(Quadruple.run, 1, id="x" * 51, task_queue=QUEUE)
        assert await process.end(signal.SIGINT) == 0
        assert re.search(r"unused.*\['history.enableChasm'\]", process.output)
        assert "b.test, https://a.test:*, http://a.test:*" in process.output
        assert re.search(r"--ui-port.*no built-in web UI", process.output)
        assert "Traceback" not in process.output


async def test_start_time_skipping_runs_it_as_a_test_server():
    async with (
        await WorkflowEnvironment.start_time_skipping(
            test_server_existing_path=str(EXECUTABLE)
        ) as environment,
        worker(environment.client),
    ):
        began = await environment.get_current_time()
        client = environment.client
        assert await client.execute_workflow(Sleeper.run, 30, id="month", task_queue=QUEUE) == 30
        await environment.sleep(timedelta(days=2))
        assert (await environment.get_current_time() - began).days == 32


def test_wire_prints_one_workflow_as_json_between_named_hosts():
    output = subprocess.run([EXECUTABLE, "wire"], capture_output=True, text=True, check=True)
    *lines, last = output.stdout.splitlines()
    assert (last, output.stderr) == ("The workflow returned: Hello, wire!", "")
    requests = {}
    for line in lines:
        frame = re.fullmatch(r'#\d+ (\w+)-[12] (?:->|<-) (\w+)-[12] (\w+) ".*?" (\w+) (\{.*)', line)
        requests.setdefault(frame.groups()[:4], json.loads(frame[5]))
    assert (
        requests["frontend", "history", "StartWorkflowExecution", "request"]["workflowId"]
        == "greeting"
    )
    # Which way each of the three tasks takes depends on whether its poll has come yet.
    ways = [
        line for line in lines if re.search(r'(ReservePoller|Start\w+Task) ".*?" response', line)
    ]
    assert len(ways) == 3 and all('"identity"' in way or '"taskToken"' in way for way in ways)


def test_db_upgrade_creates_the_schema_once(tmp_path):
    arguments = ["db", "upgrade", "--db", f"sqlite:///{tmp_path}/new.db"]
    assert "Created the schema" in CliRunner().invoke(main, arguments).output
    assert "up to date" in CliRunner().invoke(main, arguments).output


def test_every_command_that_help_lists_has_help_of_its_own():
    overview = CliRunner().invoke(main, ["--help"]).output
    names = re.findall(r"^  ([a-z]+)  ", overview.partition("Commands:")[2], re.MULTILINE)
    assert {"serve", "server", "db", "query", "wire", "grove"} <= set(names)
    for name in [*names, "7233"]:
        result = CliRunner().invoke(main, [name, "--help"], catch_exceptions=False)
        assert (result.exit_code, result.output[:6]) == (0, "Usage:")
    assert re.fullmatch(
        r"tt-persist, version \d\S+\n", CliRunner().invoke(main, "--version").output
    )
