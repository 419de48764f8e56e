"""The RPCs in which the server describes itself: versions, capabilities and health."""

from typing import cast

from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health_pb2
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import NotFound
from tt_persist._kinds.base import rpcs
from tt_persist._kinds.base.rpcs import Call, Permission, Scope, serves

HEALTH_SERVICE = cast(ServiceDescriptor, health_pb2.DESCRIPTOR.services_by_name["Health"])
CLUSTER_NAME = "active"
TEMPORAL_VERSION = "1.31.0"
"""The release of Temporal whose behaviour is served. The CLI and web UI choose features by it."""

_HEALTH_CHECKED = ("", rpcs.WORKFLOW_SERVICE.full_name, rpcs.OPERATOR_SERVICE.full_name)
_SUPPORTED_CLIENTS = {
    "temporal-cli": "<2.0.0",
    "temporal-go": "<2.0.0",
    "temporal-java": "<2.0.0",
    "temporal-php": "<2.0.0",
    "temporal-python": "<2.0.0",
    "temporal-typescript": "<2.0.0",
    "temporal-ui": "<3.0.0",
}


@serves(Permission.NONE, scope=Scope.CLUSTER)
async def system_info(call: Call, request: api.GetSystemInfoRequest) -> api.GetSystemInfoResponse:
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
            build_id_based_versioning=True,
            count_group_by_execution_status=True,
            nexus=True,
        ),
    )


@serves(Permission.READER, scope=Scope.CLUSTER)
async def cluster_info(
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


# There is only one cluster, so there are no pages.
@serves(Permission.ADMIN, harmless="page_size next_page_token", scope=Scope.CLUSTER)
async def list_clusters(
    call: Call, request: operator.ListClustersRequest
) -> operator.ListClustersResponse:
    only = operator.ClusterMetadata(
        cluster_name=CLUSTER_NAME,
        cluster_id=call.deps.cluster_id,
        history_shard_count=call.deps.shard_count,
        is_connection_enabled=True,
    )
    return operator.ListClustersResponse(clusters=[only])


# It is declared like any other RPC, so that it is authenticated like any other.
@serves(
    Permission.NONE,
    name="Check",
    public_service=HEALTH_SERVICE,
    scope=Scope.CLUSTER,
    read="service",
)
async def check_health(
    call: Call, request: health_pb2.HealthCheckRequest
) -> health_pb2.HealthCheckResponse:
    if request.service not in _HEALTH_CHECKED:
        raise NotFound("unknown service")
    response = health_pb2.HealthCheckResponse
    return response(status=response.SERVING if call.deps.is_serving else response.NOT_SERVING)
