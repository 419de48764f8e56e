"""What steps do when they run. examples/grove runs these on Temporal's server too."""

from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, CancelledError
from temporalio.worker import Replayer, Worker

from tests.grove import payments
from tests.grove.support import (
    HOSTILE,
    PROBE,
    Probe,
    events,
    failure_of,
    found_by,
    load,
    reaches,
    runs_of,
    scheduled,
    serving,
    until,
)
from tt_persist import grove


def program(folder, body, declarations=""):
    return load(folder, f"{PROBE}{declarations}\nworkflow main v1 {{ {body} }}"), Probe()


async def test_independent_steps_overlap_and_dependent_ones_wait(client, tmp_path):
    registry, probe = program(
        tmp_path,
        """
        output: String
        step both = call act::v1 { name: left + right }
        step left = call act::v1 { name: "L", hold: true }
        step right = call act::v1 { name: "R", hold: true }
        step early = call act::v1 { name: "early" } after left
        return both
        """,
    )
    async with serving(client, registry):
        handle = await registry.start(client, "main")
        await probe.sees("L", "R")
        probe.release("L")
        await probe.sees("early")
        assert "LR" not in probe.calls
        probe.release("R")
        assert await handle.result() == "LR"


SAGA = """
    step first = call act::v1 { name: "first" } compensate call act::v1 { name: "undo " + first }
    step skipped = call act::v1 { name: "skipped" } when first == "other"
      compensate call act::v1 { name: "undo " + skipped }
    step slow = call act::v1 { name: "slow", hold: true } after skipped
      compensate call act::v1 { name: "undo slow", failures: input.undo_failures }
    step nap = sleep 1d
    step never = call act::v1 { name: "never" } after slow
    input: { undo_failures: Int? }
"""


@pytest.mark.parametrize("undo_failures", [0, 3])
async def test_a_step_that_finishes_after_the_failure_is_compensated_first(
    client, tmp_path, undo_failures
):
    doomed = 'step doomed = call act::v1 { name: "doomed", hold: true, failures: 3 }'
    registry, probe = program(tmp_path, SAGA + doomed)
    async with serving(client, registry):
        handle = await registry.start(client, "main", {"undo_failures": undo_failures})
        await probe.sees("slow", "doomed")
        probe.release("doomed")
        await until(lambda: events(handle, "activity_task_cancel_requested"))
        probe.release("slow")
        failure = await failure_of(handle)
    assert probe.calls.count("doomed") == 3
    assert probe.calls[5:] == ["undo slow"] * (undo_failures or 1) + ["undo first"]
    assert failure.type == ("CompensationFailed" if undo_failures else "StepFailed")
    assert failure.message == "step 'doomed' failed: doomed broke" + (
        "; compensating 'slow' failed: undo slow broke" if undo_failures else ""
    )


async def test_cancelling_compensates(client, tmp_path):
    registry, probe = program(tmp_path, SAGA)
    async with serving(client, registry):
        handle = await registry.start(client, "main")
        await probe.sees("slow")
        await handle.cancel()
        await until(lambda: events(handle, "activity_task_cancel_requested"))
        probe.release("slow")
        assert isinstance(await failure_of(handle), CancelledError)
    assert probe.calls == ["first", "slow", "undo slow", "undo first"]
    assert (await handle.describe()).status == WorkflowExecutionStatus.CANCELED


async def test_a_result_that_arrives_with_the_cancellation_is_compensated(client, tmp_path):
    service = "service outside { operation book {} }"
    body = 'step booking = fetch outside.book compensate call act::v1 { name: "undo" }'
    registry, probe = program(tmp_path, f"{body} step nap = sleep 1d", service)

    @activity.defn
    async def book() -> None:
        pass

    async with serving(client, registry):
        handle = await registry.start(client, "main")
        await reaches(handle, "booking", "nap")
    async with Worker(client, task_queue="outside", activities=[book]):
        await until(lambda: events(handle, "activity_task_completed"))
    await handle.cancel()
    async with serving(client, registry):
        assert isinstance(await failure_of(handle), CancelledError)
    assert probe.calls == ["undo"]


async def test_continuing_as_new_keeps_results_signals_and_compensations(client, tmp_path):
    registry, probe = program(
        tmp_path,
        """
        input: { id: String, price: Decimal }
        max_history: 1
        search { order_id: input.id }
        step first = call act::v1 { name: "first", hold: true }
          compensate call act::v1 { name: "undo " + first }
        step a = wait note after first compensate call act::v1 { name: "undo " + a.text }
        step b = wait note after a
        step end = fail a.text + b.text when a.amount + input.price == 0.30 and a.at < b.at
        """,
        "signal note { payload: { text: String, amount: Decimal, at: DateTime } }",
    )
    notes = [
        ("note", {"text": "one", "amount": "0.10", "at": "2030-01-01T12:00:00+02:00"}),
        ("note", {"text": "two", "amount": "0", "at": "2030-01-01T11:00:00Z"}),
    ]
    async with serving(client, registry):
        handle = await registry.start(client, "main", {"id": "o", "price": "0.2"}, signals=notes)
        probe.release("first")
        assert (await failure_of(handle)).message == "step 'end' failed: onetwo"
    assert probe.calls == ["first", "undo one", "undo first"]
    runs = await runs_of(client, handle)
    assert len(runs) == 4
    assert not await events(runs[-1], "workflow_execution_signaled")
    assert await found_by(client, "order_id = 'o' AND ExecutionStatus = 'Failed'") == [handle.id]
    replayer = Replayer(workflows=list(registry._compile("app.main").workflows))
    for run in runs:
        await replayer.replay_workflow(await run.fetch_history())


async def test_too_much_state_to_carry_stays_in_one_run(client, tmp_path):
    registry, _ = program(
        tmp_path,
        """
        max_history: 1
        step a = call act::v1 { name: "a", size: 1100000 }
        step b = call act::v1 { name: "b" } after a
        """,
    )
    async with serving(client, registry):
        handle = await registry.start(client, "main")
        assert await handle.result() is None
    assert len(await runs_of(client, handle)) == 1


async def test_each_signal_goes_to_one_wait_and_misfits_are_dropped(client, tmp_path):
    registry, _ = program(
        tmp_path,
        """
        output: { counts: [Int], late: Int?, pinged: Bool }
        step b = wait count
        step a = wait count
        step late = wait count timeout 10ms after a, b
        step ping = wait ping timeout 1h
        return { counts: [a, b], late: late, pinged: ping != null }
        """,
        'signal count { name: "the-count", payload: Int } signal ping {}',
    )
    async with serving(client, registry):
        handle = await registry.start(client, "main")
        await reaches(handle, "a", "b", "ping")
        for payload in (0, "one", b"\xff", 1.5, 2):
            await handle.signal("the-count", payload)
        await handle.signal("ping")
        assert await handle.result() == {"counts": [0, 2], "late": None, "pinged": True}


async def test_bad_input_and_bad_results_fail_at_once(client, tmp_path):
    wrong = PROBE.replace("act v1", "act v2").replace("output: String", "output: Int")
    body = 'input: { n: Int } step a = call act::v2 { name: "a" }'
    registry, probe = program(tmp_path, body, wrong)
    async with serving(client, registry):
        handle = await client.start_workflow(
            "app.main.main.v1", {"n": "1"}, id="bad", task_queue="app.main"
        )
        assert "n: should be a valid integer" in (await failure_of(handle)).message
        failure = await failure_of(await registry.start(client, "main", {"n": 1}))
    assert "the result of tests.grove.support.act does not fit" in failure.message
    assert probe.calls == ["a"]


async def test_a_signal_to_no_one_fails_its_step(client, tmp_path):
    body = "input: { to: String } step tell = send ping to input.to"
    registry, _ = program(tmp_path, body, "signal ping {}")
    async with serving(client, registry):
        for target in ("", "nobody"):
            failure = await failure_of(await registry.start(client, "main", {"to": target}))
            assert failure.message.startswith("step 'tell' failed: ")


@workflow.defn(sandboxed=False)
class Caller:
    @workflow.run
    async def run(self) -> str:
        return await workflow.execute_activity(
            "app.main.greet.v1",
            {"name": "sdk"},
            task_queue="app.main",
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=10)),
        )


async def test_an_activity_bound_to_a_service_serves_grove_and_sdk_callers(client, tmp_path):
    registry, _ = program(
        tmp_path,
        """
        output: String
        retry_policy { backoff: 20ms, coefficient: 1.5 }
        step a = call greet::v1 { name: "grove" }
        return a
        """,
        """
        service people {
          task_queue: "people-queue"
          operation greet { name: "sayHello", input: { name: String }, output: String }
        }
        activity greet v1 { fetch: people.greet, timeout: 1m30s }
        """,
    )
    seen = []

    @activity.defn(name="sayHello")
    async def hello(request: dict[str, str]) -> str:
        seen.append(request["name"])
        if seen.count(request["name"]) == 1:
            raise ApplicationError("not yet")
        return f"hello {request['name']}"

    people = Worker(client, task_queue="people-queue", activities=[hello], workflows=[Caller])
    async with serving(client, registry, people):
        handle = await registry.start(client, "main")
        assert await handle.result() == "hello grove"
        greeting = await client.execute_workflow(Caller.run, id="c", task_queue="people-queue")
    assert greeting == "hello sdk"
    (call,) = await scheduled(handle)
    assert call.start_to_close_timeout.seconds == 90
    assert call.retry_policy.backoff_coefficient == 1.5


async def test_search_attributes_of_every_type(client, tmp_path):
    registry, _ = program(
        tmp_path,
        """
        input: { n: Int, due: DateTime, absent: String? }
        search { n: input.n + 1, big: input.n > 1, due: input.due, absent: input.absent }
        step nap = sleep until input.due
        """,
    )
    async with serving(client, registry):
        handle = await registry.start(client, "main", {"n": 2, "due": "2001-01-01T00:00:00Z"})
        await handle.result()
    query = "n = 3 AND big = true AND due < '2001-01-02T00:00:00Z' AND absent IS NULL"
    assert await found_by(client, query) == [handle.id]

    clashing = load(tmp_path, "workflow main v2 { search { n: input.n } }")
    with pytest.raises(grove.GroveError, match="'n' is Int on the server, not Keyword"):
        await clashing.worker(client, "main")


async def test_hostile_names_and_strings_stay_data(client):
    registry = grove.load(HOSTILE)
    given = {"class": "c", "None": 3, "l": True, "input": {"self": {"str": "deep"}}, "_": []}
    async with serving(client, registry):
        handle = await registry.start(client, "import::def::Flow", given)
        result = await handle.result()
    assert result == {
        "texts": [
            '"); import os; os._exit(1) #',
            "'''\"\"\"\\\n{flow}%s\x00\u2028\u00e9\U0001f600",
            "cdeep",
            "fallback",
            handle.id,
        ],
        "exact": "3000000000000000000000000000000000000.000000003",
        "flags": [True, False, True, True, False, True],
        "return": {"str": "deep"},
        "numbers": [-9223372036854775808, 4, 2, 12],
    }


async def test_constant_conditions_and_a_value_as_its_own_fallback(client, tmp_path):
    probe = Probe()
    source = """workflow main v1 {
      input: { on: Bool, text: String? }
      output: { flags: [Bool], text: String? }
      step a = call act::v1 { name: "a" } when true and input.on
      step b = call act::v1 { name: "b" } when false and input.on
      step c = call act::v1 { name: "c" } when 2 < 1 or not true
      return {
        flags: [1 < 2, 1 + 1 >= 2.5, "a" == "b", true != false, not false, input.on or false]
        text: input.text ?? input.text
      }
    }"""
    registry = load(tmp_path, PROBE + source)
    async with serving(client, registry):
        for text in ("x", None):
            handle = await registry.start(client, "main", {"on": True, "text": text})
            flags = [True, False, False, True, True, True]
            assert await handle.result() == {"flags": flags, "text": text}
    assert probe.calls == ["a", "a"]


async def test_a_worker_drops_unknown_fields(client, tmp_path):
    Probe()
    payments.proceed.set()
    source = """
      type Id { id: String }
      signal go { payload: Id }
      activity pay v1 { input: { result: String }, output: Id, python: tests.grove.payments.charge }
      workflow main v1 {
        input: Id
        output: [Id]
        step paid = call pay::v1 { result: "fitting" }
        step told = wait go
        return [input, paid, told]
      }"""
    async with serving(client, load(tmp_path, source)):
        handle = await client.start_workflow(
            "app.main.main.v1", {"id": "a", "other": 1}, id="w", task_queue="app.main"
        )
        await handle.signal("go", {"id": "b", "other": 2})
        assert await handle.result() == [{"id": "a"}, {"id": "p1"}, {"id": "b"}]
