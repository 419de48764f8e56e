"""Checks on where to listen, made before the database is touched."""

import contextlib
import errno
import ipaddress
import os
import socket
from collections.abc import Iterable, Iterator

from tt_persist._runtime.addresses import join_address
from tt_persist._server.errors import StartupError

_CAUSES: dict[int | None, str] = {
    errno.EADDRINUSE: "the port is already in use",
    errno.EADDRNOTAVAIL: "this machine has no such address",
}


def check_ip(ip: str) -> None:
    """Refuse what is neither an IP address nor `localhost`."""
    try:
        if ip != "localhost":
            ipaddress.ip_address(ip)
    except ValueError:
        raise StartupError(f"{ip!r} is not an IP address") from None


def check_free(ip: str, ports: Iterable[int]) -> None:
    """Refuse ports that cannot be bound. Binding all at once also finds one that is repeated."""
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    takes_both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    with contextlib.ExitStack() as bound:
        for port in ports:
            if not 0 <= port <= 65535:
                raise StartupError(f"{port} is not a port; ports run from 0 to 65535")
            with listening_on(ip, port):
                server = socket.create_server((ip, port), family=family, dualstack_ipv6=takes_both)
                bound.enter_context(server)


@contextlib.contextmanager
def listening_on(ip: str, port: int) -> Iterator[None]:
    """Turn a failure to open this port into a `StartupError` that names the cause."""
    try:
        yield
    except OSError as error:
        cause = _CAUSES.get(error.errno) or (os.strerror(error.errno) if error.errno else error)
        raise StartupError(f"cannot listen on {join_address(ip, port)}: {cause}") from error
