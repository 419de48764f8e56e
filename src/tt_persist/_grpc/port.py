"""A listening port that keeps its connections below the process's limit on open files."""

import asyncio
import contextlib
import errno
import logging
import math
import os
import socket
import ssl
import sys
from collections.abc import Callable

from tt_persist._grpc.handover import SharedPort, receive_connection
from tt_persist._runtime.addresses import join_address
from tt_persist._runtime.background import Background

_MAX_CONNECTIONS = 10_000
_BACKLOG = 1024
_ACCEPTS_PER_ITERATION = 64
_HANDSHAKE_SECONDS = 20.0
_RETRY_SECONDS = 0.1
_WARN_EVERY_SECONDS = 60.0
_log = logging.getLogger(__name__)


class PortProtocol(asyncio.BaseProtocol):
    """A protocol that `Port` can count. It sets `closed` when its connection is lost."""

    closed: asyncio.Future[None]


class Port:
    """A listening port with a bound on its connections.

    It accepts them itself, because asyncio's server shows no connection until TLS is set up.
    """

    def __init__(
        self,
        new_protocol: Callable[[], PortProtocol],
        tls: ssl.SSLContext | None,
        *,
        share_of_files: float,
        handshake_warning: str = "A client's TLS handshake failed",
    ) -> None:
        self._handshake_warning = handshake_warning
        self._new_protocol, self._tls = new_protocol, tls
        self._maximum = int(min(_MAX_CONNECTIONS, _open_files_limit() * share_of_files))
        self._count = 0
        self._sockets: list[socket.socket] = []
        self._shared: SharedPort | None = None
        self._accepting = Background()
        self._connecting = Background()
        self._warned_at: dict[str, float] = {}

    @property
    def free_connections(self) -> int:
        return self._maximum - self._count

    async def open(self, ip: str, port: int | SharedPort) -> int:
        """Listen, and return the port. An `OSError` names the address and the cause."""
        if isinstance(port, SharedPort):
            self._shared = port
            port.queue.setblocking(False)
            asyncio.get_running_loop().add_reader(port.queue, self._pick_up, port)
            return port.number
        address = join_address(ip, port)
        if not 0 <= port <= 0xFFFF:
            raise OSError(f"Cannot listen on {address}: a port is from 0 to 65535")
        try:
            self._sockets = listen(ip, port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise OSError(error.errno, f"Cannot listen on {address}: {cause}") from error
        for listening in self._sockets:
            self._accepting.start(self._accept(listening))
        return int(self._sockets[0].getsockname()[1])

    async def close(self) -> None:
        """Stop accepting, and drop the handshakes under way. Established connections stay."""
        if self._shared is not None:
            asyncio.get_running_loop().remove_reader(self._shared.queue)
        for listening in self._sockets:
            # asyncio fails on a connection that comes in the turn in which `sock_accept` is
            # cancelled. The loop of Windows has no readers.
            with contextlib.suppress(NotImplementedError):
                asyncio.get_running_loop().remove_reader(listening)
        await self._accepting.stop()
        while self._sockets:
            self._sockets.pop().close()
        # Plain connections are set up at once, and uvloop would not report their cancellation.
        if self._tls:
            self._connecting.cancel()
        await self._connecting.join()

    async def _accept(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                self._admit((await loop.sock_accept(listening))[0])
                for _ in range(_ACCEPTS_PER_ITERATION):
                    self._admit(listening.accept()[0])
            except (BlockingIOError, ConnectionError):
                pass
            except OSError as error:
                self._warn("Cannot accept a connection", str(error))
                await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(0)

    def _pick_up(self, shared: SharedPort) -> None:
        try:
            for _ in range(_ACCEPTS_PER_ITERATION):
                if (accepted := receive_connection(shared.queue)) is not None:
                    self._admit(accepted)
                else:
                    self._report_disconnect()
                    self._warn("Cannot accept a connection", os.strerror(errno.EMFILE))
        except BlockingIOError:
            pass
        except EOFError:
            asyncio.get_running_loop().remove_reader(shared.queue)

    def _admit(self, accepted: socket.socket) -> None:
        if not self.free_connections:
            accepted.close()
            self._report_disconnect()
            cause = f"the port is at its limit of {self._maximum}"
            if self._maximum < _MAX_CONNECTIONS:
                cause += ", its share of the process's limit on open files (ulimit -n)"
            self._warn("Refusing connections", cause)
            return
        self._count += 1
        self._connecting.start(self._connect(accepted))

    async def _connect(self, accepted: socket.socket) -> None:
        # The protocol is kept here, because with TLS uvloop returns its own wrapper instead.
        protocol = self._new_protocol()
        try:
            accepted.setblocking(False)
            with contextlib.suppress(OSError):  # macOS refuses it if the client has already left.
                accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol,
                accepted,
                ssl=self._tls,
                ssl_handshake_timeout=_HANDSHAKE_SECONDS if self._tls else None,
            )
        except OSError as error:
            self._release()
            if isinstance(error, ssl.SSLError):
                self._warn(self._handshake_warning, str(error))
        else:
            protocol.closed.add_done_callback(self._release)

    def _release(self, _: object = None) -> None:
        self._count -= 1
        self._report_disconnect()

    def _report_disconnect(self) -> None:
        if self._shared is not None:
            self._shared.on_disconnect()

    def _warn(self, message: str, cause: str) -> None:
        """Log a warning at most once a minute, so that clients cannot fill the log."""
        now = asyncio.get_running_loop().time()
        if now - self._warned_at.get(message, -math.inf) >= _WARN_EVERY_SECONDS:
            self._warned_at[message] = now
            _log.warning(message, extra={"cause": cause})


def listen(ip: str, port: int) -> list[socket.socket]:
    """Return one socket, or for `localhost` one for each of its addresses on this machine."""
    found = socket.getaddrinfo(ip, port, type=socket.SOCK_STREAM)
    sockets: list[socket.socket] = []
    with contextlib.ExitStack() as on_failure:
        for family, address in sorted({(each[0], each[4]) for each in found}):
            try:
                listening = socket.create_server(
                    (address[0], port, *address[2:]),
                    family=family,
                    backlog=_BACKLOG,
                    # As with Temporal's server, `::` takes IPv4 clients too.
                    dualstack_ipv6=family == socket.AF_INET6 and socket.has_dualstack_ipv6(),
                )
            except OSError as error:
                if sockets and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    continue
                raise
            sockets.append(on_failure.enter_context(listening))
            listening.setblocking(False)
            port = listening.getsockname()[1]
        on_failure.pop_all()
    return sockets


def _open_files_limit() -> float:
    if sys.platform == "win32":
        return math.inf
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return math.inf if limit == resource.RLIM_INFINITY else limit
