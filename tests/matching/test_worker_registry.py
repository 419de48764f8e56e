"""The worker registry's limits, expiry and hosts. The scenarios cover what Temporal also does."""

import asyncio
import random
from collections import Counter
from datetime import timedelta

import pytest
from temporalio import activity
from temporalio.api.enums.v1 import WorkerStatus
from temporalio.api.worker.v1 import WorkerHeartbeat
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Worker

import tt_persist
from tests.cluster.nodes import ALL_ROLES, running
from tests.matching.virtual_time import in_virtual_time
from tests.rpc.waiting import eventually
from tt_persist._api.errors import InvalidArgument, NotFound
from tt_persist._api.limits import KIB, MIB, Limits
from tt_persist._cluster.workers import registry_of
from tt_persist._roles.matching.workers.heartbeats import EXPIRY_SECONDS, Heartbeats
from tt_persist._server.node import Node

SHUTDOWN = WorkerStatus.WORKER_STATUS_SHUTDOWN


def worker(key, size_bytes=0, **fields):
    return WorkerHeartbeat(worker_instance_key=key, worker_identity="x" * size_bytes, **fields)


def held(heartbeats, namespace_id):
    return [WorkerHeartbeat.FromString(data) for data in heartbeats.after(namespace_id, "", 10**6)]


def keys(workers):
    return [each.worker_instance_key for each in workers]


def record(application, *workers):
    return application.call("RecordWorkerHeartbeat", worker_heartbeat=workers)


async def listed(application, query=""):
    return keys((await application.call("ListWorkers", query=query)).workers)


def test_the_fullest_namespace_loses_the_worker_that_it_heard_from_longest_ago():
    heartbeats = Heartbeats(Limits(registered_workers=4))
    heartbeats.record("quiet", [worker("q")], 0)
    heartbeats.record("busy", map(worker, "abcad"), 1)
    assert keys(held(heartbeats, "busy")) == ["a", "c", "d"]
    heartbeats.record("quiet", [worker("r")], 2)
    assert keys(held(heartbeats, "busy")) == ["a", "d"]
    assert keys(held(heartbeats, "quiet")) == ["q", "r"]


@pytest.mark.parametrize("seed", range(5))
def test_the_limits_hold_and_a_namespace_within_its_share_loses_nothing(seed):
    draw = random.Random(seed)
    heartbeats = Heartbeats(Limits(registered_workers=60, registered_workers_bytes=30 * KIB))
    modest = [worker(f"{number:02}", 400) for number in range(20)]
    heartbeats.record("modest", modest, 0)
    for now in range(200):
        name, size_bytes = draw.choice((("many", 0), ("large", draw.randrange(8 * KIB))))
        batch = [
            worker(str(draw.randrange(200)), size_bytes, status=draw.choice((1, 1, 1, SHUTDOWN)))
            for _ in range(draw.randrange(30))
        ]
        heartbeats.record(name, batch, now)
        everyone = [each for name in ("modest", "many", "large") for each in held(heartbeats, name)]
        assert len(everyone) <= 60
        assert sum(each.ByteSize() for each in everyone) <= 30 * KIB
        assert held(heartbeats, "modest") == modest


@in_virtual_time
async def test_a_worker_expires_unless_it_heartbeats():
    async with running(ALL_ROLES) as application:
        await record(application, worker("alive"), worker("dead"))
        await asyncio.sleep(EXPIRY_SECONDS - 1)
        await record(application, worker("alive"))
        assert await listed(application) == ["alive", "dead"]
        await asyncio.sleep(1)
        assert await listed(application) == ["alive"]
        with pytest.raises(NotFound):
            await application.call("DescribeWorker", worker_instance_key="dead")


@in_virtual_time
async def test_workers_are_counted_and_come_in_pages_that_a_client_can_take():
    async with running(ALL_ROLES) as application:
        small = [worker(f"small-{number:04}", task_queue="small") for number in range(2500)]
        large = [worker(f"large-{number:02}", 60 * KIB) for number in range(50)]
        await record(application, *small, *large)
        for query, count in (("", 2550), ("not taskqueue IN ('small', 'other')", 50)):
            assert (await application.call("CountWorkers", query=query)).count == count
        seen, token = Counter(), b""
        while True:
            page = await application.call("ListWorkers", next_page_token=token)
            assert page.ByteSize() < 4 * MIB
            seen.update(keys(page.workers))
            if not (token := page.next_page_token):
                break
        assert seen == Counter(keys(small + large))


@in_virtual_time
async def test_bad_input_is_refused_with_its_cause():
    async with running(ALL_ROLES) as application:
        for query, cause in {
            "Colour = 'red'": "'Colour' is not one of WorkerInstanceKey",
            "StartTime > 'noon'": "'noon' is not a value for StartTime",
            "TaskQueue = ": "the query ends too soon",
            "TaskQueue = 'q' ORDER BY StartTime": "give only a filter",
        }.items():
            with pytest.raises(InvalidArgument, match=cause):
                await listed(application, query)
        for workers, cause in (
            ([worker("fine"), worker("")], "WorkerInstanceKey is not set"),
            ([worker("k" * 1001)], "WorkerInstanceKey length exceeds limit"),
            ([worker("huge", 64 * KIB)], "worker huge exceeds the limit of 65,536 bytes"),
            ([worker("k")] * 10_001, "at most 10,000"),
        ):
            with pytest.raises(InvalidArgument, match=cause):
                await record(application, *workers)
        await application.call("ShutdownWorker", worker_heartbeat=worker("huge", 64 * KIB))
        assert await listed(application) == []


@in_virtual_time
async def test_a_namespace_that_moves_and_comes_back_has_no_stale_workers():
    async with running(["frontend"], ["matching"]) as application:
        deps, target = application.nodes[0].deps, registry_of(application.namespace.id)
        await record(application, worker("leaves"), worker("stays"))
        first_owner, joined = deps.membership.placement.owner("matching", target), []
        while deps.membership.placement.owner("matching", target) == first_owner:
            joined.append(node := Node(deps))
            await node.add("matching")
            await node.start()
        await record(application, worker("stays"), worker("leaves", status=SHUTDOWN))
        assert await listed(application) == ["stays"]
        for node in joined:
            await node.stop()
        assert await listed(application) == []
        await record(application, worker("stays"))
        assert await listed(application) == ["stays"]


@in_virtual_time
async def test_a_shutdown_does_not_wait_for_a_registry_that_is_away():
    async with running(["frontend"]) as application, asyncio.timeout(2):
        response = await application.call("ShutdownWorker", worker_heartbeat=worker("last"))
        assert response == api.ShutdownWorkerResponse()


@activity.defn
async def idle() -> None:
    pass


async def test_an_sdks_worker_is_listed_and_shuts_down_without_a_warning(capfd):
    runtime = Runtime(telemetry=TelemetryConfig(), worker_heartbeat_interval=timedelta(seconds=1))
    async with tt_persist.Server("memory://") as server:
        client = await Client.connect(server.address, runtime=runtime)

        async def with_status(status):
            query = f"TaskQueue = 'q' AND SdkName = 'temporal-python' AND Status = '{status}'"
            request = api.ListWorkersRequest(namespace="default", query=query)
            return (await client.workflow_service.list_workers(request)).workers

        async with Worker(client, task_queue="q", activities=[idle]):
            [shown] = await eventually(lambda: with_status("Running"))
        assert keys(await with_status("ShuttingDown")) == [shown.worker_instance_key]
    assert "WARN" not in "".join(capfd.readouterr())  # The SDK's core writes its own log.
