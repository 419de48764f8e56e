"""The RPCs of Worker Deployments and their versions.

A request can name a version by a deprecated text. Its check rewrites that in the newer fields, so
that History reads only those.
"""

from typing import TypeAlias

from temporalio.api.workflowservice import v1 as api

from tt_persist._api import checks, versions
from tt_persist._api.errors import InvalidArgument
from tt_persist._kinds.base import search
from tt_persist._kinds.base.rpcs import Call, Permission, Rpc, serves
from tt_persist._kinds.deployment.machine.run import DeploymentRun
from tt_persist.visibility import Query

_ByName: TypeAlias = (
    api.CreateWorkerDeploymentRequest
    | api.DeleteWorkerDeploymentRequest
    | api.SetWorkerDeploymentManagerRequest
    | api.SetWorkerDeploymentCurrentVersionRequest
    | api.SetWorkerDeploymentRampingVersionRequest
)
_ByVersion: TypeAlias = (
    api.DescribeWorkerDeploymentVersionRequest
    | api.DeleteWorkerDeploymentVersionRequest
    | api.UpdateWorkerDeploymentVersionMetadataRequest
)

_VERSION_KEY = "deployment_version.deployment_name"
_ROUTING_FIELDS = """deployment_name version build_id conflict_token identity
ignore_missing_task_queues allow_no_pollers"""


def _check_name(call: Call, request: _ByName) -> None:
    versions.check_deployment_name(request.deployment_name, call.limits)
    checks.check_length(request.identity, "Identity", call.limits)


def _require(text: str, name: str) -> None:
    if not text:
        raise InvalidArgument(f"{name} cannot be empty")


def _fill_request_id(
    call: Call,
    request: api.CreateWorkerDeploymentRequest | api.CreateWorkerDeploymentVersionRequest,
) -> None:
    checks.check_length(request.request_id, "RequestId", call.limits)
    request.request_id = request.request_id or call.deps.new_id()


def _check_create(call: Call, request: api.CreateWorkerDeploymentRequest) -> None:
    _require(request.deployment_name, "deployment name")
    _check_name(call, request)
    _fill_request_id(call, request)


CREATE = Rpc(
    api.CreateWorkerDeploymentRequest,
    api.CreateWorkerDeploymentResponse,
    permission=Permission.WRITER,
    read="deployment_name identity request_id",
    routing_key="deployment_name",
    check=_check_create,
)

DESCRIBE = Rpc(
    api.DescribeWorkerDeploymentRequest,
    api.DescribeWorkerDeploymentResponse,
    permission=Permission.READER,
    read="deployment_name",
    routing_key="deployment_name",
    check=lambda call, request: versions.check_deployment_name(
        request.deployment_name, call.limits
    ),
)

DELETE = Rpc(
    api.DeleteWorkerDeploymentRequest,
    api.DeleteWorkerDeploymentResponse,
    permission=Permission.WRITER,
    read="deployment_name",
    harmless="identity",
    routing_key="deployment_name",
    check=_check_name,
)


@serves(Permission.READER, read="page_size next_page_token")
async def list_page(
    call: Call, request: api.ListWorkerDeploymentsRequest
) -> api.ListWorkerDeploymentsResponse:
    query = Query(call.namespace.id, kind=DeploymentRun.kind)
    page = await search.read(call.deps, query, request.page_size, request.next_page_token)
    response = api.ListWorkerDeploymentsResponse(next_page_token=page.next_token)
    for record in page.records:
        response.worker_deployments.add().MergeFromString(record.details)
    return response


def _check_routing(
    call: Call,
    request: api.SetWorkerDeploymentCurrentVersionRequest
    | api.SetWorkerDeploymentRampingVersionRequest,
) -> None:
    if request.version == versions.UNVERSIONED:
        request.build_id = ""
    elif request.version:
        named = versions.parse_version(request.version)
        if named.deployment_name != request.deployment_name:
            raise InvalidArgument(
                f"invalid version string '{request.version}' does not match deployment name "
                f"'{request.deployment_name}'"
            )
        request.build_id = named.build_id
    _check_name(call, request)
    if request.build_id:
        versions.check_build_id(request.build_id, call.limits)


def _check_set_current(call: Call, request: api.SetWorkerDeploymentCurrentVersionRequest) -> None:
    _require(request.deployment_name, "deployment name")
    _check_routing(call, request)


SET_CURRENT = Rpc(
    api.SetWorkerDeploymentCurrentVersionRequest,
    api.SetWorkerDeploymentCurrentVersionResponse,
    permission=Permission.WRITER,
    read=_ROUTING_FIELDS,
    routing_key="deployment_name",
    check=_check_set_current,
)


def _check_set_ramping(call: Call, request: api.SetWorkerDeploymentRampingVersionRequest) -> None:
    if not 0 <= request.percentage <= 100:
        raise InvalidArgument("Percentage must be between 0 and 100 (inclusive)")
    _check_routing(call, request)


SET_RAMPING = Rpc(
    api.SetWorkerDeploymentRampingVersionRequest,
    api.SetWorkerDeploymentRampingVersionResponse,
    permission=Permission.WRITER,
    read=f"{_ROUTING_FIELDS} percentage",
    routing_key="deployment_name",
    check=_check_set_ramping,
)


def _check_set_manager(call: Call, request: api.SetWorkerDeploymentManagerRequest) -> None:
    if not request.identity:
        raise InvalidArgument("Identity is required")
    _check_name(call, request)
    checks.check_length(request.manager_identity, "ManagerIdentity", call.limits)


SET_MANAGER = Rpc(
    api.SetWorkerDeploymentManagerRequest,
    api.SetWorkerDeploymentManagerResponse,
    permission=Permission.WRITER,
    read="deployment_name manager_identity self conflict_token identity",
    routing_key="deployment_name",
    check=_check_set_manager,
)


def _check_create_version(call: Call, request: api.CreateWorkerDeploymentVersionRequest) -> None:
    _require(request.deployment_version.deployment_name, "deployment name")
    _require(request.deployment_version.build_id, "build ID")
    versions.check_version(request.deployment_version, call.limits)
    checks.check_length(request.identity, "Identity", call.limits)
    _fill_request_id(call, request)


CREATE_VERSION = Rpc(
    api.CreateWorkerDeploymentVersionRequest,
    api.CreateWorkerDeploymentVersionResponse,
    permission=Permission.WRITER,
    read="deployment_version identity request_id",
    refused={"compute_config": "workers that the server starts and scales"},
    allow_empty=True,
    routing_key=_VERSION_KEY,
    check=_check_create_version,
)


def _check_named_version(call: Call, request: _ByVersion) -> None:
    if not request.HasField("deployment_version"):
        _require(request.version, "deployment version")
        request.deployment_version.CopyFrom(versions.parse_version(request.version))
    versions.check_version(request.deployment_version, call.limits)


DESCRIBE_VERSION = Rpc(
    api.DescribeWorkerDeploymentVersionRequest,
    api.DescribeWorkerDeploymentVersionResponse,
    permission=Permission.READER,
    read="version deployment_version report_task_queue_stats",
    routing_key=_VERSION_KEY,
    check=_check_named_version,
)


def _check_delete_version(call: Call, request: api.DeleteWorkerDeploymentVersionRequest) -> None:
    _check_named_version(call, request)
    checks.check_length(request.identity, "Identity", call.limits)


DELETE_VERSION = Rpc(
    api.DeleteWorkerDeploymentVersionRequest,
    api.DeleteWorkerDeploymentVersionResponse,
    permission=Permission.WRITER,
    read="version deployment_version skip_drainage identity",
    routing_key=_VERSION_KEY,
    check=_check_delete_version,
)


def _check_metadata(call: Call, request: api.UpdateWorkerDeploymentVersionMetadataRequest) -> None:
    if not request.upsert_entries and not request.remove_entries:
        raise InvalidArgument("At least one of remove_entries or upsert_entries must be provided")
    _check_named_version(call, request)
    checks.check_length(request.identity, "Identity", call.limits)


UPDATE_METADATA = Rpc(
    api.UpdateWorkerDeploymentVersionMetadataRequest,
    api.UpdateWorkerDeploymentVersionMetadataResponse,
    permission=Permission.WRITER,
    read="version deployment_version upsert_entries remove_entries identity",
    routing_key=_VERSION_KEY,
    check=_check_metadata,
)
