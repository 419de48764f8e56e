"""The host's end of a connection: a task for each call, started in the order of arrival."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextvars import Context

from tt_persist._api import errors
from tt_persist._api.limits import MIB
from tt_persist._cluster.calls import Target
from tt_persist._cluster.peers import frames, messages
from tt_persist._cluster.peers.connection import Connection
from tt_persist._runtime.deadlines import deadline

BACKLOG_BYTES = 64 * MIB
"""While more answers than this wait to be written, no more calls are read."""
_GAVE_UP = messages.pack_failure(errors.Unavailable("The host gave up the call. Try again."))

Answer = Callable[[bytes, Target, bytes], Awaitable[messages.Outcome]]
"""A function of a call's path, target and request. It returns failures, and raises none."""


class AnsweringConnection(Connection):
    """A connection from one caller. Its handlers are cancelled when it ends."""

    def __init__(
        self,
        answer: Answer,
        message_bytes: int,
        connections: set["AnsweringConnection"],
        on_fault: Callable[[str, str], None],
    ) -> None:
        """`connections` holds this one for as long as it is open or has a handler running.

        `on_fault` is given the caller's IP address, and what it did wrong.
        """
        super().__init__(message_bytes, keeps_order=False)
        self._answer = answer
        self._connections = connections
        self._on_fault = on_fault
        self._caller_ip = ""
        self._handlers: dict[int, asyncio.Task[None]] = {}
        self.cancelled_handlers: set[asyncio.Task[None]] = set()
        """Those that are still cleaning up."""
        self._last_call_id = frames.NO_CALL
        self._takes_calls = self._is_reading = True

    def say_goodbye(self) -> None:
        """Start no more calls. The caller hangs up once it has the answers to the others."""
        self._takes_calls = False
        self._queue.withdraw(frames.NO_CALL)
        self._send(frames.GOODBYE, frames.NO_CALL, self._last_call_id.to_bytes(8))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._caller_ip = (transport.get_extra_info("peername") or ("",))[0]
        self._connections.add(self)
        super().connection_made(transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.close()

    def _on_message(self, kind: int, call_id: int, data: bytes) -> None:
        if kind == frames.CALL:
            if call_id <= self._last_call_id:
                raise frames.ProtocolError(f"call {call_id} came after {self._last_call_id}")
            if self._takes_calls:
                self._last_call_id = call_id
                handling = self._handle(call_id, *messages.unpack_call(data))
                self._handlers[call_id] = self._loop.create_task(handling, context=Context())
        elif kind == frames.CANCEL:
            self._cancel(call_id)
        else:
            raise frames.ProtocolError(f"a caller sent a frame of kind {kind}")

    async def _handle(
        self, call_id: int, path: bytes, target: Target, seconds: float, request: bytes
    ) -> None:
        # The caller cancels a call that is late, so the deadline needs no timer here.
        if seconds < math.inf:
            deadline.set(self._loop.time() + seconds)
        kind, data = _GAVE_UP
        try:
            kind, data = await self._answer(path, target, request)
        finally:
            # A handler may be cancelled from within its host, and its caller must still be told.
            if self._handlers.pop(call_id, None) is not None:
                self._send(kind, call_id, data)
                if self._queue.waiting_bytes > BACKLOG_BYTES:
                    self._set_reading(False)

    def _cancel(self, call_id: int) -> None:
        if (handler := self._handlers.pop(call_id, None)) is None:
            self._queue.withdraw(call_id)
            return
        handler.cancel()
        self.cancelled_handlers.add(handler)
        handler.add_done_callback(self._forget)

    def _forget(self, handler: asyncio.Task[None]) -> None:
        self.cancelled_handlers.remove(handler)
        self._leave_if_over()

    def _leave_if_over(self) -> None:
        if self.closed.done() and not self.cancelled_handlers:
            self._connections.discard(self)

    def _write(self) -> None:
        super()._write()
        if not self._is_reading and self._queue.waiting_bytes <= BACKLOG_BYTES:
            self._set_reading(True)

    def _set_reading(self, is_reading: bool) -> None:
        assert self._transport is not None
        if is_reading != self._is_reading and not self._transport.is_closing():
            self._is_reading = is_reading
            (self._transport.resume_reading if is_reading else self._transport.pause_reading)()

    def _on_closed(self, fault: str | None) -> None:
        if fault is not None:
            self._on_fault(self._caller_ip, fault)
        for call_id in list(self._handlers):
            self._cancel(call_id)
        self._leave_if_over()
