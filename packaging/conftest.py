"""The wheel, built from the source distribution as it is for a release."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    directory, checkout = tmp_path_factory.mktemp("dist"), Path(__file__).parents[1]
    build = (sys.executable, "-m", "build", "--installer=uv", f"--outdir={directory}", checkout)
    subprocess.run(build, cwd=directory, check=True)
    (built,) = directory.glob("*.whl")
    return built
