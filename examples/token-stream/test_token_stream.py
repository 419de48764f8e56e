import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.timeout(600)
def test_every_record_arrives_once_through_both_kills_in_few_events():
    script = Path(__file__).with_name("run.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-3000:]
    kills = re.findall(r"killed +the (\w+) after (\d+)", done.stdout)
    assert [name for name, stored in kills if int(stored) < 100_000] == ["server", "worker"]
    assert int(re.search(r"reader +100000 records in order, from (\d+)", done.stdout)[1]) > 1
    assert "workflow 100000 records in order" in done.stdout
    assert int(re.search(r"history +(\d+) events", done.stdout)[1]) < 2000
