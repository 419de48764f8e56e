"""Likely mistakes: `check` fails on them, and the program still loads."""

import pytest

from tests.grove.support import PROBE, Probe, events, failure_of, load, serving
from tests.grove.test_cli import grove

LIBRARY = (
    PROBE
    + """
signal approval { payload: Bool }
service bank { operation rate { output: String } operation pay {} }
"""
)
PAY = 'step pay = call act::v1 { name: "pay" }'
REVIEW = 'step ok = wait approval step refusal = fail "refused" when not ok'


def workflow(body, version=1):
    return f"workflow main v{version} {{ input: {{ id: String }}\n{body}\n}}"


def check(folder, source):
    load(folder, LIBRARY + source)
    return grove("check", folder)


@pytest.mark.parametrize(
    "steps",
    [
        PAY,
        f'{PAY} when input.id != ""',
        f"{PAY} after nap step nap = sleep 1h",
        "step pay = fetch bank.pay",
        "step pay = send approval with true to input.id",
    ],
)
def test_a_step_that_can_outrun_a_refusal(tmp_path, steps):
    result = check(tmp_path, workflow(f"{REVIEW}\n{steps}"))
    assert result.exit_code == 1
    assert ":6: warning: step 'pay' can start before 'refusal' has decided" in result.stderr


@pytest.mark.parametrize(
    "steps",
    [
        f"{REVIEW} {PAY} after refusal",
        f"{REVIEW} {PAY} after nap step nap = sleep 1h after refusal",
        f"{REVIEW} {PAY} when ok",
        f"{REVIEW} {PAY} compensate fetch bank.pay",
        f"{REVIEW} after pay {PAY}",
        f"{REVIEW} step r = fetch bank.rate step a = call act::v1 {{ name: r }} after refusal",
        f'step refusal = fail "refused" when input.id == "" {PAY}',
        r'step a = fail "${HOME} $a {a} {\"input\": 1} ${inputs} {id} ${\u0069nput.id}"',
    ],
)
def test_what_is_in_order_passes(tmp_path, steps):
    assert check(tmp_path, workflow(steps)).output == "No problems found.\n"


async def test_a_refusal_stops_the_steps_that_become_ready_with_it(client, tmp_path):
    tell = "step a_tell = send approval with true to input.id after ok"
    registry, probe = load(tmp_path, LIBRARY + workflow(f"{REVIEW} {PAY} after ok {tell}")), Probe()
    async with serving(client, registry):
        handle = await registry.start(client, "main", {"id": "x"}, signals=[("approval", False)])
        assert "refused" in (await failure_of(handle)).message
    assert probe.calls == []
    assert not await events(handle, "activity_task_scheduled")
    assert not await events(handle, "signal_external_workflow_execution_initiated")


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ('step a = call act::v1 { name: "order ${input.id}" }', "input.id"),
        ('step a = fail "{input.id} was refused"', "input.id"),
        (f'{PAY} step a = fail "{{{{ pay }}}}"', "pay"),
        (f'{PAY} compensate call act::v1 {{ name: "${{pay}}" }}', "pay"),
        ('step a = fail "${  input.id }"', "input.id"),
        ('step a = fail "order ${id}"', "id"),
        ('search { id: "$input.id" }', "input.id"),
        ('output: [String] return ["#{workflow_id}"]', "workflow_id"),
    ],
)
def test_a_string_that_looks_interpolated(tmp_path, line, path):
    result = check(tmp_path, workflow(line))
    assert result.exit_code == 1
    assert f"warning: a string does not interpolate '{path}'" in result.stderr


def test_an_earlier_version_may_keep_its_mistakes_and_any_version_compiles(tmp_path):
    mistaken = workflow(f"{REVIEW} {PAY}")
    assert check(tmp_path, mistaken).exit_code == 1
    result = grove("compile", tmp_path, "-o", tmp_path / "out")
    assert result.exit_code == 0
    assert "warning" in result.stderr
    assert check(tmp_path, mistaken + workflow(f"{REVIEW} {PAY} after refusal", 2)).exit_code == 0
