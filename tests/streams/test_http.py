"""Channels and streams over HTTP."""

import base64
import contextlib
import json
import re
import signal
import ssl

import aiohttp
import pytest
from temporalio.client import Client
from temporalio.service import TLSConfig

from tests.frontend.signing import KEY, public_pem, signed
from tests.rpc.certificates import issue
from tests.server.processes import serve
from tests.streams.support import refusal
from tt_persist import Access, Server, StartupError
from tt_persist.streams import StreamClient

DEFAULT = "/namespaces/default"


class Web:
    def __init__(self, session, client, streams):
        self.session, self.client, self.streams = session, client, streams

    async def call(self, verb, path, body=None, **options):
        data = json.dumps(body) if isinstance(body, dict) else body
        async with self.session.request(verb, DEFAULT + path, data=data, **options) as response:
            return response.status, await response.json()

    async def ok(self, *request):
        status, reply = await self.call(*request)
        assert status == 200, reply
        return reply


@contextlib.asynccontextmanager
async def serving(server):
    async with server, aiohttp.ClientSession(server.http_url) as session:
        client = await Client.connect(server.address)
        async with StreamClient(client) as streams:
            yield Web(session, client, streams)


@pytest.fixture
async def web():
    async with serving(Server("memory://", http_port=0)) as web:
        yield web


async def events_of(response):
    fields = {}
    async for line in response.content:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if value:
            fields[name] = value
        else:
            if "data" in fields:
                yield fields
            fields = {}


@pytest.mark.parametrize(
    ("prefix", "owner"),
    [
        ("", None),
        ("/workflows/a%2F%7Bb%7D", "EXECUTION_TYPE_WORKFLOW"),
        ("/workflows/a%2F%7Bb%7D/activities/a%2F%7Bb%7D", "EXECUTION_TYPE_ACTIVITY"),
    ],
)
async def test_the_five_channel_calls(web, prefix, owner):
    await web.client.start_workflow("ByHand", id="a/{b}", task_queue="q")
    path = f"{prefix}/channels/c"
    await web.ok("POST", f"{path}/register", {"listenerId": "me"})
    accepted = await web.ok("POST", f"{path}/notify", {"counter": 3})
    (heard,) = (await web.ok("POST", f"{path}/poll", {"listenerId": "me"}))["notifications"]
    described = await web.ok("GET", path)
    assert accepted == {"sequence": heard["sequence"]}
    assert heard["counter"] == described["state"]["counter"] == "3"
    assert [each["listenerId"] for each in described["listeners"]] == ["me"]
    assert heard.get("linkedTo") == described.get("linkedTo")
    if owner:
        assert (heard["linkedTo"]["type"], heard["linkedTo"]["businessId"]) == (owner, "a/{b}")
        assert (await web.ok("GET", "/channels/c"))["acceptedCount"] == "0"
    assert described["kind"] == f"CHANNEL_KIND_{'LINKED' if owner else 'INDEPENDENT'}"
    await web.ok("POST", f"{path}/unregister", {"listenerId": "me"})
    assert (await web.ok("GET", path))["listeners"] == []


async def test_a_stream_is_followed_as_events_and_resumed(web):
    await web.ok("PUT", "/streams/s", {"retention": {"maxRecords": 10}})
    producer = await web.streams.stream("s", object).producer("p")
    await producer.append("skipped", "one\n\ndata: two")
    url, uid = f"{DEFAULT}/streams/s/follow", (await web.ok("GET", "/streams/s"))["streamUid"]
    async with web.session.get(url, params={"lastN": 1}) as response:
        assert response.content_type == "text/event-stream"
        events = events_of(response)
        first = await anext(events)
        assert (first["id"], json.loads(first["data"])["value"]) == (f"1@{uid}", "one\n\ndata: two")
        await producer.append(b"\xff", topic="bytes")
        second = json.loads((await anext(events))["data"])
        assert (base64.b64decode(second["body"]["data"]), second["topic"]) == (b"\xff", "bytes")
        await producer.finish()
        assert [event async for event in events] == [
            {"id": f"3@{uid}", "event": "end", "data": "{}"}
        ]
    for last_id in (first["id"], "1"):
        async with web.session.get(url, headers={"Last-Event-ID": last_id}) as response:
            assert [event["id"] async for event in events_of(response)] == [f"2@{uid}", f"3@{uid}"]
    async with web.session.get(url, headers={"Last-Event-ID": f"3@{uid}"}) as response:
        assert response.status == 204


async def test_a_follower_of_the_tail_that_reconnects_misses_nothing(web):
    producer = await (await web.streams.create_stream("s", str)).producer("p")
    url = f"{DEFAULT}/streams/s/follow?tail"
    async with web.session.get(url) as response:
        assert await response.content.readuntil(b"\n\n") == b"id: -1\n\n"
    await producer.append("meanwhile")
    async with web.session.get(url, headers={"Last-Event-ID": "-1"}) as response:
        assert json.loads((await anext(events_of(response)))["data"])["value"] == "meanwhile"


async def test_a_follower_is_told_that_its_stream_is_gone(web):
    await web.ok("PUT", "/streams/s")
    async with web.session.get(f"{DEFAULT}/streams/s/follow?tail") as response:
        await web.ok("DELETE", "/streams/s")
        (event,) = [event async for event in events_of(response)]
    assert (event["event"], json.loads(event["data"])["code"]) == ("failure", "NOT_FOUND")


async def test_bad_requests_are_refused_with_their_cause(web):
    notify = "POST", "/channels/c/notify"
    for request, options, expected_status, words in (
        ((*notify, "{"), {}, 400, "not a valid request"),
        ((*notify, "[1]"), {}, 400, "JSON object"),
        ((*notify, b"\xff"), {}, 400, "not a valid request"),
        ((*notify, "[" * 100_000), {}, 400, "not a valid request"),
        ((*notify, {"count": 1}), {}, 400, '"count"'),
        ((*notify, {"counter": 2**63}), {}, 400, "counter"),
        ((*notify, {"counter": -1}), {}, 400, "must not be negative"),
        ((*notify, {"identity": "\ud800"}), {}, 400, "not a valid request"),
        ((*notify, {"namespace": "other"}), {}, 400, "given by the path"),
        ((*notify, {"metadata": {"k": "v" * 2048}}), {}, 400, "the limit is 2048"),
        ((*notify, " " * (4 << 20) + "{}"), {}, 413, "is over"),
        (notify, {"headers": {"Origin": "http://elsewhere.test"}}, 403, "another origin"),
        (notify, {"headers": {"Host": "elsewhere.test:80"}}, 403, "Host"),
        (("GET", "/channels/c/notify"), {}, 405, "no endpoint"),
        (("GET", "/channels/a%00b"), {}, 400, "NUL"),
        (("GET", "/channels/c?wait=1"), {}, 400, "'wait'"),
        (("GET", "/workflows/nobody/channels/c"), {}, 404, "nobody"),
        (("GET", "/streams/s/follow"), {}, 404, "no stream 's'"),
        (("GET", "/streams/s/follow?offset=x"), {}, 400, "integers"),
        (("GET", "/streams/s/follow?offset=1&tail"), {}, 400, "only one"),
    ):
        status, reply = await web.call(*request, **options)
        assert (status, words in reply["message"]) == (expected_status, True), reply
    assert (await web.ok("GET", "/channels/c"))["acceptedCount"] == "0"


async def test_every_documented_endpoint_needs_a_token_over_mutual_tls(tmp_path):
    authority = issue("authority")
    server_pair, client_pair = issue("localhost", authority), issue("client", authority)
    files = {
        "tls_cert": server_pair[0],
        "tls_key": server_pair[1],
        "tls_client_ca": authority[0],
        "client": b"".join(client_pair),
        "keys": public_pem(KEY),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    paths = {name: tmp_path / name for name in files if name.startswith("tls")}
    access = Access(**paths, jwt_keys=str(tmp_path / "keys"))
    tls = ssl.create_default_context(cadata=authority[0].decode())
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    options = {"ssl": tls, "server_hostname": "localhost"}
    async with (
        Server("memory://", http_port=0, access=access) as server,
        aiohttp.ClientSession(server.http_url) as session,
    ):
        with pytest.raises(aiohttp.ClientError):
            await session.get("/openapi.json", **options)
        tls.load_cert_chain(tmp_path / "client")
        document = await (await session.get("/openapi.json", **options)).json()
        schemas = document["components"]["schemas"]
        assert set(re.findall(r'schemas/(\w+)"', json.dumps(document))) == set(schemas)
        operations = [(verb, path) for path, each in document["paths"].items() for verb in each]
        # tests/nexus/test_routes.py has the rest.
        operations = [(verb, path) for verb, path in operations if "nexus" not in path]
        assert len(operations) == 35
        for verb, path in operations:
            url = re.sub(r"{\w+}", "default", path)
            for token, status in (("", 401), (signed("other:admin"), 403)):
                headers = {"Authorization": f"Bearer {token}"}
                async with session.request(verb, url, headers=headers, **options) as response:
                    assert response.status == status, url

        credentials = TLSConfig(authority[0], "localhost", *client_pair)
        client = await Client.connect(
            server.address, tls=credentials, api_key=signed("default:read")
        )
        async with StreamClient(client) as streams:
            assert (await refusal(streams.channel("c").notify(1)))[0] == "PERMISSION_DENIED"
            client.api_key = signed("default:write")
            await streams.channel("c").notify(1)
        headers = {"Authorization": f"Bearer {signed('default:read')}"}
        response = await session.get(f"{DEFAULT}/channels/c", headers=headers, **options)
        assert (await response.json())["acceptedCount"] == "1"


async def test_the_command_line_serves_http_and_stops_with_a_follower():
    async with (
        serve("--db=memory://", "--port=0", "--http-port=0") as process,
        aiohttp.ClientSession(process.banner("HTTP")) as session,
    ):
        await session.put(f"{DEFAULT}/streams/s")
        async with session.get(f"{DEFAULT}/streams/s/follow") as response:
            assert await process.end(signal.SIGTERM) == 0
            assert "UNAVAILABLE" in await response.text()
        assert "Traceback" not in process.output


async def test_a_taken_http_port_is_refused(web):
    port = web.session._base_url.port
    with pytest.raises(StartupError, match="already in use"):
        await Server("memory://", http_port=port).__aenter__()
