"""How a request names the run that holds its feed, and the calls that concern subscriptions."""

from google.protobuf.empty_pb2 import Empty
from temporalio.api.common.v1 import Execution
from temporalio.api.enums.v1 import ExecutionType

from tt_persist._api import checks
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._cluster.calls import Method
from tt_persist._cluster.history import SERVICE
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc
from tt_persist._kinds.feed_base import feed_pb2 as internal

WORKFLOW = ExecutionType.EXECUTION_TYPE_WORKFLOW
ACTIVITY = ExecutionType.EXECUTION_TYPE_ACTIVITY


def check_owner(call: Call, owner: Execution, *allowed: ExecutionType.ValueType) -> None:
    """Refuse an owner that is incomplete or of another type, and normalise its run ID."""
    if owner.type not in allowed:
        names = " or ".join(map(ExecutionType.Name, allowed))
        raise InvalidArgument(f"The type of the execution must be {names}.")
    checks.check_required(owner.business_id, "BusinessId", call.limits)
    owner.run_id = checks.canonical_run_id(owner.run_id)


def holder_id(name: str, owner: Execution) -> str:
    """Return the ID under which the feed's holder is stored. This is part of the stored format.

    An owner that is an activity is a workflow's here. A standalone one holds its channels itself.
    """
    if owner.type == ACTIVITY:
        # The channel has a run of its own. No name holds a NUL, so no other run has this ID.
        return "\0".join(filter(None, (name, owner.run_id, owner.business_id)))
    return owner.business_id or name


DESCRIBE_SUBSCRIPTIONS = Rpc(
    wire.DescribeSubscriptionsRequest,
    wire.DescribeSubscriptionsResponse,
    permission=Permission.READER,
    read="execution",
    routing_key="execution.business_id",
    check=lambda call, request: check_owner(call, request.execution, WORKFLOW),
)

# The idempotent calls between a standalone feed and the workflows that subscribe to it.
JOIN = Method(SERVICE, "JoinFeed", internal.FeedMembership, internal.JoinFeedResponse)
LEAVE = Method(SERVICE, "LeaveFeed", internal.FeedMembership, Empty)
WAKE_SUBSCRIBER = Method(SERVICE, "WakeSubscriber", internal.WakeSubscriberRequest, Empty)
READ_FOR_SUBSCRIBER = Method(
    SERVICE, "ReadForSubscriber", wire.ReadStreamRequest, wire.ReadStreamResponse
)
"""A read that starts at the earliest record if its offset has been truncated."""
