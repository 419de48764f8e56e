"""The RPCs in which the server describes itself: versions, capabilities and health."""

from typing import cast

from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health_pb2
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import NotFound
from tt_persist._api.fields import Fields
from tt_persist._kinds.base.rpcs import (
    OPERATOR_SERVICE,
    WORKFLOW_SERVICE,
    Call,
    FrontendDependencies,
    Permission,
    Rpc,
    Scope,
)

HEALTH_SERVICE = cast(ServiceDescriptor, health_pb2.DESCRIPTOR.services_by_name["Health"])
CLUSTER_NAME = "active"
TEMPORAL_VERSION = "1.31.0"
"""The release of Temporal whose behaviour is served. The CLI and web UI choose features by it."""

_SUPPORTED_CLIENTS = {
    "temporal-cli": "<2.0.0",
    "temporal-go": "<2.0.0",
    "temporal-java": "<2.0.0",
    "temporal-php": "<2.0.0",
    "temporal-python": "<2.0.0",
    "temporal-typescript": "<2.0.0",
    "temporal-ui": "<3.0.0",
}


async def _system_info(call: Call, request: api.GetSystemInfoRequest) -> api.GetSystemInfoResponse:
    return api.GetSystemInfoResponse(
        server_version=TEMPORAL_VERSION,
        capabilities=api.GetSystemInfoResponse.Capabilities(
            signal_and_query_header=True,
            internal_error_differentiation=True,
            activity_failure_include_heartbeat=True,
            supports_schedules=True,
            encoded_failure_attributes=True,
            upsert_memo=True,
            eager_workflow_start=True,
            sdk_metadata=True,
            count_group_by_execution_status=True,
        ),
    )


SYSTEM_INFO = Rpc(
    api.GetSystemInfoRequest,
    api.GetSystemInfoResponse,
    permission=Permission.NONE,
    fields=Fields(),
    scope=Scope.CLUSTER,
    serve=_system_info,
)


async def _cluster_info(
    call: Call, request: api.GetClusterInfoRequest
) -> api.GetClusterInfoResponse:
    return api.GetClusterInfoResponse(
        supported_clients=_SUPPORTED_CLIENTS,
        server_version=TEMPORAL_VERSION,
        cluster_id=call.deps.cluster_id,
        cluster_name=CLUSTER_NAME,
        history_shard_count=call.deps.shard_count,
        persistence_store=call.deps.store_name,
        visibility_store=call.deps.store_name,
    )


CLUSTER_INFO = Rpc(
    api.GetClusterInfoRequest,
    api.GetClusterInfoResponse,
    permission=Permission.READER,
    fields=Fields(),
    scope=Scope.CLUSTER,
    serve=_cluster_info,
)


async def _clusters(
    call: Call, request: operator.ListClustersRequest
) -> operator.ListClustersResponse:
    only = operator.ClusterMetadata(
        cluster_name=CLUSTER_NAME,
        cluster_id=call.deps.cluster_id,
        history_shard_count=call.deps.shard_count,
        is_connection_enabled=True,
    )
    return operator.ListClustersResponse(clusters=[only])


LIST_CLUSTERS = Rpc(
    operator.ListClustersRequest,
    operator.ListClustersResponse,
    permission=Permission.ADMIN,
    fields=Fields(harmless="page_size next_page_token"),  # There is only one cluster.
    public_service=OPERATOR_SERVICE,
    scope=Scope.CLUSTER,
    serve=_clusters,
)


class Health:
    """Whether this frontend says that it is serving. It answers calls either way."""

    def __init__(self, deps: FrontendDependencies) -> None:
        self.serving = False


async def _check_health(
    call: Call, request: health_pb2.HealthCheckRequest
) -> health_pb2.HealthCheckResponse:
    if request.service not in ("", WORKFLOW_SERVICE.full_name, OPERATOR_SERVICE.full_name):
        raise NotFound("unknown service")
    response, health = health_pb2.HealthCheckResponse, call.deps.per_host(Health)
    return response(status=response.SERVING if health.serving else response.NOT_SERVING)


# It is declared like any other RPC, so that it is authenticated like any other.
CHECK_HEALTH = Rpc(
    health_pb2.HealthCheckRequest,
    health_pb2.HealthCheckResponse,
    name="Check",
    public_service=HEALTH_SERVICE,
    permission=Permission.NONE,
    scope=Scope.CLUSTER,
    fields=Fields(read="service"),
    serve=_check_health,
)
