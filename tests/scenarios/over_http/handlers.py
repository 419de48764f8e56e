"""What passes between a Nexus caller over HTTP and a worker."""

import asyncio

from temporalio.api.common.v1 import Payload
from temporalio.api.operatorservice.v1 import CreateNexusEndpointRequest

from tests.scenarios.by_hand import EMPTY_POLL_SECONDS, raw_scenario
from tests.scenarios.catalogue import LIMITS
from tests.scenarios.nexus_by_hand import WHOLE_FAILURES, Posted, post, queue_path, take
from tests.scenarios.stage import NAMESPACE, OTHER_NAMESPACE, eventually
from tests.scenarios.versioned import NEXUS_TASKS, WORKFLOWS, Build
from tt_persist._api.nexus import timeouts

JSON = {"Content-Type": "application/json"}
LINK = {"url": "https://example.com/orders/7?page=2", "type": "shop.Order"}
LINK_HEADER = '<https://example.com/orders/7?page=2>; type="shop.Order"'
OLD_FAILURE = {"message": "no stock", "metadata": {"k": "v"}, "details": b'{"left":0}'}
CAUSE = {"message": "no stock", "application_failure_info": {"type": "Sold", "non_retryable": True}}
RETRYABLE = "NEXUS_HANDLER_ERROR_RETRY_BEHAVIOR_RETRYABLE"
NON_RETRYABLE = "NEXUS_HANDLER_ERROR_RETRY_BEHAVIOR_NON_RETRYABLE"
NO_SUCH_ID = "00000000-0000-4000-8000-000000000007"


@raw_scenario
async def a_start_reaches_the_worker_whole(stage):
    headers = JSON | {
        "Nexus-Request-Id": "request-1",
        "Nexus-Callback-Secret": "s3",
        "Nexus-Link": f"{LINK_HEADER}, <temporal:///other>; kind=x; type=other/2",
        "Colour": "rouge foncé",
        "Request-Timeout": "30s",
        "Operation-Timeout": "2m",
        "X-Forwarded-For": "127.0.0.2",
    }
    path = "/the%20shop/pay%3F?callback=http%3A%2F%2Flocalhost%2Fdone%3Fa%3D1"
    posted = post(stage, path, b'{"sum":3}', headers)
    task = await take(stage)
    start = task.request.start_operation
    assert (start.service, start.operation, start.request_id) == ("the shop", "pay?", "request-1")
    assert (start.callback, start.callback_header) == (
        "http://localhost/done?a=1",
        {"secret": "s3"},
    )
    assert [link.type for link in start.links] == ["shop.Order", "other/2"]
    assert task.request.header["colour"] == "rouge foncé"
    assert 15 < timeouts.read(task.timeouts["request-timeout"]) <= 29
    assert 100 < timeouts.read(task.timeouts["operation-timeout"]) <= 120
    await task.started(sync_success={"payload": start.payload, "links": [LINK]})
    reply = await posted
    assert reply == (
        200,
        {"content-type": "application/json", "nexus-link": LINK_HEADER},
        {"sum": 3},
    )
    await task.started(sync_success={}).refused("NOT_FOUND", "not found or already expired")


@raw_scenario
async def content_becomes_a_payload_and_comes_back(stage):
    whole = Payload(metadata={"encoding": b"binary/encrypted"}, data=b"\0\1").SerializeToString()
    for content, body, encoding in (
        ({}, b"", b"binary/null"),
        ({"type": "application/octet-stream"}, b"\xff", b"binary/plain"),
        ({"type": 'application/x-protobuf; message-type="a.B"'}, b"\x08\x01", b"binary/protobuf"),
        (
            {"type": 'application/json; format=protobuf; message-type="a.B"'},
            b"{}",
            b"json/protobuf",
        ),
        ({"type": "application/x-temporal-payload"}, whole, b"binary/encrypted"),
        ({"type": "application/json; charset=utf-16"}, b"1", b"unknown/nexus-content"),
        ({"type": "application/x-protobuf"}, b"", b"unknown/nexus-content"),
        ({"language": "fr", "type": "text/plain"}, b"oui", b"unknown/nexus-content"),
    ):
        headers = {f"content-{name}": value for name, value in content.items()}
        posted = post(stage, body=body, headers=headers)
        task = await take(stage)
        payload = task.request.start_operation.payload
        assert payload.metadata["encoding"] == encoding
        await task.started(sync_success={"payload": payload})
        assert await posted == (200, headers, body)


@raw_scenario
async def an_asynchronous_operation_is_started_and_cancelled(stage):
    for started in ({"operation_token": "t/1", "links": [LINK]}, {"operation_id": "t/1"}):
        posted = post(stage)
        await (await take(stage)).started(async_success=started)
        reply = await posted
        assert (reply.status, reply.body) == (201, {"state": "running", "token": "t/1"})
    for path, headers in (
        ("/cancel", {"Nexus-Operation-Token": "t1", "Colour": "red"}),
        ("/cancel?token=t1", {}),
        ("/t1/cancel", {}),
    ):
        posted = post(stage, f"/shop/pay{path}", headers=headers)
        task = await take(stage)
        assert task.request.cancel_operation.operation_token == "t1"
        await task.complete(cancel_operation={})
        assert await posted == (202, {}, b"")


@raw_scenario
async def an_operation_fails_in_each_form(stage):
    cancelled = {"message": "stopped", "canceled_failure_info": {}, "cause": CAUSE}
    for headers in ({}, WHOLE_FAILURES):
        for variant, state, message in (
            ({"failure": CAUSE}, "failed", "no stock"),
            ({"failure": cancelled}, "canceled", "stopped"),
            *(
                (
                    {"operation_error": {"operation_state": each, "failure": OLD_FAILURE}},
                    each,
                    "no stock",
                )
                for each in ("failed", "canceled")
            ),
        ):
            posted = post(stage, headers=headers)
            task = await take(stage)
            assert task.request.capabilities.temporal_failure_responses == bool(headers)
            await task.started(**variant)
            reply = await posted
            assert (reply.status, reply.headers["nexus-operation-state"]) == (424, state)
            assert (reply.body["cause"] if headers else reply.body)["message"] == message


@raw_scenario
async def a_handler_error_has_its_status(stage):
    for error_type, status, behavior, retryable in (
        ("BAD_REQUEST", 400, RETRYABLE, "true"),
        ("UNAUTHENTICATED", 401, 0, None),
        ("UNAUTHORIZED", 403, 0, None),
        ("NOT_FOUND", 404, 0, None),
        ("REQUEST_TIMEOUT", 408, 0, None),
        ("CONFLICT", 409, 0, None),
        ("RESOURCE_EXHAUSTED", 429, 0, None),
        ("INTERNAL", 500, NON_RETRYABLE, "false"),
        ("NOT_IMPLEMENTED", 501, 0, None),
        ("UNAVAILABLE", 503, 0, None),
        ("UPSTREAM_TIMEOUT", 520, 0, None),
        ("OF_ITS_OWN", 500, 0, None),
    ):
        posted = post(stage)
        info = {"type": error_type, "retry_behavior": behavior}
        await (await take(stage)).fail(
            failure={"message": "no", "nexus_handler_failure_info": info}
        )
        reply = await posted
        assert (reply.status, reply.headers.get("nexus-request-retryable")) == (status, retryable)


@raw_scenario
async def a_handler_error_is_passed_on_in_each_form(stage):
    failure = {"message": "no", "nexus_handler_failure_info": {"type": "NOT_FOUND"}, "cause": CAUSE}
    error = {"error_type": "NOT_FOUND", "failure": OLD_FAILURE, "retry_behavior": RETRYABLE}
    for path in ("/shop/pay", "/shop/pay/cancel?token=t"):
        for headers in ({}, WHOLE_FAILURES):
            for answer in ({"failure": failure}, {"error": error}):
                posted = post(stage, path, headers=headers)
                await (await take(stage)).fail(**answer)
                reply = await posted
                cause = reply.body["cause"] if headers else reply.body
                assert (reply.status, cause["message"]) == (404, "no stock")


@raw_scenario
async def a_bad_answer_is_refused_and_the_task_waits_on(stage):
    posted = post(stage)
    task = await take(stage)
    not_json = {"details": b"{"}
    for call, text in (
        (lambda: task.started(async_success={"links": [LINK]}), "token in response"),
        (lambda: task.started(async_success={"operation_token": "t" * 4097}), "(4097/4096)"),
        (
            lambda: task.started(
                operation_error={"operation_state": "failed", "failure": not_json}
            ),
            "must be JSON",
        ),
        (lambda: task.fail(error={"failure": not_json}), "must be JSON"),
        (lambda: task.fail(error={"failure": {"details": b"NaN"}}), "must be JSON"),
        (lambda: task.fail(failure=CAUSE), "NexusHandlerFailureInfo"),
        (task.fail, "must contain error or failure"),
        (lambda: task.complete(OTHER_NAMESPACE), "different namespace"),
    ):
        await call().refused("INVALID_ARGUMENT", text)
    await task.complete()
    assert (await posted).body["message"] == "empty outcome"


@raw_scenario
async def a_request_that_no_worker_answers_times_out(stage):
    reply = await post(stage, headers={"Request-Timeout": "1500ms"})
    assert (reply.status, reply.body["message"]) == (520, "upstream timeout")
    queue = {"name": stage.name}
    poll = stage.call("PollNexusTaskQueue", task_queue=queue, timeout=EMPTY_POLL_SECONDS)
    assert not (await poll).task_token


@raw_scenario
async def a_bad_request_is_refused(stage):
    bad = (400, "BAD_REQUEST")
    await post(stage, method="GET").refused(*bad, 'expected POST, got "GET"')
    await post(stage, "/shop/pay/cancel").refused(*bad, "missing operation token")
    await post(stage, headers={"Request-Timeout": "soon"}).refused(*bad, "invalid request timeout")
    for link in ("nothing", "<a>", "<>; type=a", '<a>; type="a b"', "<a>; kind=b"):
        await post(stage, headers={"Nexus-Link": link}).refused(*bad, '"nexus-link" header')
    too_large = bytes(LIMITS.payload_bytes)
    await post(stage, body=too_large, headers=JSON).refused(*bad, "input exceeds size limit")
    garbled = {"Content-Type": "application/x-temporal-payload"}
    await post(stage, body=b"\xff", headers=garbled).refused(*bad)
    for path in ("/shop", "/shop/pay/refund", "/shop/pay/a/b/cancel"):
        await post(stage, path).refused(404, "NOT_FOUND", "not found")
    elsewhere = Posted(stage, f"{queue_path(stage, 'absent')}/shop/pay")
    await elsewhere.refused(404, "NOT_FOUND", 'namespace not found: "absent"')
    await Posted(stage, f"{queue_path(stage, 'n' * 1001)}/shop/pay").refused(*bad, "length exceeds")


@raw_scenario
async def a_bad_completion_is_refused(stage):
    done = {"Nexus-Operation-State": "succeeded"}
    path = f"/namespaces/{NAMESPACE}/nexus/callback"
    for at, headers, text in (
        (path, done, "invalid callback token"),
        ("/nexus/callback", done | {"Temporal-Callback-Token": "x"}, "invalid callback token"),
        (path, {"Nexus-Operation-State": "running"}, 'invalid request operation state: "running"'),
        (path, {"Nexus-Operation-State": "failed"}, "content type"),
        (path, {"Nexus-Operation-State": "canceled"} | JSON, ""),
        (path, done | {"Nexus-Operation-Start-Time": "noon"}, "operation start time header"),
        (path, done | {"Nexus-Operation-Close-Time": "noon"}, "operation close time header"),
        (path, done | {"Nexus-Link": "nothing"}, "link"),
    ):
        await Posted(stage, at, b"", headers).refused(400, "BAD_REQUEST", text)


@raw_scenario
async def an_endpoint_leads_to_its_worker(stage):
    target = {"worker": {"namespace": NAMESPACE, "task_queue": stage.name}}
    request = CreateNexusEndpointRequest(spec={"name": "by-its-id", "target": target})
    endpoint = (await stage.client.operator_service.create_nexus_endpoint(request)).endpoint

    async def is_known():
        posted = Posted(stage, f"{endpoint.url_prefix}/shop/pay/cancel")
        return (await posted.unrecorded).status == 400

    await eventually(is_known)
    posted = Posted(stage, f"{endpoint.url_prefix}/shop/pay")
    task = await take(stage)
    assert task.request.endpoint == "by-its-id"
    await task.started(sync_success={})
    assert await posted == (200, {}, b"")
    absent = Posted(stage, f"/nexus/endpoints/{NO_SUCH_ID}/services/shop/pay")
    await absent.refused(404, "NOT_FOUND", "nexus endpoint not found")


@raw_scenario
async def a_poller_is_listed_and_brings_heartbeats(stage):
    queue, key = {"name": stage.name}, f"{stage.name}/worker"
    heartbeat = {"worker_instance_key": key, "task_queue": stage.name}
    poll = stage.call("PollNexusTaskQueue", task_queue=queue, worker_heartbeat=[heartbeat])

    def describe():
        return stage.call("DescribeTaskQueue", task_queue=queue, task_queue_type=NEXUS_TASKS)

    async def is_seen():
        workers = stage.call("ListWorkers", query=f"TaskQueue = '{stage.name}'")
        return (await describe().unrecorded).pollers and (await workers.unrecorded).workers

    await eventually(is_seen)
    assert [poller.identity for poller in (await describe()).pollers] == ["player"]
    poll.unrecorded.cancel()
    await stage.call("PollNexusTaskQueue").refused("INVALID_ARGUMENT", "taskQueue is not set")


@raw_scenario
async def a_task_goes_to_the_current_version(stage):
    old, new = Build(stage, "old"), Build(stage, "new")
    await asyncio.gather(*(each.join(types=(WORKFLOWS, NEXUS_TASKS)) for each in (old, new)))
    for build in (old, new):
        await build.make_current()
        posted = post(stage)
        task = await take(stage, deployment_options=build.options)
        await task.started(async_success={"operation_token": build.build_id})
        assert (await posted).body["token"] == build.build_id
