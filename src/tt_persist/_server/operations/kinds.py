"""How to read each kind of run without a History host."""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import StartBatchOperationRequest

from tt_persist._api.streams import stream_pb2
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.batch import batch_pb2
from tt_persist._kinds.batch import machine as batches
from tt_persist._kinds.feeds import feed_pb2
from tt_persist._kinds.feeds.machine.standalone import FeedRun
from tt_persist._kinds.schedule import schedule_pb2
from tt_persist._kinds.schedule.machine import describe as schedules
from tt_persist._kinds.schedule.machine.run import ScheduleRun
from tt_persist._kinds.workflow import workflow_pb2
from tt_persist._kinds.workflow.machine import describe as workflows
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._server.operations import pending
from tt_persist.execution import ExecutionStore, Kind
from tt_persist.visibility import VisibilityRecord


class StoredKind(NamedTuple):
    run_type: type[Run[Any]]
    intent_type: type[Message]
    entry_types: Mapping[str, tuple[str, type[Message]]]
    """The name and the type of each collection, by its letter."""
    owed: Callable[[Any, ExecutionStore], AsyncIterator[pending.Owed]]
    visibility_record: Callable[[Any], VisibilityRecord] | None = None


_HOLDINGS: dict[str, tuple[str, type[Message]]] = {
    "C": ("channels", feed_pb2.StoredChannel),
    "L": ("listeners", feed_pb2.StoredListener),
    "N": ("notifications", stream_pb2.Notification),
    "P": ("producers", feed_pb2.StoredProducer),
    "S": ("streams", feed_pb2.StoredStream),
    "X": ("supersede_notices", stream_pb2.StreamRecords),
}
_FEED = StoredKind(FeedRun, feed_pb2.FeedIntent, _HOLDINGS, pending.of_feed)

KINDS = {
    Kind.WORKFLOW: StoredKind(
        WorkflowRun,
        workflow_pb2.WorkflowIntent,
        {
            **_HOLDINGS,
            "R": ("stream_subscriptions", feed_pb2.StreamSubscription),
            "U": ("channel_subscriptions", feed_pb2.ChannelSubscription),
            "a": ("activities", workflow_pb2.PendingActivity),
            "b": ("buffered_events", HistoryEvent),
            "c": ("children", workflow_pb2.PendingChild),
            "i": ("attached_requests", workflow_pb2.AttachedRequest),
            "p": ("properties", workflow_pb2.WorkflowProperties),
            "q": ("applied_requests", workflow_pb2.AppliedRequests),
            "r": ("received_signals", workflow_pb2.ReceivedSignal),
            "s": ("outgoing_signals", Empty),
            "t": ("timers", workflow_pb2.PendingTimer),
            "u": ("updates", workflow_pb2.RecordedUpdate),
            "x": ("outgoing_cancels", Empty),
        },
        pending.of_workflow,
        workflows.visibility_record,
    ),
    Kind.SCHEDULE: StoredKind(
        ScheduleRun,
        schedule_pb2.ScheduleIntent,
        {
            "d": ("definition", schedule_pb2.ScheduleDefinition),
            "o": ("outcome", schedule_pb2.ScheduleOutcome),
        },
        pending.of_schedule,
        schedules.visibility_record,
    ),
    Kind.BATCH: StoredKind(
        batches.BatchRun,
        batch_pb2.BatchIntent,
        {"r": ("request", StartBatchOperationRequest)},
        pending.of_batch,
        batches.visibility_record,
    ),
    Kind.STREAM: _FEED,
    Kind.CHANNEL: _FEED,
}
