"""The endpoint registry's run, and what is read from it and changed in it."""

import hashlib

from google.protobuf.wrappers_pb2 import BytesValue, StringValue
from temporalio.api.nexus.v1 import Endpoint
from temporalio.api.operatorservice import v1 as operator

from tt_persist._api.errors import AlreadyExists, FailedPrecondition, not_found
from tt_persist._api.limits import MIB
from tt_persist._api.times import set_ns
from tt_persist._api.tokens import decode_token, encode_token
from tt_persist._cluster.nexus_pb2 import EndpointTable, RegisteredEndpoint
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.nexus.registry_pb2 import EndpointRegistryState
from tt_persist.execution import Kind

ENDPOINTS = Collection("e", "endpoints", RegisteredEndpoint)
"""The endpoints, by their IDs."""
NAMES = Collection("n", "names", StringValue)
"""The ID of the endpoint that has each name."""
SIGNING_KEY = Collection("k", "signing_key", BytesValue, is_secret=True)
"""The key of callback tokens, under the empty name."""

_PAGE_BYTES = 2 * MIB
"""The size at which a page ends early. Clients take replies of 4 MiB."""
_REMEMBERED_CHANGES = 200
_IDS_PER_KEY = 4
"""Each ID has 74 bits from the system's secure source."""


class RegistryRun(Run[EndpointRegistryState]):
    """The one run that holds every endpoint. It is made with the first, and never closes."""

    kind, noun = Kind.NEXUS_REGISTRY, "endpoint registry"
    state_type = EndpointRegistryState
    is_open = True


def save(run: RegistryRun, wanted: RegisteredEndpoint) -> Endpoint:
    spec = wanted.endpoint.spec
    saved = _to_update(run, wanted.endpoint) if wanted.endpoint.id else _to_create(run)
    endpoint, names = saved.endpoint, NAMES.of(run)
    names.remove(endpoint.spec.name)
    if spec.name in names:
        raise AlreadyExists(
            f"error {'updating' if endpoint.version else 'creating'} Nexus endpoint. "
            f"Endpoint with name {spec.name} already registered"
        )
    names.put(spec.name, StringValue(value=endpoint.id))
    endpoint.spec.CopyFrom(spec)
    endpoint.version += 1
    saved.namespace_id = wanted.namespace_id
    ENDPOINTS.of(run).put(endpoint.id, saved)
    if ENDPOINTS.of(run).size_bytes() > (limit := run.step.limits.state_bytes):
        raise FailedPrecondition(f"The Nexus endpoints would exceed {limit} bytes in all.")
    _note_change(run, endpoint.id)
    return endpoint


def _to_create(run: RegistryRun) -> RegisteredEndpoint:
    step = run.step
    if len(ENDPOINTS.of(run)) >= (limit := step.limits.nexus_endpoints):
        raise FailedPrecondition(f"The cluster is at its limit of {limit} Nexus endpoints.")
    if not SIGNING_KEY.of(run):
        noise = "".join(step.new_id() for _ in range(_IDS_PER_KEY))
        SIGNING_KEY.of(run).put("", BytesValue(value=hashlib.sha256(noise.encode()).digest()))
    created = RegisteredEndpoint()
    created.endpoint.id = endpoint_id = step.new_id()
    created.endpoint.url_prefix = f"/nexus/endpoints/{endpoint_id}/services"
    set_ns(created.endpoint.created_time, step.now_ns)
    return created


def _to_update(run: RegistryRun, wanted: Endpoint) -> RegisteredEndpoint:
    if (stored := ENDPOINTS.of(run).get(wanted.id)) is None:
        raise not_found(f"error updating Nexus endpoint. endpoint ID {wanted.id} not found")
    if wanted.version != stored.endpoint.version:
        raise FailedPrecondition(
            f"nexus endpoint version mismatch. received: {wanted.version} "
            f"expected {stored.endpoint.version}"
        )
    set_ns(stored.endpoint.last_modified_time, run.step.now_ns)
    return stored


def delete(run: RegistryRun, endpoint_id: str) -> None:
    if (stored := ENDPOINTS.of(run).get(endpoint_id)) is None:
        raise not_found(f"error deleting nexus endpoint with ID: {endpoint_id}")
    ENDPOINTS.of(run).remove(endpoint_id)
    NAMES.of(run).remove(stored.endpoint.spec.name)
    _note_change(run, endpoint_id)


def _note_change(run: RegistryRun, endpoint_id: str) -> None:
    run.state.revision += 1
    run.state.changed_ids.append(endpoint_id)
    del run.state.changed_ids[:-_REMEMBERED_CHANGES]


def get(run: RegistryRun, endpoint_id: str) -> Endpoint:
    if (stored := ENDPOINTS.of(run).get(endpoint_id)) is None:
        raise not_found(f"Nexus endpoint with ID `{endpoint_id}` not found")
    return stored.endpoint


def list_page(
    run: RegistryRun, request: operator.ListNexusEndpointsRequest
) -> operator.ListNexusEndpointsResponse:
    """Return the endpoint of one name, or else a page of them all in the order of their IDs."""
    page = operator.ListNexusEndpointsResponse()
    if request.name:
        if (named := NAMES.of(run).get(request.name)) is not None:
            page.endpoints.append(get(run, named.value))
        return page
    after, size_bytes = "", 0
    if request.next_page_token:
        after = decode_token(StringValue, request.next_page_token, "page token").value
    for endpoint_id in sorted(each.value for _, each in NAMES.of(run).items()):
        if len(page.endpoints) >= request.page_size or size_bytes >= _PAGE_BYTES:
            page.next_page_token = encode_token(StringValue(value=page.endpoints[-1].id))
            break
        if endpoint_id > after:
            page.endpoints.append(get(run, endpoint_id))
            size_bytes += page.endpoints[-1].ByteSize()
    return page


def table_since(run: RegistryRun, known_revision: int) -> EndpointTable:
    """Return what a host with this revision lacks, or everything if it is too far behind."""
    state, endpoints = run.state, ENDPOINTS.of(run)
    table, key = EndpointTable(revision=state.revision), SIGNING_KEY.of(run).get("")
    if key is None or not (missed := state.revision - known_revision):
        return table
    table.signing_key = key.value
    if 0 < missed <= len(state.changed_ids):
        table.changed_ids.extend(dict.fromkeys(state.changed_ids[-missed:]))
        table.endpoints.extend(filter(None, map(endpoints.get, table.changed_ids)))
    else:
        table.endpoints.extend(each for _, each in endpoints.items())
    for each in table.endpoints:
        each.endpoint.spec.ClearField("description")
    return table
