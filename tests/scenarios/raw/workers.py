"""The worker registry. Scenarios share a namespace, so each looks only at its own task queue."""

from tests.scenarios.by_hand import raw_scenario

NOON = 1_700_049_600
"""2023-11-15T12:00:00Z."""


def heartbeat(stage, name, **fields):
    return {
        "worker_instance_key": f"{stage.name}/{name}",
        "worker_identity": name,
        "task_queue": stage.name,
        "status": "WORKER_STATUS_RUNNING",
        "start_time": {"seconds": NOON},
        "heartbeat_time": {"seconds": NOON + 60},
    } | fields


def record(stage, *heartbeats):
    return stage.call("RecordWorkerHeartbeat", worker_heartbeat=heartbeats)


def describe(stage, name):
    return stage.call("DescribeWorker", worker_instance_key=f"{stage.name}/{name}")


def list_call(stage, query="", **fields):
    query = f"TaskQueue = '{stage.name}'" + (f" AND ({query})" if query else "")
    # Without a page size, Temporal does not sort them.
    return stage.call("ListWorkers", **{"query": query, "page_size": 100} | fields)


def names(page):
    return "".join(worker.worker_identity for worker in page.workers)


@raw_scenario
async def the_last_heartbeat_is_listed_and_described(stage):
    details = {
        "host_info": {"host_name": "rack", "process_id": "7", "worker_grouping_key": "group"},
        "deployment_version": {"deployment_name": "shop", "build_id": "1.0"},
        "sdk_name": "by-hand",
        "sdk_version": "2",
        "plugins": [{"name": "tracing"}],
        "drivers": [{"type": "s3"}],
        "activity_task_slots_info": {"current_used_slots": 3},
    }
    await record(stage, heartbeat(stage, "a", total_sticky_cache_hit=1), heartbeat(stage, "b"))
    await record(stage, heartbeat(stage, "a", **details))
    last = (await describe(stage, "a")).worker_info.worker_heartbeat
    assert (last.activity_task_slots_info.current_used_slots, last.total_sticky_cache_hit) == (3, 0)
    page = await list_call(stage)
    assert names(page) == "ab"
    assert (page.workers[0].host_name, page.workers_info[0].worker_heartbeat) == ("rack", last)
    await describe(stage, "c").refused("NOT_FOUND", "not found")


@raw_scenario
async def workers_are_filtered(stage):
    await record(
        stage,
        heartbeat(stage, "a", host_info={"host_name": "rack-1"}, sdk_name="go", sdk_version="1"),
        heartbeat(
            stage,
            "b",
            host_info={"host_name": "rack-2"},
            deployment_version={"deployment_name": "shop", "build_id": "1.0"},
            start_time={"seconds": NOON + 1},
        ),
        heartbeat(stage, "c", status="WORKER_STATUS_SHUTTING_DOWN", heartbeat_time=None),
    )
    for query, expected in {
        f"WorkerInstanceKey = '{stage.name}/b'": "b",
        "WorkerIdentity != 'b'": "ac",
        "HostName STARTS_WITH 'rack'": "ab",
        "HostName NOT STARTS_WITH 'rack-1'": "bc",
        "DeploymentName = 'shop' AND BuildId = '1.0'": "b",
        "DeploymentName != 'shop'": "ac",
        "BuildId IS NULL": "ac",
        "SdkName IS NOT NULL OR SdkVersion = '9'": "a",
        "WorkerStatus = 'Running'": "ab",
        "Status = 'ShuttingDown'": "c",
        "StartTime > '2023-11-15T12:00:00Z'": "b",
        "StartTime <= '2023-11-15T12:00:00Z'": "ac",
        "HeartbeatTime BETWEEN '2023-11-15T12:00:00Z' AND '2023-11-15T12:01:00Z'": "ab",
        "HeartbeatTime IS NULL": "c",
    }.items():
        assert names(await list_call(stage, query)) == expected, query


@raw_scenario
async def pages_go_on_after_a_worker_that_has_left(stage):
    await record(stage, *(heartbeat(stage, name) for name in "dbeac"))
    page = await list_call(stage, page_size=2)
    assert names(page) == "ab"
    await record(stage, heartbeat(stage, "b", status="WORKER_STATUS_SHUTDOWN"))
    page = await list_call(stage, page_size=3, next_page_token=page.next_page_token)
    assert (names(page), page.next_page_token) == ("cde", b"")
    await list_call(stage, next_page_token=b"?").refused("INVALID_ARGUMENT", "next_page_token")


@raw_scenario
async def a_shutdown_brings_the_last_heartbeat(stage):
    await record(stage, heartbeat(stage, "a"), heartbeat(stage, "b"))
    for name, status in (("a", "SHUTDOWN"), ("b", "SHUTTING_DOWN")):
        last = heartbeat(stage, name, status=f"WORKER_STATUS_{status}")
        await stage.call("ShutdownWorker", sticky_task_queue=stage.name, worker_heartbeat=last)
    assert names(await list_call(stage)) == "b"
    assert names(await list_call(stage, "Status = 'ShuttingDown'")) == "b"
    await describe(stage, "a").refused("NOT_FOUND")


@raw_scenario
async def remote_configuration_is_not_implemented(stage):
    for method in ("FetchWorkerConfig", "UpdateWorkerConfig"):
        error = await stage.call(method).unrecorded.code()
        assert stage.note(method, error.name) == "UNIMPLEMENTED"
