import re
import subprocess
import sys
from pathlib import Path


def test_a_service_is_called_from_another_namespace_and_over_http():
    script = Path(__file__).with_name("run.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    readme = script.with_name("README.md").read_text()
    assert [done.stdout] == re.findall(r"```text\n(.*?)```", readme, re.DOTALL)
