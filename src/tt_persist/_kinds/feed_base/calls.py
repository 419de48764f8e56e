"""History's methods for streams and channels."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.common.v1 import Execution
from temporalio.api.enums.v1 import ExecutionType

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.history import SERVICE
from tt_persist._kinds.feed_base import feed_pb2 as internal
from tt_persist._kinds.workflow.calls_pb2 import RunReference


def target_of(namespace_id: str, name: str, owner: Execution | None = None) -> Target:
    """Part of the stored format. A name holds no NUL."""
    if owner is None or not owner.business_id:
        return Target(namespace_id, name)
    if owner.type == ExecutionType.EXECUTION_TYPE_ACTIVITY:
        return Target(
            namespace_id, "\0".join(filter(None, (name, owner.run_id, owner.business_id)))
        )
    return Target(namespace_id, owner.business_id)


CREATE_STREAM = Method(SERVICE, "CreateStream", wire.CreateStreamRequest, wire.StreamInfo)
OPEN_PRODUCER = Method(SERVICE, "OpenProducer", wire.OpenProducerRequest, wire.OpenProducerResponse)
APPEND_STREAM = Method(SERVICE, "AppendStream", wire.AppendStreamRequest, wire.AppendStreamResponse)
READ_STREAM = Method(SERVICE, "ReadStream", wire.ReadStreamRequest, wire.ReadStreamResponse)
DESCRIBE_STREAM = Method(SERVICE, "DescribeStream", wire.DescribeStreamRequest, wire.StreamInfo)
TRUNCATE_STREAM = Method(SERVICE, "TruncateStream", wire.TruncateStreamRequest, wire.StreamInfo)
DELETE_STREAM = Method(SERVICE, "DeleteStream", wire.DeleteStreamRequest, wire.DeleteStreamResponse)
NOTIFY = Method(SERVICE, "NotifyChannel", wire.NotifyChannelRequest, wire.NotifyChannelResponse)
REGISTER = Method(
    SERVICE, "RegisterChannelListener", wire.RegisterChannelListenerRequest, wire.ChannelListener
)
UNREGISTER = Method(
    SERVICE,
    "UnregisterChannelListener",
    wire.UnregisterChannelListenerRequest,
    wire.UnregisterChannelListenerResponse,
)
POLL = Method(SERVICE, "PollChannel", wire.PollChannelRequest, wire.PollChannelResponse)
DESCRIBE_CHANNEL = Method(
    SERVICE, "DescribeChannel", wire.DescribeChannelRequest, wire.DescribeChannelResponse
)
DESCRIBE_SUBSCRIPTIONS = Method(
    SERVICE,
    "DescribeSubscriptions",
    wire.DescribeSubscriptionsRequest,
    wire.DescribeSubscriptionsResponse,
)
FIND_OWNER_RUN = Method(SERVICE, "FindOwnerRun", RunReference, RunReference)
"""Gives the ID of a workflow's current run, or checks that it has the one named."""

# Between a workflow and a feed that stands alone. A repeat has no further effect.
JOIN = Method(SERVICE, "JoinFeed", internal.FeedMembership, internal.JoinFeedResponse)
LEAVE = Method(SERVICE, "LeaveFeed", internal.FeedMembership, Empty)
READ_FOR_SUBSCRIBER = Method(
    SERVICE, "ReadForSubscriber", wire.ReadStreamRequest, wire.ReadStreamResponse
)
"""Like `READ_STREAM`, but it starts at the earliest record if the offset has been truncated."""
WAKE_SUBSCRIBER = Method(SERVICE, "WakeSubscriber", internal.WakeSubscriberRequest, Empty)
