"""Runs a selection of the tests on the lowest versions that pyproject.toml allows.

The lock file has the newest versions, with protobuf 7. The floors have protobuf 5, so protobuf 6
gets a short pass of its own. Needs a package index.
"""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

pytestmark = pytest.mark.timeout(900)

CHECKOUT = Path(__file__).parents[1]
UV = (sys.executable, "-m", "uv")

LOCKED_TOOLS = (
    "psutil",
    "pytest-timeout",
    "asyncpg-stubs",
    "sortedcontainers-stubs",
    "types-grpcio",
    "types-grpcio-health-checking",
    "types-protobuf",
)
SUBTESTS = "pytest-subtests==0.14.2"
"""The `subtests` fixture, which is part of pytest only from version 9."""

SHORT_PASS = (
    "tests/frontend/test_newer_fields.py",
    "tests/scenarios/test_scenarios.py::test_in_memory[random]",
    "tests/schedules/test_spec.py",
    "tests/streams/test_http.py::test_a_stream_is_followed_as_events_and_resumed",
    "tests/streams/test_http_input.py::test_no_value_in_any_field_is_an_internal_error",
)
SMOKE_SUITE = (
    *SHORT_PASS,
    "tests/backends/test_private_apis.py",
    "tests/backends/test_contract.py",
    "tests/backends/test_races.py::TestRaces::"
    "test_races_for_a_task_queue_are_linearizable[postgres]",
    "tests/batches/test_batches.py::test_each_operation_reaches_every_match_and_no_other[memory]",
    "tests/cluster/test_processes.py::test_hosts_serve_no_plain_text_by_default",
    "tests/frontend/test_access.py",
    "tests/grove/test_cli.py::test_compiled_code_is_formatted_and_has_no_unused_import",
    "tests/grove/test_cli.py::test_run_needs_no_server",
    "tests/grove/test_example.py",
    "tests/operations/test_kept_files.py",
    "tests/outbound/test_client.py",
    "tests/outbox/test_connections.py",
    "tests/scenarios/test_scenarios.py::test_in_memory[raw]",
    "tests/schedules/test_with_the_sdk.py::test_create_list_update_and_delete[sqlite]",
    "tests/server/test_command_line.py::test_db_upgrade_creates_the_schema_once",
    "tests/server/test_command_line.py::"
    "test_serve_stores_in_the_working_directory_reports_and_stops_on_sigterm",
    "tests/server/test_smoke.py",
    "tests/server/test_time_skipping.py::test_the_plain_fixtures_serve_a_workflow",
    "tests/server/test_time_skipping.py::test_a_sleep_of_30_days_ends_and_time_stops_there",
    "tests/streams/test_http.py::test_every_documented_endpoint_needs_a_token_over_mutual_tls",
    "tests/visibility/test_end_to_end.py",
)
SELECTION = "not the_locked_sdk and not (test_contract and (memory or postgres))"
"""This leaves out a test that needs the newest SDK, and runs the contract suite on SQLite alone."""

FINISH_A_DATABASE = """
import asyncio, pathlib, sys
from tests.operations.test_kept_files import test_a_kept_file_opens_and_its_work_finishes as finish

file, directory = map(pathlib.Path, sys.argv[1:])
asyncio.run(finish(file, None, directory))
"""


def run(*command):
    """Run a command in the checkout, where it finds `tests` but only an installed `tt_persist`."""
    subprocess.run(command, cwd=CHECKOUT, check=True)


def install_lowest(wheel, directory, *requirements):
    """Install the wheel with the lowest versions that fit, and return the interpreter's path."""
    run(*UV, "venv", "--quiet", "--python", sys.executable, directory)
    python = directory / "bin/python"
    install = (*UV, "pip", "install", "--quiet", "--python", python)
    # A wheel's own dependencies do not count as direct, so they are also given by pyproject.toml.
    direct = ("--requirements=pyproject.toml", "--all-extras", *requirements)
    run(*install, "--resolution=lowest-direct", *direct, wheel)
    run(*install, "--no-deps", "--constraints=requirements.lock", *LOCKED_TOOLS, SUBTESTS)
    return python


def release(version):
    """Return a version's first three numbers, so that 1.31 equals 1.31.0."""
    return (*map(int, re.findall(r"\d+", version)), 0, 0)[:3]


def installed_versions(python):
    listed = subprocess.check_output((*UV, "pip", "list", "--format=json", "--python", python))
    return {each["name"]: release(each["version"]) for each in json.loads(listed)}


def declared_floors():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    floors = {}
    for group in (project["dependencies"], *project["optional-dependencies"].values()):
        for requirement in group:
            found = re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", requirement)
            assert found, f"{requirement} needs a floor"
            floors[found[1]] = release(found[2])
    return floors


def run_tests(python, tests):
    options = ("--quiet", "-p", "no:cacheprovider")
    run(python, "-m", "pytest", *options, "-k", SELECTION, *tests)


@pytest.fixture(autouse=True)
def no_python_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture(scope="module")
def lowest(wheel, tmp_path_factory):
    """The interpreter of an environment in which every direct dependency is at its floor."""
    directory = tmp_path_factory.mktemp("lowest")
    yield install_lowest(wheel, directory)
    shutil.rmtree(directory)


def test_the_floors_can_be_installed_together(lowest):
    floors, installed = declared_floors(), installed_versions(lowest)
    assert {name: installed[name] for name in floors} == floors
    assert floors["protobuf"][0] == 5
    assert floors["temporalio"] <= (1, 31, 0)


def test_the_source_names_nothing_that_the_floors_lack(lowest, tmp_path):
    """This reaches code that the smoke suite does not run."""
    # Older releases have fewer annotations, which is no fault of ours.
    untyped = ("no-any-return", "no-untyped-call", "untyped-decorator", "unused-ignore")
    options = [f"--disable-error-code={code}" for code in untyped]
    run(
        sys.executable,
        "-m",
        "mypy",
        f"--python-executable={lowest}",
        f"--cache-dir={tmp_path}",
        *options,
    )


def test_the_smoke_suite_passes_on_the_floors(lowest):
    run_tests(lowest, SMOKE_SUITE)


def test_the_floors_finish_the_work_in_a_database_of_the_locked_versions(lowest, tmp_path):
    file = tmp_path / "written" / "specimen.db"
    run(sys.executable, "-m", "tests.operations.specimen", file)
    run(lowest, "-c", FINISH_A_DATABASE, file, tmp_path)


def test_a_short_pass_on_protobuf_6(wheel, tmp_path):
    python = install_lowest(wheel, tmp_path / "venv", "protobuf>=6")
    assert installed_versions(python)["protobuf"][0] == 6
    run_tests(python, SHORT_PASS)
    shutil.rmtree(tmp_path / "venv")
