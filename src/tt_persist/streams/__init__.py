"""Streams and notification channels, for workflows, activities and clients of the stock SDK."""

from temporalio import workflow

# A workflow's sandbox would otherwise load protobuf and gRPC anew for every run.
with workflow.unsafe.imports_passed_through():
    from tt_persist.streams._channel_handle import ChannelHandle
    from tt_persist.streams._client import StreamClient, activity_producer
    from tt_persist.streams._errors import (
        RecordsSuperseded,
        StreamDeleted,
        StreamError,
        StreamInterrupted,
        StreamTruncated,
        UnreadableRecords,
    )
    from tt_persist.streams._in_workflow import (
        ChannelSubscription,
        StreamSubscription,
        WorkflowStream,
        linked_channel,
        subscribe_to_channel,
    )
    from tt_persist.streams._producer import Producer
    from tt_persist.streams._stream_handle import StreamHandle
    from tt_persist.streams._values import After, Last, Notification, Record, Start

__all__ = [
    "After",
    "ChannelHandle",
    "ChannelSubscription",
    "Last",
    "Notification",
    "Producer",
    "Record",
    "RecordsSuperseded",
    "Start",
    "StreamClient",
    "StreamDeleted",
    "StreamError",
    "StreamHandle",
    "StreamInterrupted",
    "StreamSubscription",
    "StreamTruncated",
    "UnreadableRecords",
    "WorkflowStream",
    "activity_producer",
    "linked_channel",
    "subscribe_to_channel",
]
