import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "import_graph.py"


def test_the_import_graph_joins_roles_to_their_stores_and_not_to_each_other():
    drawn = subprocess.run([sys.executable, SCRIPT], capture_output=True, text=True, check=True)
    lines = [line.strip() for line in drawn.stdout.splitlines()]
    assert lines[0] == "flowchart LR"
    assert {"_history --> _execution", "_matching --> _tasks"} <= set(lines)
    assert "_history --> _matching" not in lines
    assert {"_history --> _ownership", "_matching --> _ownership"} <= set(lines)


def test_an_engine_runs_without_grpc_protobuf_or_the_sdk():
    program = """
import asyncio, sys
from tt_persist import open_stores
from tt_persist.ownership import join

async def main():
    async with open_stores("memory://") as stores, join(stores, engine="mine", address="me"):
        pass

asyncio.run(main())
assert not {"grpc", "google.protobuf", "temporalio"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
