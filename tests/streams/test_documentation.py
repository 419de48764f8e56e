import re
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "streams.md").read_text()
SAMPLES = re.findall(r"```python\n(.*?)```\n\nIt prints (.*?)\.\s", PAGE, re.DOTALL)


@pytest.mark.parametrize("number", range(PAGE.count("```python")))
def test_a_sample_prints_what_the_page_says(number, tmp_path):
    code, printed = SAMPLES[number]
    (tmp_path / "sample.py").write_text(code)
    done = subprocess.run([sys.executable, tmp_path / "sample.py"], capture_output=True, text=True)
    assert done.stdout.splitlines() == re.findall(r"`(.*?)`", printed), done.stderr
