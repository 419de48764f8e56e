import subprocess
import sys
from pathlib import Path

from temporalio.api.enums.v1 import EventType
from temporalio.client import Client

import tt_persist

SCRIPT = Path(__file__).parents[2] / "examples" / "order" / "run.py"


def run_example(folder):
    done = subprocess.run([sys.executable, SCRIPT], cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return [tuple(line.split(maxsplit=1)) for line in done.stdout.splitlines()]


async def test_order_runs_twice_on_one_file_and_prints_what_was_stored(tmp_path):
    runs = [run_example(tmp_path), run_example(tmp_path)]

    async with tt_persist.Server(f"sqlite:///{tmp_path}/orders.db") as server:
        client = await Client.connect(server.address)
        for lines in runs:
            assert [text for kind, text in lines if kind == "activity"] == [
                "the bank did not answer; the server will retry",
                "charged for the teapot on attempt 2",
                "shipping the teapot",
            ]
            printed = dict(lines)
            assert printed["query"] == "waiting for an address"
            assert printed["result"] == "teapot shipped to 12 Harbour Lane"

            history = await client.get_workflow_handle(printed["started"]).fetch_history()
            assert printed["stored"] == f"{len(history.events)} events in orders.db"
            assert {
                EventType.EVENT_TYPE_TIMER_FIRED,
                EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED,
                EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED,
            } <= {event.event_type for event in history.events}
