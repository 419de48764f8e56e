"""Activities as producers of their workflow's streams.

An activity's producer is named by the run and the activity ID. A run made by a reset counts as the
run that it copies, so an activity that was pending at the reset point goes on as a retry.
"""

import copy
from typing import NamedTuple

from temporalio.api.enums.v1 import WorkflowExecutionStatus

from tt_persist._api.errors import not_found
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.tokens import decode_token
from tt_persist._api.tokens_pb2 import ActivityTaskToken
from tt_persist._kinds.stream.machine import producers
from tt_persist._kinds.stream.machine.streams import PRODUCERS
from tt_persist._kinds.stream.stream_pb2 import StoredProducer, StoredStream
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.machine.run import WorkflowRun

_CONTINUED_AS_NEW = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW


class ActivityExecution(NamedTuple):
    """One execution of an activity."""

    run_id: str
    activity_id: str
    attempt: int
    activity: StoredProducer.Activity
    is_local: bool = False


def identify(run: WorkflowRun, request: wire.OpenProducerRequest) -> ActivityExecution:
    """Return the execution that makes this request, or raise `NotFound` if it has ended."""
    # An activity may outlive a continue-as-new, as the stream does.
    if run.state.status != _CONTINUED_AS_NEW:
        run.require_open()
    started = run.events.get(1).workflow_execution_started_event_attributes
    origin = started.original_execution_run_id
    if request.HasField("local_activity"):
        local = request.local_activity
        digest = producers.digest_of(local.execution_id)
        activity = StoredProducer.Activity(run_id=origin, execution_digest=digest)
        _tie_to_task(run, activity)
        return ActivityExecution(
            run.run_id, local.activity_id, request.attempt, activity, is_local=True
        )
    token = decode_token(ActivityTaskToken, request.activity_task_token)
    is_of_run = token.run_id == run.run_id
    pending = ACTIVITIES.of(run).get(token.scheduled_event_id) if is_of_run else None
    if pending is None or not pending.started_at_ns or pending.attempt != token.attempt:
        raise not_found("This attempt of the activity has timed out, or the activity has ended.")
    activity = StoredProducer.Activity(
        run_id=origin,
        event_id=pending.scheduled_event_id,
        execution_digest=producers.digest_of(f"{run.run_id} {pending.started_at_ns}"),
    )
    return ActivityExecution(run.run_id, pending.activity_id, pending.attempt, activity)


def open_for(
    run: WorkflowRun, stream: StoredStream, execution: ActivityExecution, handle_id: str
) -> wire.OpenProducerResponse:
    """Open the activity's producer, and begin an attempt if this execution is new to it."""
    # Release 0.1.0 named the producer by the run itself, even if a reset had made that run.
    producer_id = f"{execution.run_id}/{execution.activity_id}"
    if (producer := producers.find(run, stream, producer_id)) is None:
        producer_id = f"{execution.activity.run_id}/{execution.activity_id}"
        producer = producers.find(run, stream, producer_id)
    producer = producer or producers.add(run, stream, producer_id)
    if producer.activity.execution_digest != execution.activity.execution_digest:
        key = producers.key_of(stream, producers.digest_of(producer_id))
        if _was_in_lost_task(run, producer, execution):
            _merge_lost_activities(run, key, producer, execution)
        elif _is_another_activity(run, producer, execution):
            _begin_another_activity(run, stream, key, producer)
        # An activity counts its attempts from 1 again after a reset, and a producer must not.
        producers.begin_attempt(producer, max(execution.attempt, producer.attempt + 1))
        first = producer.activity.first_execution_digest or execution.activity.execution_digest
        producer.activity.CopyFrom(execution.activity)
        producer.activity.first_execution_digest, producer.activity.producer_id = first, producer_id
    return producers.give_to_handle(stream, producer, producer_id, handle_id)


def note_closed(run: WorkflowRun, stream: StoredStream, producer_id: str) -> None:
    """Tie a local activity to the task in which it ends, since it runs again if that is lost."""
    producer = producers.find(run, stream, producer_id)
    if producer is not None and producer.activity.task_started_at_ns:
        _tie_to_task(run, producer.activity)


def _tie_to_task(run: WorkflowRun, local: StoredProducer.Activity) -> None:
    task = run.task
    local.event_id = max(run.events.next_id, task.started_event_id + 1)
    local.task_started_at_ns = task.started_at_ns


def key_before(key: str, producer: StoredProducer) -> str:
    """Return the key of the entry of the activity that had the same ID before this one."""
    return f"{key}/{producer.base_sequence}"


def _begin_another_activity(
    run: WorkflowRun, stream: StoredStream, key: str, producer: StoredProducer
) -> None:
    """Leave the records so far to the earlier activity, whose entry a reset may go back to."""
    earlier = copy.deepcopy(producer)
    producer.ClearField("activity")
    producer.base_sequence, producer.attempt = producer.last_sequence, 0
    producer.from_offset = producer.to_offset = stream.info.to_offset
    if earlier.last_sequence > earlier.base_sequence and earlier.HasField("activity"):
        producers.require_capacity(run, stream)
        PRODUCERS.of(run).put(key_before(key, producer), earlier)


def _is_another_activity(
    run: WorkflowRun, producer: StoredProducer, execution: ActivityExecution
) -> bool:
    """Say whether the producer's records are those of an earlier activity with the same ID."""
    if execution.is_local:
        # The SDK numbers the activities to which the workflow gives no ID, and repeats no number.
        has_chosen_id = not execution.activity_id.isdigit()
        return has_chosen_id and execution.attempt == 1 and producer.is_closed
    if not producer.HasField("activity"):
        # Release 0.1.0 did not record the activity.
        return execution.attempt == 1 and not run.state.reset_request_id
    return producer.activity.event_id != execution.activity.event_id


def _was_in_lost_task(
    run: WorkflowRun, producer: StoredProducer, execution: ActivityExecution
) -> bool:
    """Say whether a local activity wrote the records in a workflow task that is being repeated."""
    earlier = producer.activity
    return (
        execution.is_local
        and earlier.task_started_at_ns not in (0, execution.activity.task_started_at_ns)
        and earlier.event_id > run.state.last_started_event_id + 1
    )


def _merge_lost_activities(
    run: WorkflowRun, key: str, producer: StoredProducer, execution: ActivityExecution
) -> None:
    """Make the repeated task's first activity of this ID a retry of all that the lost task ran."""
    entries = PRODUCERS.of(run)
    while (earlier := entries.get(key_before(key, producer))) is not None:
        if not _was_in_lost_task(run, earlier, execution):
            return
        entries.remove(key_before(key, producer))
        producer.base_sequence, producer.from_offset = earlier.base_sequence, earlier.from_offset
