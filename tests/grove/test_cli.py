import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner

from tests.grove.support import EXAMPLE, HOSTILE, ROOT, running
from tests.grove.test_example import FULFILLED, ORDER, legacy
from tt_persist._server.cli import main

STUB = ("--stub", "legacy_billing.calculate_tax=legacy_billing.tax_on")
COMMAND = (sys.executable, "-c", "from tt_persist._server.cli import main; main()", "grove")


def grove(*arguments):
    return CliRunner().invoke(main, ["grove", *map(str, arguments)], catch_exceptions=False)


def test_check_points_to_the_problem(tmp_path):
    assert grove("check", EXAMPLE).exit_code == 0
    (tmp_path / "a.grove").write_text("type A {\n  b: Strng\n}")
    result = grove("check", tmp_path / "a.grove")
    assert result.exit_code == 1
    assert result.stderr.startswith(f"{tmp_path / 'a.grove'}:2:6: unknown type 'Strng'")
    assert "  b: Strng\n" in result.stderr
    assert "cannot read" in grove("check", tmp_path / "missing.grove").stderr


def test_without_the_extra_it_says_what_to_install():
    script = f"import sys; sys.modules['pydantic'] = None; {COMMAND[2]}"
    done = subprocess.run(
        [sys.executable, "-c", script, "grove", "check", EXAMPLE], capture_output=True
    )
    assert done.returncode == 1
    assert done.stderr.strip() == b"Error: Grove needs its extra: pip install 'tt-persist[grove]'"


def test_compiled_code_is_formatted_and_has_no_unused_import(tmp_path):
    assert grove("compile", EXAMPLE, HOSTILE, "--out", tmp_path).exit_code == 0
    assert len(list(tmp_path.glob("*_worker.py"))) == 4
    for command in (["check", "--ignore-noqa", "--select=F401,F821,I"], ["format", "--diff"]):
        options = ["--no-cache", "--config", ROOT / "pyproject.toml", tmp_path]
        subprocess.run([sys.executable, "-m", "ruff", *command, *options], cwd=ROOT, check=True)


def test_only_compile_needs_the_formatter(tmp_path, monkeypatch):
    (tmp_path / "ruff.py").write_text("raise SystemExit('it is broken')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "failed: it is broken" in grove("compile", EXAMPLE, "--out", tmp_path).stderr
    result = grove("run", "track_parcel", EXAMPLE, "--input", '{"tracking": "a"}')
    assert json.loads(result.stdout) == {"delivered_at": None}


def test_compile_replaces_only_its_own_files(tmp_path):
    assert grove("compile", EXAMPLE, "-o", tmp_path).exit_code == 0
    assert grove("compile", EXAMPLE, "-o", tmp_path).exit_code == 0
    (tmp_path / "acme_orders_worker.py").write_text("mine")
    assert "was not written by Grove" in grove("compile", EXAMPLE, "-o", tmp_path).stderr
    assert (tmp_path / "acme_orders_worker.py").read_text() == "mine"


def test_run_needs_no_server():
    order = f"@{EXAMPLE.parent / 'order.json'}"
    result = grove("run", "fulfill_order", EXAMPLE, "--input", order, *STUB)
    assert json.loads(result.stdout) == FULFILLED


def test_run_skips_time_but_delivers_signals_first():
    parcel = ("run", "track_parcel", EXAMPLE, "--input", '{"tracking": "a"}')
    assert json.loads(grove(*parcel).stdout) == {"delivered_at": None}
    result = grove(*parcel, "--signal", 'delivered={"at": "2030-01-31T09:00:00Z"}')
    assert json.loads(result.stdout) == {"delivered_at": "2030-01-31T09:00:00Z"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["--input", json.dumps(ORDER)],
            "pass --stub legacy_billing.calculate_tax=MODULE.FUNCTION",
        ),
        (["--input", json.dumps(ORDER | {"subtotal": 5000.10}), *STUB], "was not approved"),
        (["--input", json.dumps(ORDER | {"notfy": "a"})], "notfy: Extra inputs"),
        (["--input", json.dumps(ORDER), "--signal", "aproval"], "it waits for: approval"),
        (["--input", "{'a': 1}"], "--input is not JSON"),
        (["--stub", "legacy_billing.tax=a.b"], "operations are: legacy_billing.calculate_tax"),
    ],
    ids=["no stub", "timeout", "field", "signal", "json", "operation"],
)
def test_run_names_what_went_wrong(arguments, message):
    result = grove("run", "fulfill_order", EXAMPLE, *arguments)
    assert result.exit_code == 1
    assert message in result.stderr


def test_run_names_the_steps_that_keep_it_waiting(tmp_path):
    (tmp_path / "a.grove").write_text("signal go {} workflow a v1 { step stuck = wait go }")
    assert "steps under way: stuck" in grove("run", "a", tmp_path, "--timeout", "0.2").stderr


def test_functions_that_do_not_fit_are_located(tmp_path):
    (tmp_path / "a.grove").write_text(
        "activity a v1 { python: no_such_module.f }\n"
        "activity b v1 { python: textwrap.dedent, input: { txt: String } }\n"
        "workflow w v1 {}"
    )
    errors = grove("run", "w", tmp_path).stderr
    assert "a.grove:1:25: cannot import no_such_module.f" in errors
    assert "a.grove:2:25: cannot call textwrap.dedent(txt=...)" in errors


def test_a_python_file_hidden_by_its_namesake_is_refused(tmp_path):
    for module in ("a", "b"):
        (tmp_path / module).mkdir()
        (tmp_path / module / "namesake.py").write_text("def work(): pass")
        source = "activity work v1 { python: namesake.work }"
        (tmp_path / module / f"{module}.grove").write_text(source)
    assert "namesake.py is hidden by" in grove("run", "w", tmp_path).stderr


@asynccontextmanager
async def process(*command, **environment):
    child = await asyncio.create_subprocess_exec(*command, env=os.environ | environment)
    try:
        yield
    finally:
        child.terminate()
        await child.wait()
    assert child.returncode == 0


async def test_worker_processes_and_compiled_files_serve_a_run(client, tmp_path):
    address = client.service_client.config.target_host
    grove("compile", EXAMPLE, "-o", tmp_path)
    modules = ("--module", "orders", "--module", "acme::billing")
    shipping = (sys.executable, tmp_path / "acme_shipping_worker.py")
    async with (
        process(*COMMAND, "worker", EXAMPLE, *modules, "--address", address),
        process(*shipping, TEMPORAL_ADDRESS=address, PYTHONPATH=str(EXAMPLE)),
        running(legacy(client)),
    ):
        options = ("--address", address, "--input", json.dumps(ORDER))
        result = await asyncio.to_thread(grove, "run", "fulfill_order::v1", EXAMPLE, *options)
    assert json.loads(result.stdout) == FULFILLED
    assert "Started acme.orders.fulfill_order.v1" in result.stderr
