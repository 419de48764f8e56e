"""The idempotent calls between a standalone feed and the workflows that subscribe to it."""

from google.protobuf.empty_pb2 import Empty

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Method
from tt_persist._cluster.history import SERVICE
from tt_persist._kinds.feed_base import feed_pb2 as internal

JOIN = Method(SERVICE, "JoinFeed", internal.FeedMembership, internal.JoinFeedResponse)
LEAVE = Method(SERVICE, "LeaveFeed", internal.FeedMembership, Empty)
WAKE_SUBSCRIBER = Method(SERVICE, "WakeSubscriber", internal.WakeSubscriberRequest, Empty)
READ_FOR_SUBSCRIBER = Method(
    SERVICE, "ReadForSubscriber", wire.ReadStreamRequest, wire.ReadStreamResponse
)
"""A read that starts at the earliest record if its offset has been truncated."""
