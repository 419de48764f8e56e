"""Activities as producers of their workflow's streams.

An activity's producer is named by the run and the activity ID. A run made by a reset counts as the
run that it copies, so an activity that runs again after a reset is a retry like any other.
"""

from typing import NamedTuple

from temporalio.api.enums.v1 import WorkflowExecutionStatus

from tt_persist.api.errors import not_found
from tt_persist.api.tokens import decode_token
from tt_persist.feeds import producers
from tt_persist.proto import stream_pb2 as wire
from tt_persist.proto.feed_pb2 import StoredProducer, StoredStream
from tt_persist.proto.tokens_pb2 import ActivityTaskToken
from tt_persist.workflow.run import WorkflowRun

_CONTINUED_AS_NEW = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW


class Execution(NamedTuple):
    """One execution of an activity."""

    producer_id: str
    attempt: int
    activity: StoredProducer.Activity
    is_local: bool = False
    has_chosen_id: bool = False
    """The SDK numbers the activities to which the workflow gives no ID, and repeats no number."""


def identify(run: WorkflowRun, request: wire.OpenProducerRequest) -> Execution:
    """The execution that makes this request. Raises `NotFound` if it is no longer wanted."""
    # An activity may outlive a continue-as-new, as the stream does.
    if run.state.status != _CONTINUED_AS_NEW:
        run.require_open()
    started = run.events.get(1).workflow_execution_started_event_attributes
    origin = started.original_execution_run_id
    if request.HasField("local_activity"):
        local = request.local_activity
        activity = StoredProducer.Activity(
            run_id=origin,
            event_id=run.events.next_id,
            execution_digest=producers.digest_of(local.execution_id),
        )
        has_chosen_id = not local.activity_id.isdigit()
        producer_id = f"{origin}/{local.activity_id}"
        return Execution(producer_id, request.attempt, activity, True, has_chosen_id)
    token = decode_token(ActivityTaskToken, request.activity_task_token)
    pending = run.activities.get(token.scheduled_event_id) if token.run_id == run.run_id else None
    if pending is None or not pending.started_at_ns or pending.attempt != token.attempt:
        raise not_found("This attempt of the activity has timed out, or the activity has ended.")
    activity = StoredProducer.Activity(
        run_id=origin,
        event_id=pending.scheduled_event_id,
        execution_digest=producers.digest_of(f"{run.run_id} {pending.started_at_ns}"),
    )
    return Execution(f"{origin}/{pending.activity_id}", pending.attempt, activity)


def open_for(
    run: WorkflowRun, stream: StoredStream, execution: Execution, handle_id: str
) -> wire.OpenProducerResponse:
    producer_id = execution.producer_id
    producer = producers.find(run, stream, producer_id) or producers.add(run, stream, producer_id)
    if producer.activity.execution_digest != execution.activity.execution_digest:
        if _is_another_activity(run, producer, execution):
            producer.base_sequence, producer.attempt = producer.last_sequence, 0
            producer.from_offset = producer.to_offset = stream.info.to_offset
        # An activity counts its attempts from 1 again after a reset, and a producer must not.
        producers.begin_attempt(producer, max(execution.attempt, producer.attempt + 1))
        producer.activity.CopyFrom(execution.activity)
    return producers.give_to_handle(stream, producer, producer_id, handle_id)


def _is_another_activity(run: WorkflowRun, producer: StoredProducer, execution: Execution) -> bool:
    """Whether the producer's records are those of an earlier activity that had the same ID."""
    if producer.is_undone:
        return False
    if execution.is_local:
        # After a worker's crash, a local activity runs again as its first attempt.
        return execution.has_chosen_id and execution.attempt == 1 and producer.is_closed
    if not producer.HasField("activity"):
        # Release 0.1.0 did not record the activity.
        return execution.attempt == 1 and not run.state.reset_request_id
    return producer.activity.event_id != execution.activity.event_id
