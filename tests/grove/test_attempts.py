"""Slow functions, dead workers, and steps that fail though their function did its work."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.exceptions import CancelledError
from temporalio.worker import Replayer, Worker

from tests.grove import payments
from tests.grove.support import (
    Probe,
    events,
    failure_of,
    load,
    running,
    scheduled,
    serving,
    until,
)

BOTH_KINDS = pytest.mark.parametrize("function", ["charge", "charge_async"])
ONE_SHORT_ATTEMPT = "timeout: 300ms, retry_policy { max_attempts: 1 }"
SILENCE_SECONDS = 2


@pytest.fixture(autouse=True)
def _held_functions():
    payments.proceed.clear()
    yield
    payments.proceed.set()


@pytest.fixture
def short_heartbeats(monkeypatch):
    runtime = "tt_persist.grove.runtime"
    monkeypatch.setattr(
        f"{runtime}._attempts.HEARTBEAT_TIMEOUT", timedelta(seconds=SILENCE_SECONDS)
    )
    monkeypatch.setattr(f"{runtime}._modules.HEARTBEAT_INTERVAL", timedelta(milliseconds=100))


def shop(folder, function="charge", settings="", refund="{ id: pay.id }", steps=""):
    """The charge has a module of its own, so that a test can leave it without a worker."""
    load(
        folder,
        f"""activity charge v1 {{
          input: {{ result: String }}, output: {{ id: String, amount: Decimal? }}
          python: tests.grove.payments.{function} {settings}
        }}""",
        "bank",
    )
    source = f"""
        activity refund v1 {{
          input: {{ id: String, amount: Decimal? }}, python: tests.grove.payments.refund
        }}
        workflow main v1 {{
          input: {{ result: String }}
          step pay = call bank::charge::v1 with input compensate call refund::v1 {refund}
          {steps}
        }}"""
    return load(folder, source), Probe()


async def take_and_die(client, queue):
    request = PollActivityTaskQueueRequest(
        namespace=client.namespace, task_queue=TaskQueue(name=queue)
    )
    assert (await client.workflow_service.poll_activity_task_queue(request)).task_token


@pytest.mark.parametrize(
    ("settings", "limit", "silence"),
    [("", 365 * 86400, 60), ("timeout: 2h", 7200, 60), ("timeout: 30s", 30, 0)],
)
async def test_only_a_timeout_limits_a_function(client, tmp_path, settings, limit, silence):
    registry, _ = shop(tmp_path, settings=settings)
    async with running(await registry.worker(client, "main")):
        handle = await registry.start(client, "main", {"result": "fitting"})
        (call,) = await until(lambda: scheduled(handle))
    assert (call.start_to_close_timeout.seconds, call.heartbeat_timeout.seconds) == (limit, silence)


@BOTH_KINDS
async def test_a_dead_worker_is_noticed_and_a_slow_function_runs_once(
    client, tmp_path, short_heartbeats, function
):
    registry, probe = shop(tmp_path, function, "retry_policy { backoff: 10ms }")
    async with running(await registry.worker(client, "main")):
        handle = await registry.start(client, "main", {"result": "fitting"})
        await take_and_die(client, "app.bank")
        async with running(await registry.worker(client, "bank")):
            await probe.sees("charging")
            await asyncio.sleep(SILENCE_SECONDS * 1.3)
            payments.proceed.set()
            await handle.result()
    assert probe.calls == ["charging", "charged"]
    (started,) = await events(handle, "activity_task_started")
    assert started.activity_task_started_event_attributes.attempt == 2


@BOTH_KINDS
async def test_a_cancellation_that_heartbeats_bring_lets_the_function_end(
    client, tmp_path, short_heartbeats, function
):
    registry, probe = shop(tmp_path, function)
    async with serving(client, registry):
        handle = await registry.start(client, "main", {"result": "fitting"})
        await probe.sees("charging")
        await handle.cancel()
        await until(lambda: events(handle, "activity_task_cancel_requested"))
        await asyncio.sleep(1.2)  # Two heartbeats.
        payments.proceed.set()
        assert isinstance(await failure_of(handle), CancelledError)
    assert probe.calls == ["charging", "charged", "refund p1"]


async def test_the_workers_heartbeats_keep_the_functions_own_details(
    client, tmp_path, short_heartbeats
):
    registry, probe = shop(tmp_path, "charge_in_parts", "retry_policy { backoff: 10ms }")
    async with serving(client, registry):
        await (await registry.start(client, "main", {"result": "fitting"})).result()
    assert probe.calls == [[], ["first part"]]


async def test_a_worker_that_stops_lets_a_thread_deliver_its_result(client, tmp_path, monkeypatch):
    monkeypatch.setattr("tt_persist.grove.runtime._modules._SHUTDOWN_GRACE", timedelta(0))
    registry, probe = shop(tmp_path, settings="retry_policy { max_attempts: 1 }")
    async with running(await registry.worker(client, "main")):
        handle = await registry.start(client, "main", {"result": "fitting"})
        async with running(await registry.worker(client, "bank")):
            await probe.sees("charging")
            asyncio.get_running_loop().call_later(0.5, payments.proceed.set)
        assert await handle.result() is None
    assert probe.calls == ["charging", "charged"]


async def test_a_slow_operation_gets_longer_each_time(client, tmp_path, monkeypatch):
    timeout = "tt_persist.grove.runtime._attempts.HEARTBEAT_TIMEOUT"
    monkeypatch.setattr(timeout, timedelta(milliseconds=400))
    source = "service old { operation slow {} } workflow main v1 { step a = fetch old.slow }"
    registry = load(tmp_path, source)

    @activity.defn
    async def slow() -> None:
        if activity.info().heartbeat_timeout < timedelta(seconds=1):
            await asyncio.sleep(1.5)

    async with serving(client, registry, Worker(client, task_queue="old", activities=[slow])):
        handle = await registry.start(client, "main")
        await handle.result()
    calls = await scheduled(handle)
    assert [each.heartbeat_timeout.ToMilliseconds() for each in calls][:3] == [400, 800, 1600]
    assert {each.activity_id for each in calls} == {"a"}


@pytest.mark.parametrize("setting", ["timeout: 5m", "retry_policy { max_attempts: 3 }"])
async def test_a_slow_operation_may_be_given_settings_while_it_runs(
    client, tmp_path, monkeypatch, setting
):
    timeout = "tt_persist.grove.runtime._attempts.HEARTBEAT_TIMEOUT"
    monkeypatch.setattr(timeout, timedelta(milliseconds=400))
    source = "service old { operation slow {} } workflow main v1 { step a = fetch old.slow }"
    async with serving(client, registry := load(tmp_path, source)):
        handle = await registry.start(client, "main")
        await until(lambda: scheduled(handle))
    await take_and_die(client, "old")
    await until(lambda: events(handle, "activity_task_timed_out"))

    @activity.defn
    async def slow() -> None:
        pass

    edited = load(tmp_path, source.replace("{}", f"{{ {setting} }}"))
    async with serving(client, edited, Worker(client, task_queue="old", activities=[slow])):
        assert await handle.result() is None


async def test_every_slot_of_every_module_has_a_thread(client, tmp_path):
    steps = "".join(f'step s{n} = call charge::v1 {{ result: "text" }} ' for n in range(60))
    for module in ("a", "b"):
        declaration = "input: { result: String }, python: tests.grove.payments.charge"
        source = f"activity charge v1 {{ {declaration} }} workflow main v1 {{ {steps} }}"
        registry = load(tmp_path, source, module)
    probe = Probe()
    async with serving(client, registry):
        handles = [await registry.start(client, f"{module}::main") for module in ("a", "b")]
        try:
            await until(lambda: len(probe.calls) == 120)
        finally:
            payments.proceed.set()
        await asyncio.gather(*(handle.result() for handle in handles))


@pytest.mark.parametrize(
    ("function", "result", "ending"),
    [
        ("charge", "fitting", ["charged", "refund p1"]),
        ("charge_async", "fitting", ["charged", "refund p1"]),
        ("charge", "float", ["charged", "refund p1"]),
        ("charge", "error", []),
    ],
)
async def test_a_function_that_ends_after_its_timeout_is_compensated_if_it_returned(
    client, tmp_path, function, result, ending
):
    registry, probe = shop(tmp_path, function, ONE_SHORT_ATTEMPT)
    async with serving(client, registry):
        handle = await registry.start(client, "main", {"result": result})
        await until(lambda: events(handle, "activity_task_timed_out"))
        payments.proceed.set()
        assert (await failure_of(handle)).type == "StepFailed"
    assert probe.calls == ["charging", *ending]


async def test_a_function_that_never_ends_is_reported(client, tmp_path, monkeypatch):
    monkeypatch.setattr("tt_persist.grove.runtime._effects.OVERDUE_WAIT", timedelta(seconds=1))
    registry, probe = shop(tmp_path, "charge", ONE_SHORT_ATTEMPT, '{ id: "order" }')
    async with serving(client, registry):
        failure = await failure_of(await registry.start(client, "main", {"result": "fitting"}))
        assert probe.calls == ["charging", "refund order"]
        payments.proceed.set()
    assert failure.type == "CompensationFailed"
    assert "its function had not ended" in failure.message


@pytest.mark.parametrize(
    ("refund", "calls", "kind"),
    [('{ id: "order" }', ["refund order"], "StepFailed"), ("with pay", [], "CompensationFailed")],
)
async def test_a_step_whose_worker_died_is_compensated_or_reported(
    client, tmp_path, monkeypatch, refund, calls, kind
):
    monkeypatch.setattr("tt_persist.grove.runtime._effects.REPORT_WAIT", timedelta(milliseconds=50))
    registry, probe = shop(tmp_path, "charge", ONE_SHORT_ATTEMPT, refund)
    async with running(await registry.worker(client, "main")):
        handle = await registry.start(client, "main", {"result": "fitting"})
        await take_and_die(client, "app.bank")
        assert (await failure_of(handle)).type == kind
    assert probe.calls == calls


@pytest.mark.parametrize(
    ("result", "refund", "refunded"),
    [
        ("float", "{ id: pay.id }", "p1"),
        ("object", "with pay", "p1"),
        ("text", '{ id: "order" }', "order"),
        ("huge", '{ id: "order" }', "order"),
        ("text", "{ id: pay.id }", None),
        # An amount that does not fit must not pass for one that was left out.
        ("float", "with pay", None),
    ],
)
async def test_a_result_that_does_not_fit_is_compensated_from_what_does(
    client, tmp_path, result, refund, refunded
):
    payments.proceed.set()
    registry, probe = shop(tmp_path, refund=refund)
    async with serving(client, registry), asyncio.timeout(30):
        failure = await failure_of(await registry.start(client, "main", {"result": result}))
    assert probe.calls == ["charging", "charged", *([f"refund {refunded}"] if refunded else [])]
    assert failure.type == ("StepFailed" if refunded else "CompensationFailed")
    assert refunded or "not known" in failure.message


FLAGS = "{ id: String, held: Bool?, absent: Bool?, inner: { held: Bool? } }"


async def compensate_misfit(client, folder, output, argument, clause=""):
    """Run a step whose result does not fit. Return the registry, handle, failure and refunds."""
    payments.proceed.set()
    probe = Probe()
    source = f"""
        activity charge v1 {{
          input: {{ result: String }}, output: {output}, python: tests.grove.payments.charge
        }}
        workflow main v1 {{
          step pay = call charge::v1 {{ result: "odd flags" }} {clause}
            compensate call undo::v1 {{ flag: {argument} }}
        }}
        activity undo v1 {{ input: {{ flag: Bool? }}, python: tests.grove.payments.release }}"""
    registry = load(folder, source)
    async with serving(client, registry):
        handle = await registry.start(client, "main")
        return registry, handle, await failure_of(handle), probe.calls[2:]


@pytest.mark.parametrize(
    ("output", "argument", "clause"),
    [
        (FLAGS, "pay.held == true", ""),
        (FLAGS, "pay.held != null", ""),
        (FLAGS, "pay.held == null", "when true"),
        (FLAGS, "pay.inner.held != null", ""),
        (FLAGS, "pay.held ?? false", ""),
        ("String?", "pay != null", ""),
        ("String?", "pay == null", "when true"),
        ("Bool", "pay == true", "when true"),
    ],
)
async def test_a_compensation_cannot_test_what_is_not_known(
    client, tmp_path, output, argument, clause
):
    *_, failure, undone = await compensate_misfit(client, tmp_path, output, argument, clause)
    assert undone == []
    assert failure.type == "CompensationFailed" and "not known" in failure.message


@pytest.mark.parametrize(
    ("output", "argument", "clause"),
    [
        (FLAGS, 'pay.absent == null and pay.id == "p1"', ""),
        (FLAGS, 'pay.id == "p1" or pay.held != null', "when true"),
        ("String", "true", "when true"),
        ("String?", "true", "when true"),
    ],
)
async def test_a_compensation_runs_if_it_reads_only_what_is_known(
    client, tmp_path, output, argument, clause
):
    *_, failure, undone = await compensate_misfit(client, tmp_path, output, argument, clause)
    assert (failure.type, undone) == ("StepFailed", ["release True"])


async def test_a_run_that_took_an_unknown_field_for_present_replays(client, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patched = workflow.patched
        patch.setattr(workflow, "patched", lambda id: id != "grove-unknown" and patched(id))
        registry, handle, _, undone = await compensate_misfit(
            client, tmp_path, FLAGS, "pay.held != null"
        )
    assert undone == ["release True"]
    replayer = Replayer(workflows=list(registry._compile("app.main").workflows))
    await replayer.replay_workflow(await handle.fetch_history())


async def test_an_operation_whose_result_does_not_fit_is_compensated(client, tmp_path):
    registry = load(
        tmp_path,
        """
        service old {
          operation book { output: { id: String, seats: Int } }
          operation unbook { input: { id: String } }
        }
        workflow main v1 { step a = fetch old.book compensate fetch old.unbook with a }
        """,
    )
    unbooked = []

    @activity.defn
    async def book() -> dict[str, str]:
        return {"id": "b1", "seats": "two"}

    @activity.defn
    async def unbook(request: dict[str, str]) -> None:
        unbooked.append(request)

    old = Worker(client, task_queue="old", activities=[book, unbook])
    async with serving(client, registry, old):
        assert (await failure_of(await registry.start(client, "main"))).type == "StepFailed"
    assert unbooked == [{"id": "b1"}]
