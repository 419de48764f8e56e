"""Installs tt-persist as users do, and runs it away from the checkout. Needs a package index."""

import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from temporalio.client import Client

from tests.server.processes import serve
from tests.server.workflows import check_quadruples, worker

CHECKOUT = Path(__file__).parents[1]

EMBEDDING = """
import asyncio, importlib.resources, sys, tt_persist
from temporalio.client import Client

async def main():
    async with tt_persist.Server("sqlite:///app.db") as server:
        client = await Client.connect(server.address)
        print(await client.get_workflow_handle("quadruple-3").result())

assert tt_persist.__file__.startswith(sys.prefix)
assert (importlib.resources.files("tt_persist") / "py.typed").is_file()
asyncio.run(main())
"""


def output_of(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.fixture
def git_url():
    return f"git+{CHECKOUT.as_uri()}"


def test_the_wheel_holds_every_source_file(wheel):
    """Some are not Python: the .proto files, the SQL, Grove's grammar and `py.typed`."""
    sources = output_of("git", "ls-files", cwd=CHECKOUT / "src").splitlines()
    assert {".proto", ".lark"} <= {Path(name).suffix for name in sources}
    with zipfile.ZipFile(wheel) as archive:
        assert set(sources) - set(archive.namelist()) == set()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git_url"])
async def test_an_install_upgrades_a_database_and_serves_a_workflow(
    source, request, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    environment = tmp_path / "venv"
    venv.create(environment)
    python, command = environment / "bin/python", environment / "bin/tt-persist"
    pip = (sys.executable, "-m", "pip", "--python", python)
    package = request.getfixturevalue(source)
    output_of(*pip, "install", "--quiet", "--no-compile", package, cwd=tmp_path)

    database = ("--db", "sqlite:///app.db")
    assert "Created the schema" in output_of(command, "db", "upgrade", *database, cwd=tmp_path)
    async with serve(*database, "--port", 0, executable=command, cwd=tmp_path) as process:
        client = await Client.connect(process.banner("Frontend"))
        async with worker(client):
            await check_quadruples(client, [3])
    assert output_of(python, "-c", EMBEDDING, cwd=tmp_path) == "12\n"
    for name in ("query", "grove", "wire"):
        assert "Usage:" in output_of(command, name, "--help", cwd=tmp_path)
    shutil.rmtree(environment)
