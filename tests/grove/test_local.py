"""What a local run calls, and how often."""

import json
import os
import subprocess
import sys
import threading

import pytest
from temporalio.client import WorkflowFailureError

from tests.grove import payments
from tests.grove.support import ROOT, Probe, load
from tests.grove.test_attempts import ONE_SHORT_ATTEMPT, shop
from tests.grove.test_cli import COMMAND, grove
from tt_persist.grove import GroveError

# Importing the real function would fail, let alone calling it.
SOURCE = """
activity charge v1 { input: { class: String }, output: String, python: real_bank.charge }
activity charge v2 { input: { class: String }, output: String, python: real_bank.charge }
activity tip v1 { input: { class: String }, output: String, python: real_bank.charge }
activity relayed v1 { fetch: old.work }
service old { operation work {} }
workflow main v1 {
  output: [String]
  step a = call charge::v1 { class: "a" }
  step b = call tip::v1 { class: "b" }
  return [a, b]
}
"""
ECHO = "tests.grove.echo.keywords"


@pytest.mark.parametrize("name", ["charge", "app::main::charge::v2", "real_bank.charge"])
def test_a_stub_replaces_a_function_wherever_it_is_named(tmp_path, name):
    load(tmp_path, SOURCE)
    result = grove("run", "main", tmp_path, "--stub", f"{name}={ECHO}")
    assert json.loads(result.stdout) == ["a", "b"]
    assert "for real" not in result.stderr


def test_a_stub_with_no_version_replaces_every_version(tmp_path):
    load(tmp_path, SOURCE.replace("real_bank.charge", "real_bank.old_charge", 1))
    result = grove("run", "main", tmp_path, "--stub", f"charge={ECHO}")
    assert json.loads(result.stdout) == ["a", "b"]


@pytest.mark.parametrize(
    ("stubs", "message"),
    [
        ([f"chrage={ECHO}"], "did you mean 'charge'?"),
        ([f"relayed={ECHO}"], "stub the operation"),
        ([f"charge={ECHO}", "tip=a.b"], "real_bank.charge has two stubs"),
        (["charge=tests.grove.echo.missing"], "cannot import tests.grove.echo.missing"),
    ],
)
def test_a_stub_that_cannot_be_used_stops_the_run(tmp_path, stubs, message):
    load(tmp_path, SOURCE)
    result = grove("run", "main", tmp_path, *(f"--stub={each}" for each in stubs))
    assert result.exit_code == 1
    assert message in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("answer", "piped", "is_called"),
    [(b"\n", "stderr", False), (b"y\n", "stderr", True), (b"\n", "stdout", False)],
)
def test_at_a_terminal_real_functions_need_consent(tmp_path, answer, piped, is_called):
    mark = tmp_path / "called"
    (tmp_path / "bank.py").write_text(f"def pay(): open({str(mark)!r}, 'w').close()")
    source = "activity pay v1 { python: bank.pay } workflow w v1 { step a = call pay::v1 }"
    (tmp_path / "a.grove").write_text(source)
    keyboard, terminal = os.openpty()
    try:
        os.write(keyboard, answer)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal) | {piped: subprocess.PIPE}
        done = subprocess.run([*COMMAND, "run", "w", tmp_path], cwd=ROOT, timeout=120, **streams)
        shown = done.stderr or os.read(keyboard, 4096)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert mark.exists() == is_called
    assert b"These have no --stub and run for real: bank.pay" in shown


@pytest.mark.parametrize(
    ("settings", "count"),
    [("", 10), ("retry_policy { max_attempts: 500 }", 10), ("retry_policy { max_attempts: 2 }", 2)],
)
async def test_a_failing_function_is_not_hammered(tmp_path, settings, count):
    payments.proceed.set()
    registry, probe = shop(tmp_path, settings=settings)
    with pytest.raises(WorkflowFailureError) as caught:
        await registry.run("main", {"result": "error"}, timeout_seconds=20)
    assert probe.calls == ["charging"] * count
    assert ("stops after 10 attempts" in caught.value.cause.message) == (count == 10)


async def test_time_is_not_skipped_past_an_overdue_function(tmp_path):
    payments.proceed.clear()
    registry, probe = shop(tmp_path, settings=ONE_SHORT_ATTEMPT)
    probe.calls = ReleasingList()
    with pytest.raises(WorkflowFailureError):
        await registry.run("main", {"result": "fitting"})
    assert probe.calls == ["charging", "charged", "refund p1"]


class ReleasingList(list):
    def append(self, call):
        super().append(call)
        if call == "charging":
            threading.Timer(1, payments.proceed.set).start()


async def test_a_run_that_times_out_does_not_wait_for_its_threads(tmp_path):
    payments.proceed.clear()
    registry, _ = shop(tmp_path)
    try:
        with pytest.raises(GroveError, match="steps under way: pay"):
            await registry.run("main", {"result": "error"}, timeout_seconds=1)
        assert "charged" not in Probe.current.calls
    finally:
        payments.proceed.set()
