"""Calls to an endpoint that names a URL."""

import asyncio
import contextlib
import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from temporalio.api.nexus.v1 import Request
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.nexus.across import EXPECTED, Order, call_across, create_endpoint
from tests.nexus.servers import http_server
from tests.scenarios.catalogue import LIMITS
from tests.scenarios.nexus_by_hand import exchange
from tests.scenarios.stage import outline
from tt_persist import Server, StartupError
from tt_persist._api.nexus.content import JSON
from tt_persist._api.nexus.failures import is_retryable
from tt_persist._cluster.dependencies import Dependencies, HttpUrls
from tt_persist._cluster.nexus_http import call_url
from tt_persist._runtime.deadlines import deadline
from tt_persist._server.outbound import open_outbound

START = Request(start_operation={"service": "shop", "operation": "pay", "callback": "replaced"})
PUBLIC = HttpUrls(public="https://example.com/temporal", local="http://127.0.0.1:1")


async def call(url, request=START, urls=PUBLIC, allowed="http://127.0.0.1:*", seconds=30):
    async with open_outbound([allowed]) as outbound:
        unused = dict.fromkeys(("history", "matching", "clock", "new_id"))
        deps = Dependencies(limits=LIMITS, outbound=outbound, http_urls=urls, **unused)
        deadline.set(asyncio.get_running_loop().time() + seconds)
        return await call_url(deps, url, request)


@contextlib.asynccontextmanager
async def replying(**response):
    """Yields a handler's URL, and the requests that it gets."""
    requests = []

    async def handle(request):
        requests.append(request)
        return web.Response(**response)

    async with RawTestServer(handle) as server:
        yield str(server.make_url("/base")), requests


async def order_from(server, shop, case):
    """Returns the handle of a workflow that has called the shop's URL, and has ended."""
    client = await Client.connect(server.address)
    endpoint = await create_endpoint(client, {"external": {"url": str(shop.make_url("/"))}})
    runner, arguments = UnsandboxedWorkflowRunner(), [endpoint.spec.name, case]
    async with Worker(client, task_queue="q", workflows=[Order], workflow_runner=runner):
        order = await client.start_workflow(Order.run, args=arguments, id="order", task_queue="q")
        await order.result()
    return order


async def test_one_server_calls_another():
    async with http_server() as caller, http_server() as handler:
        assert await call_across(caller.address, handler.address, handler.http_url) == EXPECTED


@pytest.mark.parametrize("year", ["0001", "2020", "9999"])
async def test_a_handler_completes_its_operation_once_and_even_before_it_replies(year):
    replies = []

    async def handle(request):
        path = request.query["callback"].removeprefix(PUBLIC.public)
        headers = {
            "Temporal-Callback-Token": request.headers["Nexus-Callback-Temporal-Callback-Token"],
            "Nexus-Operation-State": "succeeded",
            "Nexus-Operation-Token": "t",
            "Nexus-Operation-Start-Time": f"Fri, 31 Dec {year} 00:00:00 GMT",
            "Nexus-Operation-Close-Time": f"{year}-12-31T00:00:00Z",
            "Content-Type": JSON,
        }
        for body in (bytes(LIMITS.payload_bytes), b'"paid"', b'"paid again"'):
            replies.append((await exchange(server.http_url + path, body, headers)).status)
        replied.set()
        return web.json_response({"token": "t", "state": "running"}, status=201)

    replied = asyncio.Event()
    async with http_server(public_http_url=PUBLIC.public) as server, RawTestServer(handle) as shop:
        paid = await (await order_from(server, shop, "now:echo")).result()
        await replied.wait()
    assert (paid, replies) == ("paid", [400, 200, 404])


async def test_a_completion_does_not_overtake_the_answer_to_the_cancellation_that_caused_it():
    callback, completions = {"Nexus-Operation-State": "canceled", "Content-Type": JSON}, []

    async def handle(request):
        if token := request.headers.get("Nexus-Callback-Temporal-Callback-Token"):
            callback["Temporal-Callback-Token"] = token
            return web.json_response({"token": "t", "state": "running"}, status=201)
        completion = exchange(f"{server.http_url}/nexus/callback", b"{}", callback)
        completions.append(asyncio.create_task(completion))
        await asyncio.wait(completions, timeout=0.1)
        return web.Response(status=202)

    async with http_server() as server, RawTestServer(handle) as shop:
        order = await order_from(server, shop, "later:wait")
        assert [(await each).status for each in completions] == [200]
        events = outline((await order.fetch_history()).events).split()
    assert [each.removeprefix("NexusOperation") for each in events if "Cancel" in each] == [
        "CancelRequested",
        "CancelRequestCompleted",
        "Canceled",
    ]


@pytest.mark.parametrize(
    ("urls", "callback"),
    [
        (PUBLIC, "https://example.com/temporal/nexus/callback"),
        (HttpUrls(local=PUBLIC.local), "http://127.0.0.1:1/nexus/callback"),
    ],
)
async def test_a_handler_is_told_where_to_call_back(urls, callback):
    async with replying(body=b"paid") as (url, requests):
        outcome = await call(url, urls=urls)
    assert outcome.response.start_operation.sync_success.payload.data == b"paid"
    assert [(each.path, each.query["callback"]) for each in requests] == [
        ("/base/shop/pay", callback)
    ]
    assert START.start_operation.callback == "replaced"


async def test_without_an_address_a_start_waits_for_the_operator_and_a_cancel_goes():
    cancel = Request(cancel_operation={"service": "s", "operation": "o", "operation_token": "t"})
    async with replying(status=202) as (url, requests):
        failure = (await call(url, urls=HttpUrls())).failure
        assert ("--public-http-url" in failure.message, is_retryable(failure)) == (True, True)
        assert (await call(url, cancel, HttpUrls())).response.HasField("cancel_operation")
    assert [each.path for each in requests] == ["/base/s/o/cancel"]


@pytest.mark.parametrize(
    ("response", "text", "retryable"),
    [
        ({"status": 307, "headers": {"Location": "/moved"}}, '"307 Temporary Redirect"', True),
        ({"status": 201, "text": "{}", "content_type": "application/json"}, "needs a token", True),
        ({"status": 424, "text": "oops"}, "invalid content type", True),
        ({"body": bytes(100_000)}, "replied with over", False),
    ],
)
async def test_an_unusable_reply_is_a_failure_of_the_call(response, text, retryable):
    async with replying(**response) as (url, requests):
        failure = (await call(url)).failure
    assert text in failure.message
    assert (failure.application_failure_info.type, len(requests)) == ("CallError", 1)
    assert is_retryable(failure) == retryable


async def test_what_may_not_be_sent_is_not_and_is_final():
    smuggling = Request(start_operation=START.start_operation, header={"a": "b\r\nc: d"})
    async with replying() as (url, requests):
        outcomes = [await call(url, allowed="https://127.0.0.1:*"), await call(url, smuggling)]
    assert requests == []
    for outcome, text in zip(outcomes, ("does not allow", "control character"), strict=True):
        assert text in outcome.failure.message
        assert not is_retryable(outcome.failure)


async def test_a_silent_handler_times_out_and_a_dead_one_is_tried_again():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        failure = (await call(url)).failure
        assert url.removeprefix("http://") in failure.message
        assert is_retryable(failure)
        listener.listen()
        assert (await call(url, seconds=0.05)).timed_out


@pytest.mark.parametrize("url", ["", "example.com", "ftp://example.com", "https://example.com/?a"])
async def test_a_bad_public_url_stops_the_server(url):
    with pytest.raises(StartupError, match="bad public HTTP URL"):
        await Server("memory://", public_http_url=url).__aenter__()
