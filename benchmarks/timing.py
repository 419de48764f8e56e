"""The rate and the latency of a job that is repeated."""

import asyncio
import statistics
import time
from typing import NamedTuple


class Timing(NamedTuple):
    per_second: float
    p50_ms: float
    p99_ms: float


def percentiles_ms(seconds):
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return 1000 * cuts[49], 1000 * cuts[98]


async def timed(job, count, concurrency):
    """Await `job()` so many times, with so many under way at once."""
    durations, turns = [], iter(range(count))

    async def repeat():
        for _ in turns:
            began = time.perf_counter()
            await job()
            durations.append(time.perf_counter() - began)

    began = time.perf_counter()
    await asyncio.gather(*(repeat() for _ in range(concurrency)))
    return Timing(count / (time.perf_counter() - began), *percentiles_ms(durations))
