"""The requests that a frontend is serving are bounded in bytes."""

import asyncio

import pytest
from grpc import Compression, StatusCode

from tests.frontend.harness import RUN, START, payloads, running
from tests.rpc.waiting import eventually
from tt_persist._api.limits import KIB, MIB, Limits

CALLS = {
    "StartWorkflowExecution": lambda args: {**START, "input": args},
    "QueryWorkflow": lambda args: {
        "execution": RUN,
        "query": {"query_type": "q", "query_args": args},
    },
}


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
async def test_a_burst_of_large_starts_takes_turns_and_all_succeed(compression):
    async with running() as frontend:
        roles, start = (
            frontend.roles,
            {**START, "input": payloads(1_900_000), "compression": compression},
        )
        roles.gate.clear()
        calls = [
            asyncio.create_task(frontend.call("StartWorkflowExecution", **start)) for _ in range(80)
        ]
        seen = None
        while not roles.calls or seen != len(roles.calls):
            seen = len(roles.calls)
            await asyncio.sleep(0.5)
        roles.gate.set()
        await asyncio.gather(*calls)
        assert seen * 1_900_000 <= 128 * MIB


async def test_large_long_polls_do_not_keep_other_large_requests_waiting():
    async with running() as frontend:
        roles, given = frontend.roles, payloads(1_900_000)
        roles.gate.clear()
        rpcs = ["QueryWorkflow"] * 12 + ["StartWorkflowExecution"]
        calls = [asyncio.create_task(frontend.call(rpc, **CALLS[rpc](given))) for rpc in rpcs]
        await eventually(lambda: len(roles.calls) == len(calls))
        roles.gate.set()
        await asyncio.gather(*calls)


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
@pytest.mark.parametrize("rpc", CALLS)
async def test_large_requests_are_refused_while_small_ones_get_in(rpc, compression):
    large, small = CALLS[rpc](payloads(250 * KIB)), CALLS[rpc](payloads(KIB))
    large["compression"] = compression  # It counts at its inflated size.
    limits = Limits(requests_in_flight_bytes=MIB, long_polls_in_flight_bytes=MIB)
    async with running(limits=limits) as frontend:
        roles = frontend.roles
        for _ in range(2):  # The room comes back.
            roles.gate.clear()
            roles.calls.clear()
            held = [asyncio.create_task(frontend.call(rpc, **large)) for _ in range(3)]
            await eventually(lambda: len(roles.calls) == 3)
            refusal = await frontend.refusal(rpc, **large)
            assert refusal.code() == StatusCode.RESOURCE_EXHAUSTED
            assert "1048576 bytes" in refusal.details()
            held.append(asyncio.create_task(frontend.call(rpc, **small)))
            await eventually(lambda: len(roles.calls) == 4)
            roles.gate.set()
            await asyncio.gather(*held)
