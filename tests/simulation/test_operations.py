"""The simulator on Nexus operations alone, and faults that it must find in them."""

import pytest

from simulation.run import simulate
from tt_persist._kinds.workflow.components.nexus import operations, requests
from tt_persist._kinds.workflow.components.registry import COMPONENTS
from tt_persist._runtime.backoff import Backoff

WORKLOADS = ("operations", "abandoned_operations", "reset_operations")
MAX_SEEDS = 100


def completed_operation_left_pending(monkeypatch):
    monkeypatch.setitem(COMPONENTS.appliers, operations.COMPLETED, [])


def completion_matched_by_event_id_alone(monkeypatch):
    complete = requests.complete

    def complete_any(run, token, request):
        if found := operations.OPERATIONS.of(run).get(token.scheduled_event_id):
            token.request_id = found.scheduled.request_id
        complete(run, token, request)

    monkeypatch.setattr(requests, "complete", complete_any)


def lost_attempt_never_made_again(monkeypatch):
    monkeypatch.setattr(operations, "_OUTCOME_WAITS", Backoff(10**6, 10**6))


@pytest.mark.parametrize(
    ("plant", "checker"),
    [
        (completed_operation_left_pending, "operations"),
        (completion_matched_by_event_id_alone, "operations"),
        (lost_attempt_never_made_again, "liveness"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant, checker):
    plant(monkeypatch)
    for seed in range(MAX_SEEDS):
        if checker in {each.checker for each in simulate(seed, WORKLOADS).violations}:
            break
    else:
        pytest.fail(f"{checker} has found nothing in {MAX_SEEDS} seeds")
    monkeypatch.undo()
    assert not simulate(seed, WORKLOADS).violations
