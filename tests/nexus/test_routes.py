"""Who may use Nexus's routes and a worker's RPCs, and what bounds them."""

import asyncio
import dataclasses
import gzip
import re

import aiohttp
import pytest
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from tests.frontend.signing import KEY, public_pem, signed
from tests.nexus.across import create_endpoint
from tests.nexus.servers import http_server
from tests.scenarios.catalogue import LIMITS
from tests.scenarios.nexus_by_hand import exchange
from tests.server.processes import spawn
from tt_persist import Access
from tt_persist._api.limits import MIB
from tt_persist._api.tokens import decode_token, encode_token
from tt_persist._api.tokens_pb2 import NexusTaskToken
from tt_persist._cluster.nexus import sign_callback_token
from tt_persist._cluster.nexus_pb2 import CallbackToken

PAY = "/namespaces/default/task-queues/shop/nexus-services/shop/pay"
WORKER = {"worker": {"namespace": "default", "task_queue": "shop"}}


def bearer(*permissions):
    return {"Authorization": f"Bearer {signed(*permissions)}"}


async def take(client):
    request = api.PollNexusTaskQueueRequest(namespace="default", task_queue={"name": "shop"})
    return await client.workflow_service.poll_nexus_task_queue(request)


async def echo(client, task, **fields):
    done = {"sync_success": {"payload": task.request.start_operation.payload}}
    fields = {"namespace": "default", "task_token": task.task_token} | fields
    request = api.RespondNexusTaskCompletedRequest(response={"start_operation": done}, **fields)
    await client.workflow_service.respond_nexus_task_completed(request)


@pytest.fixture
async def guarded(tmp_path):
    (keys := tmp_path / "keys").write_bytes(public_pem(KEY))
    async with http_server(access=Access(jwt_keys=str(keys))) as server:
        admin = signed("temporal-system:admin")
        yield server, await Client.connect(server.address, api_key=admin, tls=False)


async def test_a_start_needs_its_permission_and_the_worker_sees_no_credentials(guarded):
    server, admin = guarded
    endpoint = await create_endpoint(admin, WORKER)
    by_id, may_call = f"{endpoint.url_prefix}/shop/pay", f"{endpoint.spec.name}:call"
    for path in (PAY, by_id, f"{PAY}/cancel?token=t", "/nexus/endpoints/absent/services/a/b"):
        reply = await exchange(server.http_url + path)
        assert (reply.status, reply.body["details"]) == (401, {"type": "UNAUTHENTICATED"})
        assert reply.headers["www-authenticate"] == "Bearer"
    for path, permissions in (
        (PAY, ("default:read", "other:admin", may_call)),
        (by_id, ("default:read", "other:admin", "another:call")),
    ):
        reply = await exchange(server.http_url + path, headers=bearer(*permissions))
        assert (reply.status, reply.body["details"]) == (403, {"type": "UNAUTHORIZED"})
    for path, permission in ((PAY, "default:write"), (by_id, "default:write"), (by_id, may_call)):
        secrets = bearer(permission) | {"Cookie": "session=s", "Proxy-Authorization": "Basic cw=="}
        call = asyncio.create_task(exchange(server.http_url + path, b"1", secrets))
        task = await take(admin)
        assert set(secrets.values()).isdisjoint(task.request.header.values())
        await echo(admin, task)
        assert (await call).body == b"1"


async def test_a_task_token_is_of_no_use_in_another_namespace(guarded):
    server, admin = guarded
    call = asyncio.create_task(exchange(server.http_url + PAY, b"1", bearer("default:write")))
    task = await take(admin)
    stranger = await Client.connect(server.address, api_key=signed("other:admin"), tls=False)
    described = api.DescribeNamespaceRequest(namespace="other")
    token = decode_token(NexusTaskToken, task.task_token)
    token.namespace_id = (
        await admin.workflow_service.describe_namespace(described)
    ).namespace_info.id
    for fields, status in (
        ({}, RPCStatusCode.PERMISSION_DENIED),
        ({"namespace": ""}, RPCStatusCode.PERMISSION_DENIED),
        ({"namespace": "other"}, RPCStatusCode.INVALID_ARGUMENT),
        ({"namespace": "other", "task_token": encode_token(token)}, RPCStatusCode.NOT_FOUND),
    ):
        with pytest.raises(RPCError) as refusal:
            await echo(stranger, task, **fields)
        assert refusal.value.status == status
    await echo(admin, task)
    assert (await call).status == 200


async def test_a_completion_needs_a_writer_of_the_callers_namespace_and_a_signed_token(guarded):
    server, admin = guarded
    await create_endpoint(admin, WORKER)
    described = api.DescribeNamespaceRequest(namespace="default")
    namespace_id = (await admin.workflow_service.describe_namespace(described)).namespace_info.id
    token = CallbackToken(namespace_id=namespace_id, workflow_id="w", run_id=namespace_id)
    headers = {
        "Nexus-Operation-State": "succeeded",
        "Temporal-Callback-Token": sign_callback_token(token, b"not the cluster's key"),
    }
    for path, credentials, status in (
        ("", {}, 401),
        ("", bearer("other:admin", "default:read"), 403),
        ("/namespaces/default", bearer("other:admin"), 403),
        ("/namespaces/other", bearer("other:admin"), 400),
        ("", bearer("default:write"), 400),
    ):
        reply = await exchange(
            f"{server.http_url}{path}/nexus/callback", b"", headers | credentials
        )
        assert reply.status == status, (path, reply)
        assert status != 400 or reply.body["message"] == "invalid callback token"


async def test_another_sites_page_reaches_no_route_and_the_public_name_only_takes_completions():
    async with http_server(public_http_url="https://Temporal.test:8443/base") as server:
        for path, headers, status in (
            (PAY, {"Origin": "http://shop.test"}, 403),
            (PAY, {"Origin": "null"}, 403),
            (PAY, {"Host": "shop.test", "Origin": "http://shop.test"}, 403),
            (PAY, {"Host": "temporal.test:8443"}, 403),
            ("/nexus/callback", {"Host": "shop.test"}, 403),
            ("/nexus/callback", {"Host": "temporal.test:8443", "Origin": "http://shop.test"}, 403),
            ("/nexus/callback", {"Host": "temporal.test:8443"}, 400),
        ):
            reply = await exchange(server.http_url + path, headers=headers)
            assert reply.status == status, (path, headers)
    assert reply.body["message"] == "invalid callback token"


async def test_the_openapi_document_lists_the_routes(guarded):
    server, _ = guarded
    async with aiohttp.ClientSession() as session:
        document = await (await session.get(f"{server.http_url}/openapi.json")).json()
    paths = {path: each["post"] for path, each in document["paths"].items() if "nexus" in path}
    assert len({operation["operationId"] for operation in paths.values()}) == 6
    for path in paths:
        reply = await exchange(server.http_url + re.sub(r"{\w+}", "a", path))
        assert reply.body["details"] == {"type": "UNAUTHENTICATED"}


async def test_a_caller_that_goes_away_takes_its_task_with_it():
    async with http_server() as server:
        client = await Client.connect(server.address)
        gone = asyncio.create_task(exchange(server.http_url + PAY, b"1"))
        task = await take(client)
        gone.cancel()
        await asyncio.wait([gone])
        await exchange(server.http_url + PAY, headers={"Request-Timeout": "20ms"})
        with pytest.raises(RPCError, match="not found or already expired"):
            await echo(client, task)


async def test_an_endpoint_with_a_url_is_not_served():
    async with http_server() as server:
        client = await Client.connect(server.address)
        endpoint = await create_endpoint(client, {"external": {"url": server.http_url}})
        reply = await exchange(f"{server.http_url}{endpoint.url_prefix}/shop/pay")
    assert (reply.status, reply.body["message"]) == (400, "invalid endpoint target")


async def test_bad_requests_are_refused_in_nexuss_terms():
    async with http_server() as server:
        for path, body, headers, text in (
            (f"{PAY}%ff", b"", {}, "not valid UTF-8"),
            (f"{PAY}/cancel?token=%ff", b"", {"Request-Timeout": "1s"}, "not valid UTF-8"),
            (PAY.replace("/shop/nexus", "/%2F_sys%2Fa%2F1/nexus"), b"", {}, "reserved prefix"),
            (PAY, bytes(5 * MIB), {}, "The body is over"),
            (PAY, gzip.compress(bytes(5 * MIB)), {"Content-Encoding": "gzip"}, "The body is over"),
        ):
            reply = await exchange(server.http_url + path, body, headers)
            assert (reply.status, reply.body["details"]) == (400, {"type": "BAD_REQUEST"})
            assert text in reply.body["message"]


async def test_a_large_body_goes_both_ways_under_names_of_any_characters():
    body = bytes(range(256)) * 4096
    async with http_server(limits=None) as server:
        client = await Client.connect(server.address)
        call = asyncio.create_task(exchange(f"{server.http_url}{PAY}%2F%7B%0A%25", body))
        task = await take(client)
        assert task.request.start_operation.operation == "pay/{\n%"
        await echo(client, task)
        assert (await call).body == body


async def test_waiting_starts_are_bounded_and_end_when_the_server_stops():
    async with http_server(limits=dataclasses.replace(LIMITS, long_polls_in_flight=1)) as server:
        calls = [asyncio.create_task(exchange(server.http_url + PAY)) for _ in range(2)]
        (refused,), (waiting,) = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
    assert (refused.result().status, (await waiting).status) == (429, 503)
    assert refused.result().headers["retry-after"] == "1"


async def test_the_development_server_serves_the_routes():
    with spawn("server", "start-dev", "--port=0", "--http-port=0") as process:
        await process.serving()
        reply = await exchange(process.banner("HTTP") + PAY, headers={"Request-Timeout": "10ms"})
    assert (reply.status, reply.body["details"]) == (520, {"type": "UPSTREAM_TIMEOUT"})
