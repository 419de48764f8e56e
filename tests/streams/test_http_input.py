"""Bad and excessive input to the HTTP port."""

import asyncio
import base64
import contextlib
import gzip
import json
import socket
import zlib

import aiohttp
import grpc
import pytest
from google.protobuf import json_format

from tests.frontend.signing import KEY, public_pem, signed
from tests.rpc.waiting import eventually
from tests.streams.test_http import DEFAULT, serving
from tt_persist import Access, Server
from tt_persist._api.fields import is_repeated
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._roles.frontend.http import transfers

APPEND = "POST", "/streams/s/append"
NOTIFY = "POST", "/channels/c/notify"
EMPTY_RECORDS = '{"records":[' + ",".join(["{}"] * 1_300_000) + "]}"


@pytest.fixture
async def web(caplog):
    server = Server("memory://", http_port=0)
    async with serving(server) as web:
        web.port = int(server.http_url.rpartition(":")[2])
        (frontend,) = server._node.frontends.values()
        web.http_connections = lambda: frontend._http._runner.server.connections
        await web.ok("PUT", "/streams/s")
        yield web
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


@pytest.fixture
def parsed(monkeypatch):
    """The size of each long text that is parsed as JSON."""
    sizes, loads = [], json.loads

    def counting(text, **options):
        if len(text) > 10_000:
            sizes.append(len(text))
        return loads(text, **options)

    monkeypatch.setattr(json, "loads", counting)
    return sizes


def batch(*records, **fields):
    return {"producerId": "p", "sequence": 1, "records": list(records), **fields}


def record(data, **fields):
    return {"body": {"metadata": {"encoding": "YmluYXJ5L3BsYWlu"}, "data": data}, **fields}


def head(path, *lines):
    return "\r\n".join([f"POST {DEFAULT}{path} HTTP/1.1", "Host: localhost", *lines, ""]).encode()


@contextlib.asynccontextmanager
async def sending(web, data):
    """A connection that has sent `data`, and that takes little until it is read from."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", web.port))
    reader, writer = await asyncio.open_connection(sock=client)
    writer.write(data)
    try:
        yield reader
    finally:
        writer.transport.abort()


async def until_status(web, status, *request):
    async with asyncio.timeout(30):
        while (answer := await web.call(*request))[0] != status:
            await asyncio.sleep(0.01)
    return answer[1]


async def test_a_strangers_body_is_not_parsed(tmp_path, parsed):
    (keys := tmp_path / "keys").write_bytes(public_pem(KEY))
    body = json.dumps(batch(record("AAAA" * 10_000)))
    async with (
        Server("memory://", http_port=0, access=Access(jwt_keys=str(keys))) as server,
        aiohttp.ClientSession(server.http_url) as session,
    ):
        for token, status in (("", 401), ("é", 401), (signed("default:read"), 403)):
            headers = {"Authorization": f"Bearer {token}"}
            async with session.post(DEFAULT + APPEND[1], data=body, headers=headers) as response:
                assert response.status == status
    assert parsed == []


@pytest.mark.parametrize(
    "body",
    [
        EMPTY_RECORDS,
        EMPTY_RECORDS[:400_000].encode("utf-16"),
        '{"records":[' + '"",' * 1_000_000 + '""]}',
        '{"records":[{"metadata":{' + ",".join(f'"{n}":""' for n in range(60_000)) + "}}]}",
    ],
    ids=["records", "utf-16", "strings", "metadata"],
)
async def test_a_body_of_too_many_values_is_refused_unparsed(web, parsed, body):
    status, reply = await web.call(*APPEND, body)
    assert (status, "1000 records" in reply["message"], parsed) == (400, True, [])


async def test_too_many_records_are_refused_before_they_become_messages(web, monkeypatch):
    monkeypatch.delattr(json_format, "ParseDict")
    status, reply = await web.call(*APPEND, batch(*[{}] * 1001))
    assert (status, reply["message"]) == (400, "The batch has 1001 records; the limit is 1000.")


async def test_a_full_batch_is_taken_whatever_its_strings_hold(web):
    metadata = {f"k{n}": ',{["\\' * 10 for n in range(20)}
    reply = await web.ok(*APPEND, batch(*[record("AAAA", topic="t", metadata=metadata)] * 1000))
    assert reply["toOffset"] == "1000"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"\ud800": 1}, "surrogate"),
        (batch(record("AA", kind="\ud800")), "surrogate"),
        (batch(record("AA", metadata={"\ud800": ""})), "surrogate"),
        (batch(record("\ud800")), "data must be base64"),
        ({"records": "\ud800"}, "records"),
        ('{"records": [{"kind": 1e999}]}', "kind"),
        ('{"sequence": 1e999}', "sequence"),
        ('{"sequence": 9007199254740993.0}', "sequence"),
        (batch(record("AA", kind=1.5)), "kind"),
        (batch(record("AA", kind=True)), "kind"),
        (batch(record("!!!*")), "data must be base64"),
        (batch(record("hello, world")), "data must be base64"),
        (batch(record("YQ==YQ==")), "data must be base64"),
        (batch({"body": {"metadata": {"encoding": "json/plain!"}}}), "metadata must be base64"),
        (batch(record("AA"), producer_id="q"), "'producerId' is given twice"),
        (json.dumps(batch(record("AA")))[:-1] + ', "records": []}', "'records' is given twice"),
        (batch([]), "records must be a JSON object"),
    ],
)
async def test_a_value_that_would_be_misread_is_refused(web, body, words):
    status, reply = await web.call(*APPEND, body)
    assert (status, words in reply["message"]) == (400, True), reply
    assert (await web.ok("GET", "/streams/s"))["toOffset"] == "0"


async def test_no_value_in_any_field_is_an_internal_error(web):
    odd = ["1e999", "NaN", '"1e999s"', '"infs"', '"\\ud800"', "9" * 5000, "[null]", '{"a":null}']

    def bodies(descriptor):
        for field in descriptor.fields:
            values = odd
            if field.message_type and not field.message_type.GetOptions().map_entry:
                values = [*odd, *bodies(field.message_type)]
            for value in values:
                yield f'{{"{field.json_name}": {f"[{value}]" if is_repeated(field) else value}}}'

    for request, message_type in (
        (APPEND, wire.AppendStreamRequest),
        (("PUT", "/streams/t"), wire.CreateStreamRequest),
        (("POST", "/streams/s/read"), wire.ReadStreamRequest),
    ):
        for body in bodies(message_type.DESCRIPTOR):
            assert (await web.call(*request, body))[0] < 500, body[:200]


async def test_bytes_that_are_no_text_in_a_url_are_refused(web):
    for path in (b"/\xff", b"/streams/\xff/read", b"/streams/s/read?\xff"):
        async with sending(web, head("/@", "").replace(b"/@", path)) as reader:
            assert (await reader.readline()).split()[1] in (b"400", b"404")


async def test_base64_is_taken_as_tools_write_it(web):
    data = bytes(range(256))
    forms = [base64.encodebytes(data), base64.urlsafe_b64encode(data).rstrip(b"=")]
    await web.ok(*APPEND, batch(*(record(form.decode()) for form in forms)))
    records = (await web.ok("POST", "/streams/s/read"))["records"]
    assert [base64.b64decode(each["body"]["data"]) for each in records] == [data, data]


@pytest.mark.parametrize(
    ("encoding", "body", "status"),
    [
        ("gzip", gzip.compress(b"{}", mtime=0), 200),
        ("deflate", zlib.compress(b"{}"), 200),
        ("deflate", zlib.compress(b"{}", wbits=-15), 200),
        ("gzip", b"not gzip", 400),
        ("deflate", b"not deflate", 400),
        ("gzip", gzip.compress(b"{}", mtime=0)[:-3], 400),
        ("compress", b"{}", 400),
        ("gzip", gzip.compress(b" " * (5 << 20), mtime=0), 413),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
async def test_a_compressed_body_is_read_whole_or_refused(web, encoding, body, status):
    assert (await web.call(*NOTIFY, body, headers={"Content-Encoding": encoding}))[0] == status


async def test_large_bodies_in_flight_are_bounded_and_small_ones_still_pass(web):
    unfinished = head(NOTIFY[1], f"Content-Length: {4 << 20}", "") + b" " * 70_000
    large = *NOTIFY, " " * 100_000
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(20):
            await stack.enter_async_context(sending(web, unfinished))
        assert (await until_status(web, 429, *large))["code"] == "RESOURCE_EXHAUSTED"
        await web.ok(*NOTIFY, {"counter": 1})
    await until_status(web, 200, *large)


async def test_a_body_that_never_ends_is_refused(web, monkeypatch):
    monkeypatch.setattr(transfers, "_TRANSFER_SECONDS", 0.01)
    async with sending(web, head(NOTIFY[1], "Content-Length: 2", "", "")[:-1]) as reader:
        assert b" 400 " in await reader.readline()


async def test_replies_that_nobody_reads_are_bounded(web, monkeypatch):
    monkeypatch.setattr(transfers, "_IN_FLIGHT_BYTES", 1 << 20)
    await web.ok(*APPEND, batch(*[record("AAAA" * 300_000)] * 2))
    read = "POST", "/streams/s/read"
    # More than the kernel's buffers take.
    async with sending(web, head(read[1], "") * 20):
        await until_status(web, 503, *read)
        await web.ok("GET", "/streams/s")
    assert (await until_status(web, 200, *read))["records"]


async def test_headers_that_never_end_lose_their_connection(web, monkeypatch):
    monkeypatch.setattr("tt_persist._roles.frontend.http.connection._OVERLONG_HEAD_SECONDS", 0.01)
    lines = [f"X-{n}: {'v' * 8000}" for n in range(100)]
    async with sending(web, head(NOTIFY[1], *lines)) as reader:
        await eventually(lambda: reader.at_eof() or reader.exception())
    await web.ok(*NOTIFY)


async def test_a_client_that_stops_reading_loses_its_connection(web, monkeypatch):
    await web.ok(*APPEND, batch(*[record("AAAA" * 300_000)] * 2))
    monkeypatch.setattr("tt_persist._roles.frontend.http.connection._STALLED_SECONDS", 0.05)
    before = len(web.http_connections())
    async with sending(web, head("/streams/s/read", "") * 20):
        await eventually(lambda: len(web.http_connections()) > before)
        await eventually(lambda: len(web.http_connections()) == before)


async def test_too_many_records_over_grpc_are_refused_unparsed(web):
    request = wire.AppendStreamRequest(namespace="default", stream="s", producer_id="p")
    one_record = wire.AppendStreamRequest(records=[{}]).SerializeToString()
    async with grpc.aio.insecure_channel(web.client.service_client.config.target_host) as channel:
        append = channel.unary_unary("/tt_persist.v1.StreamService/AppendStream")
        # The parser would stumble over the last byte.
        with pytest.raises(grpc.aio.AioRpcError, match="records; the limit is 1000"):
            await append(request.SerializeToString() + one_record * 1_300_000 + b"\xff")
