"""Too slow for the everyday suite: mypy has to read the whole SDK first."""

import subprocess
import sys

from tests.grove.support import EXAMPLE, HOSTILE
from tt_persist import grove


def test_generated_code_passes_strict_mypy(tmp_path):
    for name, code in grove.load(EXAMPLE, HOSTILE).generate().items():
        (tmp_path / name).write_text(code)
    mypy = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    subprocess.run([*mypy, tmp_path], check=True)
