"""The operator's RPCs for Nexus endpoints. As in Temporal, each needs the cluster's admin."""

import asyncio
import re
import uuid
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from temporalio.api.nexus.v1 import Endpoint, EndpointSpec
from temporalio.api.operatorservice import v1 as operator

from tt_persist._api import checks
from tt_persist._api.errors import FailedPrecondition, InvalidArgument, NotFound
from tt_persist._api.limits import KIB, Limits
from tt_persist._cluster.endpoints import REGISTRY, TTL_SECONDS
from tt_persist._cluster.nexus_pb2 import RegisteredEndpoint
from tt_persist._kinds.base import lookup
from tt_persist._kinds.base.rpcs import Call, Permission, Scope, serves
from tt_persist._kinds.nexus.calls import SAVE_ENDPOINT

_NAME = re.compile(r"^[a-zA-Z][a-zA-Z0-9\-]*[a-zA-Z0-9]$")
_MAX_NAME_BYTES = 200
_MAX_URL_BYTES = 4 * KIB
_MAX_DESCRIPTION_BYTES = 20_000
_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000
_SPEC = """spec.name spec.description spec.target.worker.namespace spec.target.worker.task_queue
spec.target.external.url"""


@serves(Permission.ADMIN, scope=Scope.CLUSTER, read=_SPEC)
async def create_endpoint(
    call: Call, request: operator.CreateNexusEndpointRequest
) -> operator.CreateNexusEndpointResponse:
    created = await _save(call, Endpoint(spec=request.spec))
    return operator.CreateNexusEndpointResponse(endpoint=created)


@serves(Permission.ADMIN, scope=Scope.CLUSTER, read=f"id version {_SPEC}")
async def update_endpoint(
    call: Call, request: operator.UpdateNexusEndpointRequest
) -> operator.UpdateNexusEndpointResponse:
    _refuse(_id_faults(request.id))
    wanted = Endpoint(id=str(uuid.UUID(request.id)), version=request.version, spec=request.spec)
    updated = await _save(call, wanted)
    await _outlast_copies()
    return operator.UpdateNexusEndpointResponse(endpoint=updated)


@serves(Permission.ADMIN, scope=Scope.CLUSTER, read="id version")
async def delete_endpoint(
    call: Call, request: operator.DeleteNexusEndpointRequest
) -> operator.DeleteNexusEndpointResponse:
    # Temporal asks for a version, and deletes the endpoint at any.
    version_faults = [] if request.version > 0 else ["endpoint version is non-positive"]
    _refuse([*_id_faults(request.id), *version_faults])
    request.id = str(uuid.UUID(request.id))
    await call.deps.history.call(delete_endpoint, REGISTRY, request)
    await _outlast_copies()
    return operator.DeleteNexusEndpointResponse()


@serves(Permission.ADMIN, scope=Scope.CLUSTER, read="id")
async def get_endpoint(
    call: Call, request: operator.GetNexusEndpointRequest
) -> operator.GetNexusEndpointResponse:
    _refuse(_id_faults(request.id))
    request.id = str(uuid.UUID(request.id))
    found: operator.GetNexusEndpointResponse
    found = await call.deps.history.call(get_endpoint, REGISTRY, request)
    return found


@serves(Permission.ADMIN, scope=Scope.CLUSTER, read="page_size next_page_token name")
async def list_endpoints(
    call: Call, request: operator.ListNexusEndpointsRequest
) -> operator.ListNexusEndpointsResponse:
    if not request.name and request.page_size < 0:
        raise InvalidArgument("page_size is negative")
    if not request.name and request.page_size > _MAX_PAGE_SIZE:
        raise InvalidArgument(f"page_size exceeds limit of {_MAX_PAGE_SIZE}")
    request.page_size = request.page_size or _DEFAULT_PAGE_SIZE
    page: operator.ListNexusEndpointsResponse
    page = await call.deps.history.call(list_endpoints, REGISTRY, request)
    return page


async def _save(call: Call, endpoint: Endpoint) -> Endpoint:
    wanted = RegisteredEndpoint(endpoint=endpoint)
    if name := endpoint.spec.target.worker.namespace:
        try:
            wanted.namespace_id = (await lookup.find_by_name(call.deps, name)).id
        except NotFound as error:
            raise FailedPrecondition(
                f"could not verify namespace referenced by target exists: {error.message}"
            ) from None
    _refuse(_spec_faults(endpoint.spec, call.limits))
    return await call.deps.history.call(SAVE_ENDPOINT, REGISTRY, wanted)


async def _outlast_copies() -> None:
    """Wait until every host's copy of the registry has expired, so that the change is in force."""
    await asyncio.sleep(TTL_SECONDS)


def _refuse(faults: Iterable[str]) -> None:
    if message := ", ".join(faults):
        raise InvalidArgument(message)


def _id_faults(endpoint_id: str) -> Iterator[str]:
    try:
        uuid.UUID(endpoint_id)
    except ValueError:
        yield "malformed endpoint ID: it is not a UUID" if endpoint_id else "endpoint ID not set"


def _spec_faults(spec: EndpointSpec, limits: Limits) -> Iterator[str]:
    if len(spec.name.encode()) > _MAX_NAME_BYTES:
        yield f"endpoint name exceeds length limit of {_MAX_NAME_BYTES}"
    if not spec.name:
        yield "endpoint name not set"
    elif not _NAME.fullmatch(spec.name):
        pattern = _NAME.pattern.replace("\\", "\\\\")
        yield f'endpoint name must match the regex: "{pattern}"'
    match spec.target.WhichOneof("variant"):
        case "worker":
            if not spec.target.worker.namespace:
                yield "target namespace not set"
            try:
                if not (queue := spec.target.worker.task_queue):
                    raise InvalidArgument("taskQueue is not set")
                checks.check_queue_name(queue, limits)
            except InvalidArgument as error:
                yield f'invalid target task queue: "{error.message}"'
        case "external":
            yield from _url_faults(spec.target.external.url)
        case _:
            yield "empty target variant"
    if spec.description.ByteSize() > _MAX_DESCRIPTION_BYTES:
        yield f"description size exceeds limit of {_MAX_DESCRIPTION_BYTES}"


def _url_faults(url: str) -> Iterator[str]:
    if not url:
        yield "empty target URL"
    elif len(url.encode()) > _MAX_URL_BYTES:
        yield f"target URL length exceeds limit of {_MAX_URL_BYTES}"
    else:
        try:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https"):
                yield f'invalid target URL scheme: "{parts.scheme}", expected http or https'
            elif not parts.hostname or parts.port == 0 or not url.isprintable():
                yield "invalid target URL: it needs a host, and may have no control characters"
        except ValueError as error:
            yield f"invalid target URL: {error}"
