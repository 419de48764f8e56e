"""The table of HTTP endpoints, from which both the server and its OpenAPI document are made."""

from typing import NamedTuple

from temporalio.api.enums.v1 import ExecutionType


class Endpoint(NamedTuple):
    """One HTTP route, and the RPC that serves it."""

    verb: str
    path: str
    """Each `{name}` is a field of the request, or else `business_id`, which names the owner."""
    rpc: str
    owner_type: ExecutionType.ValueType
    follows: bool = False


# Each owner of a stream or a channel is the prefix of its paths, and its type.
_NAMESPACE = "/namespaces/{namespace}"
_ALONE = (_NAMESPACE, ExecutionType.EXECUTION_TYPE_UNSPECIFIED)
_WORKFLOW = (_NAMESPACE + "/workflows/{business_id}", ExecutionType.EXECUTION_TYPE_WORKFLOW)
_ACTIVITIES = [
    (_NAMESPACE + workflow + "/activities/{business_id}", ExecutionType.EXECUTION_TYPE_ACTIVITY)
    for workflow in ("/workflows/{workflow_id}", "")
]
_ANY_OWNER, _STREAM_OWNERS = (_ALONE, _WORKFLOW, *_ACTIVITIES), (_ALONE, _WORKFLOW)

ENDPOINTS = tuple(
    Endpoint(verb, prefix + path, rpc, owner_type, path.endswith("/follow"))
    for verb, path, rpc, owners in (
        ("GET", "/channels/{channel}", "DescribeChannel", _ANY_OWNER),
        ("POST", "/channels/{channel}/notify", "NotifyChannel", _ANY_OWNER),
        ("POST", "/channels/{channel}/register", "RegisterChannelListener", _ANY_OWNER),
        ("POST", "/channels/{channel}/unregister", "UnregisterChannelListener", _ANY_OWNER),
        ("POST", "/channels/{channel}/poll", "PollChannel", _ANY_OWNER),
        ("GET", "/subscriptions", "DescribeSubscriptions", (_WORKFLOW,)),
        ("PUT", "/streams/{stream}", "CreateStream", (_ALONE,)),
        ("DELETE", "/streams/{stream}", "DeleteStream", (_ALONE,)),
        ("GET", "/streams/{stream}", "DescribeStream", _STREAM_OWNERS),
        ("POST", "/streams/{stream}/open", "OpenProducer", _STREAM_OWNERS),
        ("POST", "/streams/{stream}/append", "AppendStream", _STREAM_OWNERS),
        ("POST", "/streams/{stream}/read", "ReadStream", _STREAM_OWNERS),
        ("POST", "/streams/{stream}/truncate", "TruncateStream", _STREAM_OWNERS),
        ("GET", "/streams/{stream}/follow", "ReadStream", _STREAM_OWNERS),
    )
    for prefix, owner_type in owners
)
