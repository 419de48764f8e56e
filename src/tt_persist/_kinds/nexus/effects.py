"""History's handlers for the registry. Until its first endpoint, they work on an empty run."""

from temporalio.api.nexus.v1 import Endpoint
from temporalio.api.operatorservice import v1 as operator

from tt_persist._cluster.calls import Target
from tt_persist._cluster.endpoints import READ_ENDPOINTS
from tt_persist._cluster.nexus_pb2 import EndpointTable, ReadEndpointsRequest, RegisteredEndpoint
from tt_persist._kinds.base.engine import Engine, Session
from tt_persist._kinds.base.spec import handles
from tt_persist._kinds.nexus import api, machine
from tt_persist._kinds.nexus.calls import SAVE_ENDPOINT
from tt_persist._kinds.nexus.machine import RegistryRun


async def _registry(session: Session[RegistryRun]) -> RegistryRun:
    return await session.current() or session.new_run()


@handles(SAVE_ENDPOINT)
async def save(engine: Engine, target: Target, wanted: RegisteredEndpoint) -> Endpoint:
    async with engine.open(RegistryRun, target) as session:
        return await session.apply(await _registry(session), machine.save, wanted)


@handles(api.delete_endpoint)
async def delete(
    engine: Engine, target: Target, request: operator.DeleteNexusEndpointRequest
) -> operator.DeleteNexusEndpointResponse:
    async with engine.open(RegistryRun, target) as session:
        await session.apply(await _registry(session), machine.delete, request.id)
    return operator.DeleteNexusEndpointResponse()


@handles(api.get_endpoint)
async def get(
    engine: Engine, target: Target, request: operator.GetNexusEndpointRequest
) -> operator.GetNexusEndpointResponse:
    async with engine.open(RegistryRun, target) as session:
        endpoint = machine.get(await _registry(session), request.id)
        return operator.GetNexusEndpointResponse(endpoint=endpoint)


@handles(api.list_endpoints)
async def list_page(
    engine: Engine, target: Target, request: operator.ListNexusEndpointsRequest
) -> operator.ListNexusEndpointsResponse:
    async with engine.open(RegistryRun, target) as session:
        return machine.list_page(await _registry(session), request)


@handles(READ_ENDPOINTS)
async def read(engine: Engine, target: Target, request: ReadEndpointsRequest) -> EndpointTable:
    async with engine.open(RegistryRun, target) as session:
        return machine.table_since(await _registry(session), request.revision)
