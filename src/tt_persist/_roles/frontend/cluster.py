"""What the server says about itself: versions, capabilities and health."""

from typing import cast

from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health_pb2
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import NotFound
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import (
    OPERATOR_SERVICE,
    WORKFLOW_SERVICE,
    FrontendDependencies,
    Permission,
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


class ClusterHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._deps = deps

    @route("GetSystemInfo", Permission.NONE, scope=Scope.CLUSTER)
    async def system_info(self, request: api.GetSystemInfoRequest) -> api.GetSystemInfoResponse:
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

    @route("GetClusterInfo", Permission.READER, scope=Scope.CLUSTER)
    async def cluster_info(self, request: api.GetClusterInfoRequest) -> api.GetClusterInfoResponse:
        return api.GetClusterInfoResponse(
            supported_clients=_SUPPORTED_CLIENTS,
            server_version=TEMPORAL_VERSION,
            cluster_id=self._deps.cluster_id,
            cluster_name=CLUSTER_NAME,
            history_shard_count=self._deps.shard_count,
            persistence_store=self._deps.store_name,
            visibility_store=self._deps.store_name,
        )

    @route("ListClusters", Permission.ADMIN, service=OPERATOR_SERVICE, scope=Scope.CLUSTER)
    async def clusters(
        self, request: operator.ListClustersRequest
    ) -> operator.ListClustersResponse:
        only = operator.ClusterMetadata(
            cluster_name=CLUSTER_NAME,
            cluster_id=self._deps.cluster_id,
            history_shard_count=self._deps.shard_count,
            is_connection_enabled=True,
        )
        return operator.ListClustersResponse(clusters=[only])


class Health:
    """gRPC's health check, as a route so that it is authenticated like any other."""

    def __init__(self, deps: FrontendDependencies) -> None:
        self.serving = False

    @route("Check", Permission.NONE, service=HEALTH_SERVICE, scope=Scope.CLUSTER)
    async def check(self, request: health_pb2.HealthCheckRequest) -> health_pb2.HealthCheckResponse:
        if request.service not in ("", WORKFLOW_SERVICE.full_name, OPERATOR_SERVICE.full_name):
            raise NotFound("unknown service")
        response = health_pb2.HealthCheckResponse
        return response(status=response.SERVING if self.serving else response.NOT_SERVING)
