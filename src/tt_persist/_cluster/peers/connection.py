"""What both ends of a connection do: greet, write in batches, and notice silence."""

import asyncio
from typing import cast

from tt_persist._cluster.peers import frames
from tt_persist._cluster.peers.send_queue import SendQueue
from tt_persist._grpc import PortProtocol

TICK_SECONDS = 2.0
SILENT_TICKS = 5
"""A connection is dead after this many ticks without a sign of life.

Ticks are counted in place of time, so that a process that was paused does not blame its peers.
"""


class Connection(PortProtocol, asyncio.BufferedProtocol):
    """One end of a connection. A subclass gives the messages their meaning."""

    def __init__(self, message_bytes: int, *, keeps_order: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self.closed = self._loop.create_future()
        self._message_bytes = message_bytes
        self._reader = frames.FrameReader(message_bytes)
        self._queue = SendQueue(keeps_order=keeps_order)
        self._transport: asyncio.Transport | None = None
        self._may_write = self._is_write_due = False
        self._silent_ticks = 0
        self._ticker: asyncio.TimerHandle | None = None

    def close(self, fault: str | None = None) -> None:
        """End the connection at once. `fault` is what went wrong, if anything did."""
        if self.closed.done():
            return
        self.closed.set_result(None)
        self._may_write = False
        if self._ticker is not None:
            self._ticker.cancel()
        if self._transport is not None:
            self._transport.abort()
        self._on_closed(fault)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        # Without a buffer of ours, TLS allocates 256 KiB for each read. It is made only now, so
        # that a stranger who has not passed the handshake gets none.
        self._buffer = memoryview(bytearray(frames.FRAME_BYTES))
        if self.closed.done():
            self._transport.abort()
            return
        self._transport.write(frames.greeting())
        self._ticker = self._loop.call_later(TICK_SECONDS, self._tick)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self.closed.done():
            return
        was_greeted = self._reader.is_greeted
        try:
            messages = self._reader.read(self._buffer[:nbytes])
            if self._reader.is_greeted:
                self._silent_ticks = 0
                if not was_greeted:
                    self._on_greeted()
            for kind, call_id, message in messages:
                if kind != frames.HEARTBEAT:
                    self._on_message(kind, call_id, message)
        except frames.ProtocolError as error:
            self.close(str(error))

    def pause_writing(self) -> None:
        self._may_write = False

    def resume_writing(self) -> None:
        # The other end reads, which is a sign of life even while this end does not.
        self._silent_ticks = 0
        self._may_write = not self.closed.done()
        self._write_soon()

    def _send(self, kind: int, call_id: int, data: bytes = b"") -> None:
        """Queue a message. Those of one turn of the event loop go out in one write."""
        self._queue.put(kind, call_id, data)
        if not self._is_write_due:
            self._write_soon()

    def _write_soon(self) -> None:
        if self._may_write and not self._is_write_due:
            self._is_write_due = True
            self._loop.call_soon(self._write)

    def _write(self) -> None:
        assert self._transport is not None
        self._is_write_due = False
        if self._may_write and not self._transport.is_closing() and (batch := self._queue.take()):
            self._transport.write(batch)
            if self._queue:
                self._write_soon()

    def _tick(self) -> None:
        self._silent_ticks += 1
        if self._silent_ticks > SILENT_TICKS:
            self.close(f"it has been silent for {SILENT_TICKS * TICK_SECONDS:g} seconds")
            return
        if not self._queue:
            self._send(frames.HEARTBEAT, frames.NO_CALL)
        self._ticker = self._loop.call_later(TICK_SECONDS, self._tick)

    def _on_greeted(self) -> None:
        # Under TLS 1.3 a caller's handshake ends before the host has checked its certificate.
        # Until the greeting no call is written, so all are safe to repeat if it is refused.
        self.resume_writing()

    def _on_message(self, kind: int, call_id: int, data: bytes) -> None:
        """Act on a whole message, or raise `ProtocolError`."""
        raise NotImplementedError

    def _on_closed(self, fault: str | None) -> None:
        raise NotImplementedError
