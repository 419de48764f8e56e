"""What RFC 9113 requires of a server when its client breaks the rules."""

import struct

import pytest
from hyperframe.frame import DataFrame, GoAwayFrame, HeadersFrame, RstStreamFrame

from tests.listener.support import fields_of, message, raw
from tt_persist._grpc import frames
from tt_persist._grpc.frames import ErrorCode

METHOD, SCHEME, PATH, TYPE = GOOD = fields_of("echo")
CANCEL = struct.pack(">I", ErrorCode.CANCEL)
GET = [(":method", "GET"), SCHEME, (":path", "/")]


@pytest.mark.parametrize(
    "fields",
    [
        [*GOOD, ("Upper", "x")],
        [*GOOD, ("a b", "x")],
        [*GOOD, ("", "x")],
        [*GOOD, ("x", "a\r\nb")],
        [*GOOD, ("connection", "keep-alive")],
        [*GOOD, ("te", "gzip")],
        [*GOOD, ("content-length", "5")],
        [*GOOD, ("content-length", "six")],
        [(":other", "x"), *GOOD],
        [(":status", "200"), *GOOD],
        [METHOD, SCHEME, TYPE, PATH],
        [METHOD, SCHEME, (":path", ""), TYPE],
        *([repeated, *GOOD] for repeated in (METHOD, SCHEME, PATH)),
        *([field for field in GOOD if field != missing] for missing in (METHOD, SCHEME, PATH)),
        [TYPE],
    ],
)
async def test_a_malformed_request_is_reset_and_the_connection_lives(service, fields):
    async with raw(service) as client:
        client.headers(1, fields)
        client.send(frames.DATA, frames.END_STREAM, 1, message(b"a"))
        client.request(3, "echo", b"a", ("content-length", "6"), ("te", "trailers"))
        assert await client.status(3) == 0
        (reset,) = [frame for frame in client.seen if frame.stream_id == 1]
        assert (type(reset), reset.error_code) == (RstStreamFrame, ErrorCode.PROTOCOL)


@pytest.mark.parametrize(
    ("trailers", "end", "answer"),
    [
        ([("x", "y")], True, HeadersFrame),
        ([METHOD], True, RstStreamFrame),
        ([("x", "y")], False, RstStreamFrame),
    ],
)
async def test_trailers_must_end_the_request_and_hold_no_pseudo_field(
    service, trailers, end, answer
):
    async with raw(service) as client:
        client.headers(1, GOOD)
        client.send(frames.DATA, 0, 1, message(b"a"))
        client.headers(1, trailers, end)
        assert isinstance(await client.until((HeadersFrame, RstStreamFrame)), answer)


@pytest.mark.parametrize("is_reset", [True, False])
async def test_a_closed_stream_takes_neither_data_nor_headers(service, is_reset):
    async with raw(service) as client:
        for stream_id in (1, 3):
            client.request(stream_id, "wait" if is_reset else "echo", b"")
            if is_reset:
                client.send(frames.RST_STREAM, 0, stream_id, CANCEL)
            else:
                await client.status(stream_id)
        client.send(frames.DATA, 0, 1, b"late")
        assert (await client.until(RstStreamFrame, 1)).error_code == ErrorCode.STREAM_CLOSED
        client.headers(3, GOOD, end=True)
        assert (await client.until(GoAwayFrame)).error_code == ErrorCode.PROTOCOL


async def test_stream_ids_must_rise(service):
    async with raw(service) as client:
        client.headers(5, GOOD, end=True)
        client.headers(3, GOOD, end=True)
        assert (await client.until(GoAwayFrame)).error_code == ErrorCode.PROTOCOL


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        ((frames.PRIORITY, 0, 0, struct.pack(">IB", 1, 0)), ErrorCode.PROTOCOL),
        ((frames.PRIORITY, 0, 3, struct.pack(">IB", 3, 0)), ErrorCode.PROTOCOL),
        ((frames.PRIORITY, 0, 3, bytes(4)), ErrorCode.FRAME_SIZE),
        ((frames.HEADERS, 0x25, 5, struct.pack(">IB", 5, 0)), ErrorCode.PROTOCOL),
        ((frames.HEADERS, 0x25, 5, bytes(4)), ErrorCode.FRAME_SIZE),
        ((frames.GOAWAY, 0, 0, bytes(7)), ErrorCode.FRAME_SIZE),
        ((frames.RST_STREAM, 0, 2, CANCEL), ErrorCode.PROTOCOL),
        ((frames.DATA, 0, 2, b"x"), ErrorCode.PROTOCOL),
        ((frames.SETTINGS, 0, 0, struct.pack(">HIHI", 2, 2, 2, 0)), ErrorCode.PROTOCOL),
    ],
)
async def test_a_malformed_frame_ends_the_connection(service, frame, code):
    async with raw(service) as client:
        client.request(3, "wait", b"")
        client.send(*frame)
        assert (await client.until(GoAwayFrame)).error_code == code


async def test_the_first_frame_must_be_settings(service):
    async with raw(service, frames.PREFACE) as client:
        client.request(1, "echo", b"")
        assert (await client.until(GoAwayFrame)).error_code == ErrorCode.PROTOCOL


async def test_a_damaged_preface_gets_no_text_in_place_of_frames(service):
    async with raw(service, b"PRI * HTTP/2.0\r\n\r\nXX\r\n\r\n") as client:
        assert await client.reader.read() == b""


async def test_data_beyond_the_window_resets_its_stream(service):
    async with raw(service) as client:
        client.headers(1, [METHOD, SCHEME, PATH])
        for _ in range(4):
            client.send(frames.DATA, 0, 1, bytes(16_384))
        assert (await client.until(RstStreamFrame)).error_code == ErrorCode.FLOW_CONTROL


async def test_a_get_is_told_what_the_port_is_for_as_its_window_allows(service):
    async with raw(service) as client:
        client.set_windows(4)
        client.headers(1, GET, end=True)
        assert (await client.until(DataFrame)).data == b"This"
        client.set_windows(1000)
        rest = await client.until(DataFrame)
        assert rest.data.startswith(b" port serves gRPC") and "END_STREAM" in rest.flags


async def test_calls_beyond_the_advertised_number_are_refused(service):
    async with raw(service) as client:
        for stream_id in range(1, 1002, 2):
            client.request(stream_id, "wait", b"")
        await client.settle()
        (reset,) = [frame for frame in client.seen if isinstance(frame, RstStreamFrame)]
        assert (reset.stream_id, reset.error_code) == (1001, ErrorCode.REFUSED_STREAM)
