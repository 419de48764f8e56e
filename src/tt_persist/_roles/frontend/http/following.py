"""Sending a stream to its followers as server-sent events."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from google.protobuf import json_format
from google.rpc.code_pb2 import Code
from temporalio.api.enums.v1 import WorkflowExecutionStatus

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import KIB, MIB
from tt_persist._api.streams import records
from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._roles.frontend.status import status_of

PAGE_BYTES = 256 * KIB
UNSENT_BYTES = 64 * MIB
"""The bound on events that followers have yet to read, over all connections."""
STALL_SECONDS = 60.0

_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}

Read = Callable[[], Awaitable[Any]]


class Followers:
    """A port's followers. One that stops reading is dropped, and can resume by `Last-Event-ID`."""

    def __init__(self) -> None:
        self._unsent: dict[asyncio.Transport, int] = {}
        """The bytes held for each follower that is being written to, longest waiting first."""
        self._unsent_bytes = 0

    async def follow(
        self, http: web.Request, request: wire.ReadStreamRequest, read: Read
    ) -> web.StreamResponse:
        """Serve one follower. `read` sends `request` as it then is, authenticated each time."""
        _set_start(http, request)
        request.max_bytes = PAGE_BYTES
        page: wire.ReadStreamResponse = await read()
        if "Last-Event-ID" in http.headers and _has_nothing_to_add(page, request):
            return web.Response(status=204)  # Tells a browser to stop reconnecting.
        events, has_ended = _advance(request, page)
        del page  # Only the events are held, and counted, while the follower is slow.
        response = web.StreamResponse(headers=_HEADERS)
        with contextlib.suppress(ConnectionError):
            await response.prepare(http)
            while not has_ended:
                await self._write(http, response, events)
                events = b""
                try:
                    events, has_ended = _advance(request, await read())
                except Exception as error:
                    events, has_ended = _event("failure", error_json(error)[1]).encode(), True
            await self._write(http, response, events)
        return response

    async def _write(self, http: web.Request, response: web.StreamResponse, events: bytes) -> None:
        if (transport := http.transport) is None:
            raise ConnectionResetError
        held_bytes = 2 * len(events)  # The transport keeps a copy of what it cannot send yet.
        while self._unsent and self._unsent_bytes + held_bytes > UNSENT_BYTES:
            self._release(slowest := next(iter(self._unsent)))
            slowest.abort()
        self._unsent[transport] = held_bytes
        self._unsent_bytes += held_bytes
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await response.write(events)
        except TimeoutError:
            transport.abort()
            raise ConnectionResetError from None
        finally:
            self._release(transport)

    def _release(self, transport: asyncio.Transport) -> None:
        self._unsent_bytes -= self._unsent.pop(transport, 0)


def error_json(error: Exception) -> tuple[int, str]:
    """Return the error's gRPC status code, and the JSON that the caller is told."""
    status = status_of(error)
    return status.code, json.dumps({"code": Code.Name(status.code), "message": status.message})


def _set_start(http: web.Request, request: wire.ReadStreamRequest) -> None:
    given = {name: http.query[name] for name in ("offset", "lastN", "tail") if name in http.query}
    if len(given) > 1:
        raise InvalidArgument("Give only one of offset, lastN and tail.")
    position, last_id = request.start_position, http.headers.get("Last-Event-ID", "")
    try:
        if "@" in last_id:
            offset, request.stream_uid = records.parse_record_id(last_id)
            position.offset = offset + 1
        elif last_id:
            position.offset = int(last_id) + 1
        elif "offset" in given:
            position.offset = int(given["offset"])
        elif "lastN" in given:
            position.last_n = int(given["lastN"])
        elif given.get("tail", "false") not in ("true", "false", ""):
            raise InvalidArgument("tail is true or false.")
        elif given.get("tail", "false") != "false":
            position.tail = True
    except ValueError:
        raise InvalidArgument(
            "offset and lastN are 64-bit integers, and Last-Event-ID is an event's ID."
        ) from None


def _has_nothing_to_add(page: wire.ReadStreamResponse, request: wire.ReadStreamRequest) -> bool:
    info = page.info
    is_at_end = request.start_position.offset == info.to_offset
    return info.finished and is_at_end and not info.HasField("interruption")


def _advance(request: wire.ReadStreamRequest, page: wire.ReadStreamResponse) -> tuple[bytes, bool]:
    """Move the request past the page. Return the page's events, and whether they are the last."""
    info = page.info
    request.start_position.offset, request.wait = page.next_offset, True
    request.stream_uid = info.stream_uid
    if info.HasField("owner"):
        request.execution.CopyFrom(info.owner)
    last = page.next_offset - 1
    id_line = f"id: {records.record_id(last, info.stream_uid) if last >= 0 else last}\n"
    # A bare ID is no event. It keeps proxies from closing a quiet connection, and tells a follower
    # that has had no record yet where to reconnect.
    events = (
        "".join([_record_event(each, info.stream_uid) for each in page.records]) or f"{id_line}\n"
    )
    has_ended = info.finished and page.next_offset == info.to_offset
    if has_ended:
        events += id_line + _last_event(info)
    return events.encode(), has_ended


def _last_event(info: wire.StreamInfo) -> str:
    if not info.HasField("interruption"):
        return _event("end", "{}")
    name = WorkflowExecutionStatus.Name(info.interruption.status)
    status = name.removeprefix("WORKFLOW_EXECUTION_STATUS_")
    failure = {
        "code": "ABORTED",
        "message": f"The stream was cut short: its workflow's run is {status}.",
        "status": status,
        "nextRunId": info.interruption.next_run_id,
    }
    return _event("failure", json.dumps(failure))


def _record_event(record: wire.StreamRecord, stream_uid: str) -> str:
    # As JSON, no text of a user's can hold a line break.
    id_line = f"id: {records.record_id(record.offset, stream_uid)}\n"
    if record.kind == wire.STREAM_RECORD_KIND_SUPERSEDE:
        covered = {
            "producerId": record.producer_id,
            "fromSequence": str(record.sequence),
            "fromOffset": str(record.superseded_from_offset),
            "toOffset": str(record.offset),
        }
        return id_line + _event("superseded", json.dumps(covered))
    if not records.is_data(record):
        return ""
    fields = json_format.MessageToDict(record, always_print_fields_with_no_presence=True)
    del fields["superseded"], fields["supersededFromOffset"]
    if record.body.metadata.get("encoding") == b"json/plain":
        with contextlib.suppress(ValueError, RecursionError):
            with_value = fields | {"value": json.loads(record.body.data)}
            return f"{id_line}data: {json.dumps(with_value, allow_nan=False)}\n\n"
    return f"{id_line}data: {json.dumps(fields)}\n\n"


def _event(name: str, data: str) -> str:
    return f"event: {name}\ndata: {data}\n\n"
