"""A TCP proxy on loopback that cuts, stalls and fragments what it carries."""

import asyncio
import contextlib
import math

from tt_persist._runtime.background import Background


class Proxy:
    def __init__(self, *, to, at=("127.0.0.1", 0)):
        self._to, self._at = to, at
        self.watch = lambda data: None
        """A function that is shown what is carried."""
        self.piece_bytes = lambda: 65536
        """A function that gives the most to carry in the next write."""
        self.cuts_after_bytes = math.inf
        """How much more is carried, in either direction, before every connection is cut."""
        self.connections = self.cuts = 0
        self.held_bytes = 0
        """How much a stall holds, not counting what is yet to be read."""
        self._flows = {"calls": asyncio.Event(), "answers": asyncio.Event()}
        self._writers = set()
        self._carrying = Background()
        self.resume()

    async def __aenter__(self):
        self._server = await asyncio.start_server(
            lambda *stream: self._carrying.start(self._relay(*stream)), *self._at
        )
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        await self._carrying.stop()

    def stall(self, *directions):
        """Hold the "calls", the "answers" or both, of new connections too. None is closed."""
        for direction in directions or self._flows:
            self._flows[direction].clear()

    def resume(self):
        for flow in self._flows.values():
            flow.set()

    def stop_cutting(self):
        self.cuts_after_bytes = math.inf

    def cut(self):
        self.stop_cutting()
        self.cuts += 1
        for writer in self._writers:
            writer.transport.abort()

    async def _relay(self, from_caller, to_caller):
        self.connections += 1
        with self._holding(to_caller), contextlib.suppress(OSError):
            from_host, to_host = await asyncio.open_connection(*self._to)
            with self._holding(to_host):
                await asyncio.gather(
                    self._carry("calls", from_caller, to_host),
                    self._carry("answers", from_host, to_caller),
                )

    @contextlib.contextmanager
    def _holding(self, writer):
        self._writers.add(writer)
        try:
            yield
        finally:
            self._writers.remove(writer)
            writer.transport.abort()

    async def _carry(self, direction, reader, writer):
        flow = self._flows[direction]
        with contextlib.closing(writer):
            with contextlib.suppress(OSError):
                while data := await reader.read(self.piece_bytes()):
                    self.held_bytes += len(data)
                    await flow.wait()
                    self.held_bytes -= len(data)
                    if writer.is_closing():
                        break
                    data = data[: min(len(data), self.cuts_after_bytes)]
                    self.watch(data)
                    writer.write(data)
                    self.cuts_after_bytes -= len(data)
                    if not self.cuts_after_bytes:
                        self.cut()
                    await writer.drain()
                    await asyncio.sleep(0)  # The other end reads each piece by itself.
            # A stall hides the end of the stream too.
            await flow.wait()
