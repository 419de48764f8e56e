"""The comparison overlooks what `masks` lists, and nothing else."""

import uuid

import pytest
from temporalio.api.history.v1 import HistoryEvent

from differential.comparison import differences


def _transcript(*, same_ids=True, event=None, **started):
    first = str(uuid.uuid4())
    attributes = {
        "first_execution_run_id": first,
        "original_execution_run_id": first if same_ids else str(uuid.uuid4()),
    }
    fields = {"event_id": 1, "event_time": {"seconds": 1}} | (event or {})
    built = HistoryEvent(workflow_execution_started_event_attributes=attributes | started, **fields)
    return [("history", [built])]


def test_ids_times_and_listed_fields_are_overlooked():
    other = _transcript(event={"event_time": {"seconds": 2}, "task_id": 7})
    assert not differences(_transcript(), other)


@pytest.mark.parametrize(
    "change",
    [
        {"same_ids": False},
        {"event": {"event_id": 2}},
        {"event": {"event_time": None}},
        {"attempt": 2},
        {"workflow_run_timeout": {}},
        {"first_workflow_task_backoff": {"seconds": 2}},
        {"input": {"payloads": [{"data": b"1"}]}},
    ],
    ids=str,
)
def test_anything_else_is_a_difference(change):
    assert differences(_transcript(), _transcript(**change))


def test_a_missing_step_is_a_difference():
    assert differences(_transcript() * 2, _transcript())
