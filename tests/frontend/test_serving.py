"""The gRPC server itself: errors on the wire, load, health and stopping."""

import asyncio
import errno

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckResponse
from temporalio.api.errordetails import v1 as details
from temporalio.api.failure.v1 import Failure
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from tests.frontend.harness import RUN, START, detail_of, payloads, running
from tests.rpc.waiting import eventually
from tt_persist import errors as store_errors
from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import MIB, Limits
from tt_persist._grpc import calls
from tt_persist.metrics import REGISTRY

QUEUE = {"task_queue": {"name": "q"}}
SECRET = "postgresql://user:hunter2@db/app"


@pytest.mark.parametrize(
    ("raised", "code"),
    [
        (RuntimeError(SECRET), StatusCode.INTERNAL),
        (store_errors.StoreUnavailable(SECRET), StatusCode.UNAVAILABLE),
        (store_errors.OutcomeUnknown(SECRET), StatusCode.UNAVAILABLE),
        (store_errors.CorruptData(SECRET), StatusCode.DATA_LOSS),
    ],
)
async def test_the_text_of_a_fault_stays_on_the_server(frontend, caplog, raised, code):
    frontend.roles.error = raised
    error = await frontend.refusal("DescribeWorkflowExecution", execution=RUN)
    assert error.code() == code
    assert "hunter2" not in repr(error) and "Traceback" not in repr(error)
    assert [record.name for record in caplog.records] == ["tt_persist._cluster.error_mapping"]


@pytest.mark.parametrize("unit", ["x", "€", "\0\n%", "😀"])
async def test_a_long_error_fits_the_clients_metadata_limit(frontend, unit):
    text = unit * 100_000
    failure = Failure(message=text, stack_trace=text, cause=Failure(message=text))
    for attributes in (None, payloads(MIB).payloads[0]):
        failure.MergeFrom(Failure(encoded_attributes=attributes))
        frontend.roles.error = InvalidArgument(text, details.QueryFailedFailure(failure=failure))
        options = [("grpc.absolute_max_metadata_size", 8192)]
        async with grpc.aio.insecure_channel(frontend.address, options) as frontend.channel:
            error = await frontend.refusal("DescribeWorkflowExecution", execution=RUN)
        assert error.code() == StatusCode.INVALID_ARGUMENT
        assert error.details().startswith(unit * 100)
        kept = detail_of(error, details.QueryFailedFailure).failure.message
        assert attributes or kept.startswith(unit * 40)


async def test_bytes_that_are_no_request_are_an_invalid_argument(frontend):
    call = frontend.channel.unary_unary(frontend.routes["StartWorkflowExecution"].path)
    for data in (b"\xff\xff\xff", b"\x0a\x02\xc3\x28"):
        with pytest.raises(grpc.aio.AioRpcError, match="not a valid StartWorkflow") as caught:
            await call(data)
        assert caught.value.code() == StatusCode.INVALID_ARGUMENT


async def test_the_sdk_does_not_retry_an_oversized_request(frontend, monkeypatch):
    refusals = []
    too_large = calls._too_large
    monkeypatch.setattr(calls, "_too_large", lambda *sizes: refusals.append(1) or too_large(*sizes))
    client = await Client.connect(frontend.address)
    with pytest.raises(RPCError, match="larger than max") as caught:
        await client.get_workflow_handle("w").signal("s", "x" * 5 * MIB)
    assert caught.value.status == RPCStatusCode.RESOURCE_EXHAUSTED
    assert len(refusals) == 1


async def test_calls_and_their_failures_are_counted_by_rpc(frontend):
    def counts():
        value, rpc = REGISTRY.get_sample_value, {"rpc": "Check"}
        errors = value("tt_persist_frontend_errors_total", rpc | {"code": "NOT_FOUND"})
        return value("tt_persist_frontend_requests_total", rpc), errors or 0

    requests, errors = counts()
    await frontend.call("Check")
    await frontend.call("GetSystemInfo")
    await frontend.refusal("Check", service="other")
    assert counts() == (requests + 2, errors + 1)


async def test_a_scrape_can_ask_for_any_metric_by_name(frontend):
    names = {sample.name for family in REGISTRY.collect() for sample in family.samples}
    assert "tt_persist_frontend_requests_total" in names
    for name in names:
        assert list(REGISTRY.restricted_registry([name]).collect()), name


async def test_gzip_is_accepted(frontend):
    compression = grpc.Compression.Gzip
    async with grpc.aio.insecure_channel(frontend.address, None, compression) as frontend.channel:
        request = await frontend.forwarded("StartWorkflowExecution", **START, input=payloads(MIB))
    assert request.input == payloads(MIB)


async def test_a_port_in_use_is_an_error_that_says_so(frontend):
    with pytest.raises(OSError, match=f"127.0.0.1:{frontend.port}.*in use") as caught:
        async with running(frontend.port):
            pass
    assert caught.value.errno == errno.EADDRINUSE


async def test_health_follows_set_serving(frontend):
    service = "temporal.api.workflowservice.v1.WorkflowService"
    assert (await frontend.call("Check", service=service)).status == HealthCheckResponse.NOT_SERVING
    frontend.service.set_serving(True)
    assert await (await Client.connect(frontend.address)).service_client.check_health()
    assert (await frontend.refusal("Check", service="other")).code() == StatusCode.NOT_FOUND


async def test_overload_is_refused_and_then_passes():
    async with running(limits=Limits(requests_in_flight=2, long_polls_in_flight=3)) as frontend:
        roles = frontend.roles
        request = ("GetWorkflowExecutionHistory", {"execution": RUN})
        long_poll = ("GetWorkflowExecutionHistory", {"execution": RUN, "wait_new_event": True})
        roles.gate.clear()
        held = []
        for (rpc, fields), room in ((long_poll, 3), (request, 2)):
            held += [asyncio.create_task(frontend.call(rpc, **fields)) for _ in range(room)]
            count = len(held)
            await eventually(lambda count=count: len(roles.calls) == count)
            error = await frontend.refusal(rpc, **fields)
            assert error.code() == StatusCode.RESOURCE_EXHAUSTED
            assert detail_of(error, details.ResourceExhaustedFailure).cause
        roles.error = InvalidArgument("A failure gives its room back too.")
        roles.gate.set()
        await asyncio.gather(*held, return_exceptions=True)
        roles.error = None
        await asyncio.gather(
            *(frontend.call(rpc, **fields) for rpc, fields in [request, long_poll])
        )


async def test_a_disconnect_cancels_the_handler_and_frees_its_room():
    async with running(limits=Limits(long_polls_in_flight=1)) as frontend:
        frontend.roles.gate.clear()
        poll = asyncio.create_task(frontend.call("PollWorkflowTaskQueue", **QUEUE))
        await eventually(lambda: frontend.roles.calls)
        await frontend.channel.close()
        await eventually(lambda: frontend.roles.calls[0].cancelled)
        await asyncio.gather(poll, return_exceptions=True)
        frontend.roles.gate.set()
        async with grpc.aio.insecure_channel(frontend.address) as frontend.channel:
            await frontend.call("PollWorkflowTaskQueue", **QUEUE)


async def test_the_frontends_of_a_process_count_long_polls_together_and_end_their_own(frontend):
    def long_polls():
        return REGISTRY.get_sample_value("tt_persist_frontend_long_polls")

    before = long_polls()
    async with running() as other:
        polls = []
        for each in (frontend, other):
            each.roles.gate.clear()
            polls.append(asyncio.create_task(each.call("PollWorkflowTaskQueue", **QUEUE)))
        await eventually(lambda: long_polls() == before + 2)
        other.service.dispatcher.end_long_polls()
        await polls[1]
        assert long_polls() == before + 1
        frontend.roles.gate.set()
        await polls[0]
    assert not frontend.roles.calls[0].cancelled
    assert long_polls() == before


async def test_stop_ends_long_polls_and_lets_other_calls_finish(frontend):
    frontend.roles.gate.clear()
    poll = asyncio.create_task(frontend.call("PollWorkflowTaskQueue", **QUEUE))
    result = asyncio.create_task(
        frontend.refusal("GetWorkflowExecutionHistory", execution=RUN, wait_new_event=True)
    )
    start = asyncio.create_task(frontend.call("StartWorkflowExecution", **START))
    await eventually(lambda: len(frontend.roles.calls) == 3)

    stopping = asyncio.create_task(frontend.service.stop())
    assert (await poll).ByteSize() == 0
    assert (await result).code() == StatusCode.UNAVAILABLE
    assert not start.done() and not stopping.done()
    frontend.roles.gate.set()
    await start
    await stopping
