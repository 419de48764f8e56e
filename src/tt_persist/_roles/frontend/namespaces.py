"""The RPCs that register, describe, change and delete namespaces."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.wrappers_pb2 import StringValue
from temporalio.api.enums.v1 import ArchivalState, ReplicationState
from temporalio.api.errordetails.v1 import NamespaceAlreadyExistsFailure
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.replication.v1 import ClusterReplicationConfig
from temporalio.api.workflowservice import v1 as api

from tt_persist import errors as store_errors
from tt_persist._api import checks
from tt_persist._api.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    namespace_not_found,
)
from tt_persist._api.text import cut
from tt_persist._api.times import SECOND_NS, duration_ns, set_ns
from tt_persist._api.tokens import decode_token, encode_token
from tt_persist._cluster.endpoints import Endpoints
from tt_persist._kinds.base import lookup
from tt_persist._kinds.base.rpcs import (
    Call,
    Permission,
    Scope,
    serves,
)
from tt_persist._roles.frontend.cluster import CLUSTER_NAME
from tt_persist._roles.frontend.permissions import SYSTEM_NAMESPACE
from tt_persist.namespaces import Namespace, NamespaceState

MIN_RETENTION_NS = 3600 * SECOND_NS
_PAGE_SIZE = 1000
_ARCHIVAL = """history_archival_state history_archival_uri visibility_archival_state
visibility_archival_uri"""
_UNUSED_BY_TEMPORAL = "security_token"

_Description = TypeVar("_Description", api.DescribeNamespaceResponse, api.UpdateNamespaceResponse)


@serves(
    Permission.ADMIN,
    read=f"""description owner_email workflow_execution_retention_period data clusters
    active_cluster_name is_global_namespace {_ARCHIVAL}""",
    harmless=_UNUSED_BY_TEMPORAL,
    scope=Scope.NAME,
)
async def register(
    call: Call, request: api.RegisterNamespaceRequest
) -> api.RegisterNamespaceResponse:
    name = request.namespace
    lookup.check_namespace_name(name, call.limits)
    if name == SYSTEM_NAMESPACE:
        raise InvalidArgument(f"The namespace name {name} is reserved.")
    _check_local(request.is_global_namespace, request.active_cluster_name, request.clusters)
    _check_not_archived(request)
    namespace = Namespace(
        id=call.deps.new_id(),
        name=name,
        retention_ns=_retention_ns(request.workflow_execution_retention_period),
        description=request.description,
        owner_email=request.owner_email,
        data=dict(request.data),
    )
    try:
        await call.deps.namespaces.create(_within_limit(call, namespace))
    except store_errors.AlreadyExists:
        raise AlreadyExists(
            f'Namespace "{name}" already exists', NamespaceAlreadyExistsFailure()
        ) from None
    return api.RegisterNamespaceResponse()


@serves(Permission.READER, read="id weak_consistency", scope=Scope.NAME)
async def describe(
    call: Call, request: api.DescribeNamespaceRequest
) -> api.DescribeNamespaceResponse:
    if not request.weak_consistency:
        call.deps.namespaces.forget()
    namespace = await _find(call, request.namespace, request.id)
    return _described(call, namespace, api.DescribeNamespaceResponse())


@serves(Permission.READER, read="page_size next_page_token namespace_filter", scope=Scope.CLUSTER)
async def list_page(call: Call, request: api.ListNamespacesRequest) -> api.ListNamespacesResponse:
    size = request.page_size if 0 < request.page_size < _PAGE_SIZE else _PAGE_SIZE
    after = None
    if request.next_page_token:
        after = decode_token(StringValue, request.next_page_token, "page token").value
    found = await call.deps.namespaces.list_after(after, size + 1)
    response = api.ListNamespacesResponse()
    include_deleted = request.namespace_filter.include_deleted
    for namespace in found[:size]:
        if include_deleted or namespace.state is not NamespaceState.DELETED:
            _described(call, namespace, response.namespaces.add())
    if len(found) > size:
        response.next_page_token = encode_token(StringValue(value=found[size - 1].name))
    return response


@serves(
    Permission.ADMIN,
    read="""update_info replication_config promote_namespace
    config.workflow_execution_retention_ttl config.history_archival_state
    config.history_archival_uri config.visibility_archival_state
    config.visibility_archival_uri""",
    harmless=_UNUSED_BY_TEMPORAL,
    refused={
        "config.bad_binaries.binaries": "bad binaries",
        "delete_bad_binary": "bad binaries",
        "config.custom_search_attribute_aliases": "search attribute aliases",
    },
)
async def update(call: Call, request: api.UpdateNamespaceRequest) -> api.UpdateNamespaceResponse:
    info, config, replication = request.update_info, request.config, request.replication_config
    _check_local(
        request.promote_namespace
        or replication.state == ReplicationState.REPLICATION_STATE_HANDOVER,
        replication.active_cluster_name,
        replication.clusters,
    )
    _check_not_archived(config)
    checks.check_enum(info, "state")
    if info.state == lookup.public_state(NamespaceState.DELETED):
        raise InvalidArgument("Invalid namespace state update. Use DeleteNamespace.")
    retention_ns = None
    if config.HasField("workflow_execution_retention_ttl"):
        retention_ns = _retention_ns(config.workflow_execution_retention_ttl)

    def change(stored: Namespace) -> Namespace:
        changed = dataclasses.replace(
            _in_state(stored, NamespaceState(info.state or stored.state)),
            description=info.description or stored.description,
            owner_email=info.owner_email or stored.owner_email,
            data={**stored.data, **info.data},
            retention_ns=retention_ns or stored.retention_ns,
        )
        return _within_limit(call, changed)

    changed = await change_namespace(call, change)
    return _described(call, changed, api.UpdateNamespaceResponse())


@serves(Permission.ADMIN, harmless=_UNUSED_BY_TEMPORAL)
async def deprecate(
    call: Call, request: api.DeprecateNamespaceRequest
) -> api.DeprecateNamespaceResponse:
    await change_namespace(call, lambda stored: _in_state(stored, NamespaceState.DEPRECATED))
    return api.DeprecateNamespaceResponse()


@serves(Permission.ADMIN, read="namespace_id namespace_delete_delay", scope=Scope.NAME)
async def delete(
    call: Call, request: operator.DeleteNamespaceRequest
) -> operator.DeleteNamespaceResponse:
    """Free the name at once. Housekeeping removes the runs, and then the namespace."""
    if duration_ns(request.namespace_delete_delay):
        raise checks.unsupported("delayed deletion", "namespace_delete_delay")
    call.deps.namespaces.forget()
    call.namespace = await _find(call, request.namespace, request.namespace_id)
    if endpoints := await call.deps.per_host(Endpoints).served_in(call.namespace.id):
        raise FailedPrecondition(
            f"cannot delete a namespace that is a target of a Nexus endpoint {endpoints[0]}"
        )
    # The end of a time-ordered ID is its random part.
    with contextlib.suppress(store_errors.AlreadyExists):
        return await _mark_deleted(call, f"-deleted-{call.namespace.id[-5:]}")
    return await _mark_deleted(call, f"-deleted-{call.namespace.id}")


async def _mark_deleted(call: Call, suffix: str) -> operator.DeleteNamespaceResponse:
    def change(stored: Namespace) -> Namespace:
        if stored.state is NamespaceState.DELETED:
            return stored
        name = cut(stored.name, call.limits.id_bytes - len(suffix)) + suffix
        return dataclasses.replace(stored, name=name, state=NamespaceState.DELETED)

    deleted = await change_namespace(call, change)
    return operator.DeleteNamespaceResponse(deleted_namespace=deleted.name)


async def _find(call: Call, name: str, namespace_id: str) -> Namespace:
    # The caller was authorised for the name, so an ID beside it must not be followed.
    if name and namespace_id:
        raise InvalidArgument("Only one of namespace name or Id should be set on request.")
    if namespace_id:
        return await lookup.find_by_id(call.deps, namespace_id)
    return await lookup.find_by_name(call.deps, name, or_deleted=True)


async def change_namespace(call: Call, change: Callable[[Namespace], Namespace]) -> Namespace:
    """Apply a change to the call's namespace as it is stored now, and return the result."""
    changed = await call.deps.namespaces.update(call.namespace.id, change)
    if changed is None:
        raise namespace_not_found(call.namespace.name)
    return changed


def _within_limit(call: Call, namespace: Namespace) -> Namespace:
    data = namespace.data
    texts = (namespace.description, namespace.owner_email, *data, *data.values())
    limit_bytes = call.limits.payload_bytes
    if sum(len(text.encode()) for text in texts) > limit_bytes:
        raise InvalidArgument(
            f"A namespace's description, owner and data exceed {limit_bytes} bytes in all."
        )
    return namespace


def _described(call: Call, namespace: Namespace, response: _Description) -> _Description:
    info = response.namespace_info
    info.id, info.name = namespace.id, namespace.name
    info.state = lookup.public_state(namespace.state)
    info.description, info.owner_email = namespace.description, namespace.owner_email
    info.data.update(namespace.data)
    info.supports_schedules = True
    info.capabilities.eager_workflow_start = True
    info.capabilities.sync_update = info.capabilities.async_update = True
    info.capabilities.reported_problems_search_attribute = True
    info.capabilities.poller_autoscaling = info.capabilities.worker_heartbeats = True
    info.capabilities.workflow_pause = info.capabilities.standalone_activities = True
    # Not worker_poll_complete_on_shutdown: a worker that has seen it waits for the server to
    # end its polls, and so cannot shut down while the server is away.
    info.limits.blob_size_limit_error = call.limits.payload_bytes
    info.limits.memo_size_limit_error = call.limits.memo_bytes

    config = response.config
    set_ns(config.workflow_execution_retention_ttl, namespace.retention_ns)
    config.bad_binaries.SetInParent()
    config.history_archival_state = ArchivalState.ARCHIVAL_STATE_DISABLED
    config.visibility_archival_state = ArchivalState.ARCHIVAL_STATE_DISABLED

    replication = response.replication_config
    replication.active_cluster_name = CLUSTER_NAME
    replication.clusters.add(cluster_name=CLUSTER_NAME)
    replication.state = ReplicationState.REPLICATION_STATE_NORMAL
    return response


def _in_state(namespace: Namespace, state: NamespaceState) -> Namespace:
    if state < namespace.state:
        raise InvalidArgument("Invalid namespace state update.")
    return dataclasses.replace(namespace, state=state)


def _retention_ns(retention: Duration) -> int:
    retention_ns = duration_ns(retention)
    if retention_ns < MIN_RETENTION_NS:
        raise InvalidArgument("A valid retention period is not set on request.")
    return retention_ns


def _check_local(
    is_global: bool, active_cluster: str, clusters: Iterable[ClusterReplicationConfig]
) -> None:
    names = {active_cluster, *(cluster.cluster_name for cluster in clusters)}
    if is_global or names - {"", CLUSTER_NAME}:
        raise checks.unsupported("multi-cluster replication", "this request")


def _check_not_archived(config: api.RegisterNamespaceRequest | NamespaceConfig) -> None:
    states = (config.history_archival_state, config.visibility_archival_state)
    uris = (config.history_archival_uri, config.visibility_archival_uri)
    if ArchivalState.ARCHIVAL_STATE_ENABLED in states or any(uris):
        raise checks.unsupported("archival", "this request")
