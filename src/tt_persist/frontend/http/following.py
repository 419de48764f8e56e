"""A stream as server-sent events."""

import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from google.protobuf import json_format
from google.rpc.code_pb2 import Code

from tt_persist.api.errors import InvalidArgument
from tt_persist.frontend.status import status_of
from tt_persist.proto import stream_pb2 as wire

_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}


async def follow(
    http: web.Request, request: wire.ReadStreamRequest, read: Callable[[], Awaitable[Any]]
) -> web.StreamResponse:
    """`read` makes the call with `request` as it then is. Each call is authenticated anew."""
    _set_start(http, request.start_position)
    page: wire.ReadStreamResponse = await read()
    if "Last-Event-ID" in http.headers and page.info.finished and not page.records:
        return web.Response(status=204)  # Tells a browser to stop reconnecting.
    response = web.StreamResponse(headers=_HEADERS)
    with contextlib.suppress(ConnectionError):
        await response.prepare(http)
        while True:
            # A bare ID is no event. It keeps proxies from closing a quiet connection, and tells
            # a follower that has had no record yet where to reconnect.
            place = f"id: {page.next_offset - 1}\n"
            await response.write(("".join(map(_event, page.records)) or f"{place}\n").encode())
            if page.info.finished and page.next_offset == page.info.to_offset:
                await response.write(f"{place}event: end\ndata: {{}}\n\n".encode())
                break
            request.start_position.offset, request.wait = page.next_offset, True
            request.stream_uid = page.info.stream_uid
            if page.info.HasField("owner"):
                request.execution.CopyFrom(page.info.owner)
            try:
                page = await read()
            except Exception as error:
                await response.write(f"event: failure\ndata: {error_json(error)[1]}\n\n".encode())
                break
    return response


def error_json(error: Exception) -> tuple[int, str]:
    """The gRPC status code, and what the caller is told."""
    status = status_of(error)
    return status.code, json.dumps({"code": Code.Name(status.code), "message": status.message})


def _set_start(http: web.Request, position: wire.StreamStartPosition) -> None:
    given = {name: http.query[name] for name in ("offset", "lastN", "tail") if name in http.query}
    if len(given) > 1:
        raise InvalidArgument("Give only one of offset, lastN and tail.")
    try:
        if "Last-Event-ID" in http.headers:
            position.offset = int(http.headers["Last-Event-ID"]) + 1
        elif "offset" in given:
            position.offset = int(given["offset"])
        elif "lastN" in given:
            position.last_n = int(given["lastN"])
        elif given.get("tail", "false") not in ("true", "false", ""):
            raise InvalidArgument("tail is true or false.")
        elif given.get("tail", "false") != "false":
            position.tail = True
    except ValueError:
        raise InvalidArgument("offset, lastN and Last-Event-ID are 64-bit integers.") from None


def _event(record: wire.StreamRecord) -> str:
    if record.kind == wire.STREAM_RECORD_KIND_FINISH:
        return ""
    fields = json_format.MessageToDict(record, always_print_fields_with_no_presence=True)
    if record.body.metadata.get("encoding") == b"json/plain":
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(record.body.data)
            return _message(record.offset, fields | {"value": value})
    return _message(record.offset, fields)


def _message(offset: int, fields: dict[str, Any]) -> str:
    # As JSON, no text of a user's can hold a line break.
    return f"id: {offset}\ndata: {json.dumps(fields, allow_nan=False)}\n\n"
