"""The refusal that answers each RPC of Temporal's services which is not built."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from tt_persist._api.errors import Unimplemented
from tt_persist._kinds.base import rpcs
from tt_persist._kinds.base.rpcs import AnyRpc, Call, Permission, Rpc, Scope
from tt_persist._roles.frontend.cluster import HEALTH_SERVICE
from tt_persist._roles.frontend.time_skipping import TEST_SERVICE

_FEATURES_LEFT_OUT = (
    ("standalone Nexus operations", ("NexusOperationExecution",)),
    ("workers that the server starts and scales", ("ComputeConfig",)),
    (
        "this deprecated form of worker versioning; use Worker Deployments instead",
        ("Deployment", "BuildId", "Versioning", "Reachability"),
    ),
    ("pausing, resetting or changing a standalone activity", ("ActivityExecution",)),
    ("multi-cluster replication", ("RemoteCluster",)),
    ("archival", ("Archived",)),
    ("triggering a workflow rule by hand", ("WorkflowRule",)),
    ("remote configuration of workers", ("WorkerConfig",)),
)
"""Each feature that is not built, with words from its RPCs' names. The first match counts."""


def with_refusals(served: Sequence[AnyRpc]) -> list[AnyRpc]:
    """Return the RPCs that are served, and a refusal for every other method of the services."""
    names = Counter(rpc.descriptor.full_name for rpc in served)
    repeated = [name for name, count in names.items() if count > 1]
    assert not repeated, f"{repeated}: declared twice, or imported by name into an api module"
    services = (rpcs.WORKFLOW_SERVICE, rpcs.OPERATOR_SERVICE, TEST_SERVICE, HEALTH_SERVICE)
    methods = (method for service in services for method in service.methods)
    return [*served, *(_refusal(method) for method in methods if method.full_name not in names)]


@dataclass(frozen=True)
class Unserved:
    """The handler of an RPC that is not served."""

    message: str

    async def __call__(self, call: Call, request: Message) -> NoReturn:
        raise Unimplemented(self.message)


def _reason(method: MethodDescriptor) -> str:
    if method.containing_service is TEST_SERVICE:
        return ", unless it is started as a time-skipping test server"
    for feature, words in _FEATURES_LEFT_OUT:
        if any(word in method.name for word in words):
            return f", which does not support {feature}"
    return ""


def _refusal(method: MethodDescriptor) -> AnyRpc:
    return Rpc(
        GetMessageClass(method.input_type),
        GetMessageClass(method.output_type),
        name=method.name,
        public_service=method.containing_service,
        permission=Permission.NONE,
        scope=Scope.CLUSTER,
        serve=Unserved(f"{method.name} is not served by tt-persist{_reason(method)}."),
    )
