"""Loads in which one client asks for far more than its share. Each call is one round."""

import asyncio
import base64
import contextlib
import json
import os
import socket
import uuid
from urllib.parse import urlsplit

import aiohttp
import asyncpg
from temporalio.api.common.v1 import Payloads
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.service import GrpcCompression, PayloadLimitsConfig, RPCError, RPCStatusCode

import tt_persist
from benchmarks.driver import Driver
from benchmarks.scale import scaled
from tests.scenarios import commands

LARGE_BYTES = 1_900_000
_HOLD_SECONDS = 8
_LONG_TASK = commands.duration(120)


def connect(address, compression=GrpcCompression.NONE):
    # Compressing random payloads would make the client the bottleneck.
    quiet = PayloadLimitsConfig(payloads_warn_size=2 * LARGE_BYTES)
    return Client.connect(address, grpc_compression=compression, payload_limits=quiet)


class Scene:
    """What a load acts on. `leftovers` holds its waiting calls and sockets until the last round."""

    def __init__(self, client, http_url, database_url, leftovers):
        self.client, self.service = client, client.workflow_service
        self.http_url, self.database_url, self.leftovers = http_url, database_url, leftovers

    async def begin(self):
        """Start a workflow on a queue of its own. Return the queue's driver and the first task."""
        driver = Driver(self.client)
        await driver.start(workflow_task_timeout=_LONG_TASK)
        return driver, await driver.next_workflow_task()

    def handle(self, task):
        return self.client.get_workflow_handle(task.workflow_execution.workflow_id)

    async def describe(self, task):
        return (await self.handle(task).describe()).raw_description

    def keep_going(self, work):
        self.leftovers.callback(asyncio.create_task(work).cancel)


def _random(size_bytes):
    return Payloads(payloads=[{"data": os.urandom(size_bytes)}])


async def _until(is_so):
    async with asyncio.timeout(120):
        while not await is_so():
            await asyncio.sleep(0.5)


async def _refused(call):
    try:
        await call
    except RPCError as error:
        assert error.status == RPCStatusCode.INVALID_ARGUMENT, error
    else:
        raise AssertionError("the call was not refused")


async def signals_to_a_closing_workflow(scene):
    driver, task = await scene.begin()
    await scene.handle(task).signal("unhandled")
    await _refused(driver.decide(task, commands.complete()))
    # While a worker holds the task that follows a refused close, the workflow takes no signals.
    closing = await driver.next_workflow_task()
    signals = [commands.signal_external(closing.workflow_execution.workflow_id)] * scaled(1700)
    senders = [await scene.begin() for _ in range(3)]
    for driver, task in senders:
        await driver.decide(task, *signals)
    await asyncio.sleep(_HOLD_SECONDS)
    assert (await scene.describe(closing)).pending_workflow_task.HasField("started_time")
    for _, task in senders:
        await scene.handle(task).terminate()


async def activities_on_busy_queues(scene):
    async def work_slowly(worker):
        while True:
            await worker.echo_next_activity()
            await asyncio.sleep(1)

    workers = [Driver(scene.client) for _ in range(20)]
    async with asyncio.TaskGroup() as group:
        working = [group.create_task(work_slowly(worker)) for worker in workers]
        driver, task = await scene.begin()
        await driver.decide(
            task,
            *(
                commands.activity(str(number), task_queue=workers[number % 20].queue)
                for number in range(scaled(2000))
            ),
        )
        await asyncio.sleep(_HOLD_SECONDS)
        for each in working:
            each.cancel()


async def cancelling_children(scene):
    driver, task = await scene.begin()
    names = [uuid.uuid4().hex for _ in range(scaled(2000))]

    async def has_events(per_child):
        length = (await scene.describe(task)).workflow_execution_info.history_length
        return length > per_child * len(names)

    await driver.decide(task, *(commands.child(name, task_queue={"name": "-"}) for name in names))
    await _until(lambda: has_events(2))
    await driver.decide(await driver.next_workflow_task(), *map(commands.cancel_external, names))
    await _until(lambda: has_events(4))


async def http_appends_of_empty_records(scene):
    body = b'{"producerId":"bench","records":[%s]}' % b",".join([b"{}"] * 1_300_000)
    path = "/namespaces/default/streams/empty"
    async with aiohttp.ClientSession(scene.http_url) as http:
        await http.put(path)
        for _ in range(scaled(10)):
            async with http.post(f"{path}/append", data=_streamed(body)) as response:
                assert response.status in (400, 413), await response.text()


async def _streamed(body):
    yield body


async def closed_runs_with_large_activities(scene):
    driver, given = Driver(scene.client, "large-activities"), _random(58_000)
    for _ in range(scaled(40)):
        await driver.start()
        task = await driver.next_workflow_task()
        await driver.decide(
            task,
            *(commands.activity(str(n), task_queue=driver.queue, input=given) for n in range(64)),
        )
        await driver.echo_next_activity()
        await driver.decide(await driver.next_workflow_task(), commands.complete())


async def refused_completions(scene):
    marker = commands.marker(value={"payloads": _random(LARGE_BYTES).payloads})
    for _ in range(scaled(134)):
        driver, task = await scene.begin()
        await _refused(driver.decide(task, marker, commands.timer(timer_id="")))


async def concurrent_large_starts(scene):
    await _start_together(scene.client, _random(LARGE_BYTES))


async def concurrent_compressed_starts(scene):
    client = await connect(scene.client.service_client.config.target_host, GrpcCompression.GZIP)
    await _start_together(client, Payloads(payloads=[{"data": b"x" * LARGE_BYTES}]))


async def _start_together(client, given):
    """Start workflows at once. Each must succeed, with no more retries than the SDK's own."""
    driver = Driver(client)
    await asyncio.gather(*(driver.start(input=given) for _ in range(scaled(300))))


async def large_starts_in_the_outbox(scene):
    url, _, schema = scene.database_url.rpartition("schema=")
    outbox, given = tt_persist.AsyncOutbox(schema=schema), os.urandom(LARGE_BYTES)
    connection = await asyncpg.connect(url[:-1])
    scene.leftovers.push_async_callback(connection.close)
    async with connection.transaction():
        for _ in range(scaled(300)):
            await outbox.start_workflow(
                connection, "Bench", given, id=uuid.uuid4().hex, task_queue="-"
            )

    async def is_empty():
        return not await connection.fetchval(f"SELECT count(*) FROM {schema}.tt_outbox")

    await _until(is_empty)


async def clients_awaiting_results(scene):
    driver, given = Driver(scene.client), _random(LARGE_BYTES)
    for _ in range(scaled(70)):
        name, _ = await driver.start()
        scene.keep_going(scene.client.get_workflow_handle(name).result())
        signal = api.SignalWorkflowExecutionRequest(
            namespace="default",
            workflow_execution={"workflow_id": name},
            signal_name="large",
            input=given,
        )
        await scene.service.signal_workflow_execution(signal, retry=True)


async def followers_that_stop_reading(scene):
    path = f"/namespaces/default/streams/{uuid.uuid4().hex}"
    encoding, data = (base64.b64encode(each).decode() for each in (b"raw", os.urandom(500_000)))
    record = {"body": {"metadata": {"encoding": encoding}, "data": data}}
    batch = {"producerId": "bench", "records": [record]}
    async with aiohttp.ClientSession(scene.http_url, raise_for_status=True) as http:
        await http.put(path)
        for _ in range(40):
            await http.post(f"{path}/append", data=json.dumps(batch))
    address, loop = urlsplit(scene.http_url), asyncio.get_running_loop()
    request = f"GET {path}/follow?offset=0 HTTP/1.1\r\nHost: {address.netloc}\r\n\r\n".encode()
    for _ in range(scaled(60)):
        follower = scene.leftovers.enter_context(socket.socket())
        follower.setblocking(False)
        await loop.sock_connect(follower, (address.hostname, address.port))
        await loop.sock_sendall(follower, request)
        with contextlib.suppress(ConnectionResetError):  # The server may drop it at any time.
            assert await loop.sock_recv(follower, 12) == b"HTTP/1.1 200"
    await asyncio.sleep(3)
