import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(300)
def test_jobs_outlive_the_server_and_run_by_priority():
    script = Path(__file__).with_name("run.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    (shown,) = re.findall(
        r"```text\n(.*?)```", script.with_name("README.md").read_text(), re.DOTALL
    )
    assert done.stdout == shown
