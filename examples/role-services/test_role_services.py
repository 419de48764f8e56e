import subprocess
import sys
from pathlib import Path


def test_a_workflow_begins_on_one_history_program_and_ends_on_another():
    script = Path(__file__).with_name("run.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    matching, first, second = (line.split()[-1] for line in lines if line.startswith("started"))
    assert lines == [
        f"started matching at {matching}",
        f"started history at {first}",
        f"called StartWorkflowExecution at {first}",
        f"stopped history at {first}, with status 0",
        f"started history at {second}",
        f"called SignalWorkflowExecution at {second}",
        "result Hello, roles!",
        f"stopped history at {second}, with status 0",
        f"stopped matching at {matching}, with status 0",
    ]
