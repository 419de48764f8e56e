"""Large gRPC requests to a server that takes bearer tokens."""

import os

import grpc
import pytest
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest
from temporalio.client import Client

from tests.frontend.signing import KEY, public_pem, signed
from tt_persist import Access, Server

START = "/temporal.api.workflowservice.v1.WorkflowService/StartWorkflowExecution"


@pytest.fixture
async def server(tmp_path):
    (keys := tmp_path / "keys").write_bytes(public_pem(KEY))
    async with Server("memory://", access=Access(jwt_keys=str(keys))) as server:
        yield server


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
async def test_a_strangers_request_is_refused_unparsed(server, compression):
    # The parser would refuse the last byte, with another code.
    request = StartWorkflowExecutionRequest(identity="x" * 1_000_000).SerializeToString() + b"\xff"
    async with grpc.aio.insecure_channel(server.address) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as caught:
            await channel.unary_unary(START)(request, compression=compression)
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED


async def test_a_callers_request_is_served(server):
    client = await Client.connect(server.address, api_key=signed("default:write"), tls=False)
    data = os.urandom(300_000)
    handle = await client.start_workflow("Large", data, id="w", task_queue="q")
    started = (await handle.fetch_history()).events[0].workflow_execution_started_event_attributes
    assert started.input.payloads[0].data == data
