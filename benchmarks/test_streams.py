"""Records a second from a client into a workflow: a stream here, against signals on Temporal.

Both servers keep a SQLite file with a sync at each commit. The clock stops when the workflow has
seen every record. Temporal is also tried with signals in parallel, which gives up their order.
"""

import asyncio
import statistics
import time

import pytest
from temporalio import workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.scale import scaled
from benchmarks.servers import temporal_on_sqlite, tt_persist_server
from tt_persist.streams import Last, StreamClient, WorkflowStream

SIGNALS = scaled(2000)
APPENDS = scaled(500)
SIGNALS_IN_FLIGHT = (1, 16)
RECORDS_PER_APPEND = (1, 10, 100, 1000)
JUDGED_RECORDS_PER_APPEND = 100
MIN_RATIO = 5
"""A margin that noise cannot close. With a commit for each record, the ratio would be below 1."""
LONG_STREAM_RECORDS = scaled(500) * 1000
MAX_SLOWDOWN = 1.5
RECORD = "x" * 32
QUEUE = "records"


@workflow.defn
class CountSignals:
    def __init__(self):
        self.seen = 0

    @workflow.run
    async def run(self, count: int) -> int:
        await workflow.wait_condition(lambda: self.seen >= count)
        return self.seen

    @workflow.signal
    def record(self, value: str) -> None:
        self.seen += 1


@workflow.defn
class CountRecords:
    @workflow.run
    async def run(self, count: int) -> int:
        return sum([1 async for _ in await WorkflowStream("in", str).subscribe(create=True)])


async def rate(client, counter, count, send):
    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=QUEUE, workflows=[counter], workflow_runner=runner):
        handle = await client.start_workflow(
            counter.run, count, id=f"count-{time.monotonic_ns()}", task_queue=QUEUE
        )
        async for event in handle.fetch_history_events(wait_new_event=True):
            if event.HasField("workflow_task_completed_event_attributes"):
                break
        began = time.perf_counter()
        await send(handle)
        assert await handle.result() == count
        return count / (time.perf_counter() - began)


async def signal_rate(client, in_flight):
    async def send_share(handle):
        for _ in range(SIGNALS // in_flight):
            await handle.signal(CountSignals.record, RECORD)

    async def send(handle):
        await asyncio.gather(*(send_share(handle) for _ in range(in_flight)))

    return await rate(client, CountSignals, SIGNALS // in_flight * in_flight, send)


async def stream_rate(client, per_append):
    async def send(handle):
        async with StreamClient(client) as streams:
            producer = await streams.stream("in", str, workflow_id=handle.id).producer("bench")
            for _ in range(APPENDS):
                await producer.append(*[RECORD] * per_append)
            await producer.finish()

    return await rate(client, CountRecords, APPENDS * per_append, send)


@pytest.mark.timeout(900)
async def test_a_stream_outruns_signals(tmp_path, report):
    async with temporal_on_sqlite(tmp_path / "peer.db") as peer:
        signals = {n: await signal_rate(peer.client, n) for n in SIGNALS_IN_FLIGHT}
    async with tt_persist_server(f"sqlite:///{tmp_path}/ours.db") as ours:
        streamed = {n: await stream_rate(ours.client, n) for n in RECORDS_PER_APPEND}
    best = max(signals.values())
    for in_flight, per_second in signals.items():
        report(f"Temporal, signals, {in_flight} in flight: {per_second:,.0f} records/s")
    for per_append, per_second in streamed.items():
        report(
            f"tt-persist, a stream, {per_append} an append: {per_second:,.0f} records/s, "
            f"{per_second / best:.1f} times Temporal's best"
        )
    assert streamed[JUDGED_RECORDS_PER_APPEND] >= MIN_RATIO * best


@pytest.mark.timeout(900)
async def test_a_long_stream_costs_no_more_than_a_short_one(sql_url, report):
    async with tt_persist_server(sql_url) as ours, StreamClient(ours.client) as streams:
        handles = [await streams.create_stream(name, str) for name in ("short", "long")]
        producers = [await handle.producer("bench") for handle in handles]
        while producers[1].appended < LONG_STREAM_RECORDS:
            await producers[1].append(*[RECORD] * 100)
        seconds = [[], []]
        for _ in range(101):
            for handle, producer, taken in zip(handles, producers, seconds, strict=True):
                began = time.perf_counter()
                await producer.append(*[RECORD] * 10)
                assert len([record async for record in handle.read(Last(10))]) == 10
                taken.append(time.perf_counter() - began)
    short, long = map(statistics.median, seconds)
    report(
        f"{sql_url.partition(':')[0]}: an append and a read take {short * 1000:.2f} ms on a new "
        f"stream, and {long * 1000:.2f} ms after {LONG_STREAM_RECORDS:,} records"
    )
    assert long <= MAX_SLOWDOWN * short
