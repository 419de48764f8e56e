"""Under each load a bystander's workflows stay prompt, and the server's memory levels off."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil
import pytest

from benchmarks import loads
from benchmarks.bystander import bystander
from tests.server.processes import serve
from tt_persist._api.limits import MIB, Limits

_CALM_SECONDS = 2
_SAMPLE_SECONDS = 0.02
_WORKING_BYTES = 96 * MIB
"""The memory allowed under any load, for the database driver, the queues and the allocator."""
_COPIES = 4
"""The copies of a request that is being served: received, parsed, as an event, and serialised."""
_LEVEL_BYTES = 48 * MIB
"""The last round's peak may pass the earlier ones by this much, as the cache may be filling."""
_CACHE_BYTES = Limits().cache_bytes
_SERVED_BYTES = _COPIES * 16 * MIB
"""The memory that the large requests of one connection may take while they are served."""


class Load(NamedTuple):
    name: str
    play_round: Callable
    bound_bytes: int
    """What docs/running.md lets this load hold, beside the cache of runs."""
    rounds: int = 3
    database: str = "sqlite_url"


LOADS = [
    Load("5,100 signals to a closing workflow", loads.signals_to_a_closing_workflow, 0, rounds=2),
    Load("2,000 activities on 20 busy queues", loads.activities_on_busy_queues, 0, rounds=2),
    Load("Starting and cancelling 2,000 children", loads.cancelling_children, 0, rounds=2),
    Load("HTTP appends of 1,300,000 empty records", loads.http_appends_of_empty_records, 0),
    Load("Closed runs with 64 large activities", loads.closed_runs_with_large_activities, 0, 5),
    Load("400 refused 1.9 MB completions", loads.refused_completions, 0),
    Load("300 concurrent 1.9 MB starts", loads.concurrent_large_starts, _SERVED_BYTES, rounds=2),
    Load("The same, compressed", loads.concurrent_compressed_starts, _SERVED_BYTES, rounds=2),
    Load(
        "300 1.9 MB starts in the outbox",
        loads.large_starts_in_the_outbox,
        _COPIES * 48 * MIB,
        rounds=2,
        database="postgres_url",
    ),
    Load("Clients awaiting runs with 1.9 MB signals", loads.clients_awaiting_results, 0),
    Load("Followers that stop reading", loads.followers_that_stop_reading, 64 * MIB),
]
_ROW = "| {:<42} | {:>7} | {:>8} | {:>8} | {:>18} | {:>7} |"


@pytest.fixture(scope="module")
def unprinted_heading():
    titles = ("Load", "Calm", "Slowest", "Allowed", "Growth, by round", "Bound")
    return [_ROW.format(*titles), "|---" * len(titles) + "|"]


@pytest.fixture
def database_url(load, request):
    return request.getfixturevalue(load.database)


async def peak_bytes_during(work, process):
    peak, working = 0, asyncio.ensure_future(work)

    def sample():
        nonlocal peak
        while not working.done():
            peak = max(peak, process.memory_info().rss)
            time.sleep(_SAMPLE_SECONDS)

    # A thread takes the samples, since the load may keep this loop busy.
    await asyncio.gather(working, asyncio.to_thread(sample))
    return peak


@pytest.mark.timeout(900)
@pytest.mark.parametrize("load", LOADS, ids=lambda load: load.play_round.__name__)
async def test_a_bystander_stays_prompt_and_memory_levels_off(
    load, database_url, report, unprinted_heading
):
    # With one shard, the bystander shares every queue with the load.
    flags = ("--db", database_url, "--port=0", "--http-port=0", "--shards=1")
    async with contextlib.AsyncExitStack() as stack:
        server = await stack.enter_async_context(serve(*flags))
        address, process = server.banner("Frontend"), psutil.Process(server.popen.pid)
        other = await stack.enter_async_context(bystander(address))
        await other.seconds()
        await asyncio.sleep(_CALM_SECONDS)
        calm = statistics.median(await other.seconds())
        calm_bytes = process.memory_info().rss
        scene = loads.Scene(
            await loads.connect(address), server.banner("HTTP"), database_url, stack
        )
        growths = [
            await peak_bytes_during(load.play_round(scene), process) - calm_bytes
            for _ in range(load.rounds)
        ]
        slowest = max(await other.seconds())

    allowed, bound_bytes = 2 * calm + 1, load.bound_bytes + _CACHE_BYTES + _WORKING_BYTES
    while unprinted_heading:
        report(unprinted_heading.pop(0))
    report(
        _ROW.format(
            load.name,
            *(f"{1000 * seconds:,.0f} ms" for seconds in (calm, slowest, allowed)),
            ", ".join(str(growth // MIB) for growth in growths) + " MiB",
            f"{bound_bytes // MIB} MiB",
        )
    )
    assert slowest <= allowed
    assert max(growths) <= bound_bytes
    assert growths[-1] <= max(growths[:-1]) + _LEVEL_BYTES
