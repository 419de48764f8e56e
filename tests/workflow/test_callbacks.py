"""The times at which a closed run asks for its callbacks to be called."""

from temporalio.api.enums.v1 import CallbackState

from tests.scenarios import commands as c
from tests.workflow.support import NAMESPACE, Driven
from tt_persist._api.times import SECOND_NS
from tt_persist._kinds.base.entries import Entries
from tt_persist._kinds.workflow.components import callbacks
from tt_persist._kinds.workflow.components.callbacks import CALLBACKS, Attempt, Setback
from tt_persist._kinds.workflow.machine.wake import wake

URL = {"nexus": {"url": "https://receiver.test"}}
RETENTION_SECONDS = NAMESPACE.retention_ns // SECOND_NS
PASSING = Setback("not now", is_final=False)


def closed(*given):
    driven = Driven(completion_callbacks=given)
    driven.start_task()
    driven.complete_task(c.complete(c.payloads(1)))
    return driven


def record(driven, attempt, setback):
    """Returns the seconds until the run's timer."""
    callbacks.record(driven.run, attempt, setback)
    seconds = (driven.run.wake_at_ns - driven.run.step.now_ns) // SECOND_NS
    driven.commit(lambda run: None)
    return seconds


def wake_after(driven, seconds):
    """Returns the wake's intents, and the seconds until the next, or None if the run is gone."""
    run = driven.run
    run.step.now_ns += seconds * SECOND_NS
    run.wake_at_ns = 0
    wake(run)
    found = run.intents, None if run.delete else (run.wake_at_ns - run.step.now_ns) // SECOND_NS
    driven.commit(lambda run: None)
    return found


def test_the_backoff_doubles_from_a_second_to_an_hour():
    driven, waits = closed(URL), []
    for number in range(14):
        waits.append(record(driven, Attempt(0, number), PASSING))
        assert callbacks.scheduled(driven.run, 0) is None
        [intent], _ = wake_after(driven, waits[-1])
        assert callbacks.scheduled(driven.run, intent.call_back)[0] == (0, number + 1)
    assert waits == [2**n for n in range(12)] + [3600, 3600]


def test_a_call_with_no_outcome_is_asked_for_again_ever_more_rarely():
    driven = closed(URL)
    assert wake_after(driven, 19) == ([], 1)
    for seconds, until_next in ((1, 40), (40, 80)):
        intents, actual = wake_after(driven, seconds)
        assert (len(intents), actual) == (1, until_next)
    assert CALLBACKS.of(driven.run).get(0).info.attempt == 0


def test_an_attempt_has_one_outcome_and_the_timer_returns_to_retention():
    driven = closed(URL, URL)
    driven.run.wake_at_ns = CALLBACKS.of(driven.run).get(1).due_at_ns
    assert record(driven, Attempt(0, 0), None) == 20
    record(driven, Attempt(0, 0), PASSING)
    assert callbacks.to_send(driven.run, Attempt(0, 0)) is None
    assert CALLBACKS.of(driven.run).get(0).info.state == CallbackState.CALLBACK_STATE_SUCCEEDED
    assert record(driven, Attempt(1, 0), Setback("é" * 10_000, is_final=True)) == RETENTION_SECONDS
    assert CALLBACKS.of(driven.run).get(1).info.last_attempt_failure.message == "é" * 2048


def test_retention_waits_for_the_attempts_that_an_outage_has_held_up():
    driven = closed(URL, URL, URL)
    record(driven, Attempt(0, 0), None)
    record(driven, Attempt(1, 0), PASSING)
    intents, seconds = wake_after(driven, 2 * RETENTION_SECONDS)
    assert ([each.call_back for each in intents], seconds) == ([1, 2], 20)
    record(driven, Attempt(1, 1), None)
    assert wake_after(driven, record(driven, Attempt(2, 0), None)) == ([], None)


def test_retention_leaves_a_last_call_for_a_destination_that_keeps_failing():
    driven = closed(URL)
    _, seconds = wake_after(driven, RETENTION_SECONDS)
    while seconds is not None:
        attempt, _ = callbacks.scheduled(driven.run, 0)
        assert attempt.number < 10
        [intent], seconds = wake_after(driven, record(driven, attempt, PASSING))
    assert len(intent.call_back_last.owed) == 1
    assert intent.call_back_last.outcome.result == c.payload(1)


def test_retention_does_not_wait_for_ever_for_a_call_that_never_gets_its_turn():
    driven, seconds = closed(URL), RETENTION_SECONDS
    for _ in range(10):
        intents, seconds = wake_after(driven, seconds)
    assert seconds is None
    assert len(intents[-1].call_back_last.owed) == 1


def test_an_attempt_reads_few_of_a_runs_callbacks(monkeypatch):
    driven, reads = closed(*[URL] * 32), []
    read = Entries.get
    monkeypatch.setattr(Entries, "get", lambda *given: reads.append(given) or read(*given))
    for key in range(32):
        callbacks.record(driven.run, Attempt(key, 0), None)
    assert len(reads) < 32 * 5
