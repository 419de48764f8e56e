"""Checks on where to listen, made before the database is touched."""

import contextlib
import errno
import ipaddress
import os
import socket
from collections.abc import Iterable

from tt_persist._runtime.addresses import join_address
from tt_persist._server.errors import StartupError


def check_ip(ip: str) -> None:
    """Refuse what is neither an IP address nor `localhost`."""
    try:
        if ip != "localhost":
            ipaddress.ip_address(ip)
    except ValueError:
        raise StartupError(f"{ip!r} is not an IP address") from None


def check_free(ip: str, ports: Iterable[int]) -> None:
    """Binding them all at once also finds a port that is given twice."""
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    takes_both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    with contextlib.ExitStack() as bound:
        for port in ports:
            if not 0 <= port <= 65535:
                raise StartupError(f"{port} is not a port; ports run from 0 to 65535")
            try:
                bound.enter_context(
                    socket.create_server((ip, port), family=family, dualstack_ipv6=takes_both)
                )
            except OSError as error:
                raise cannot_listen(ip, port, error) from None


def cannot_listen(ip: str, port: int, error: OSError) -> StartupError:
    if error.errno == errno.EADDRINUSE:
        cause = "the port is already in use"
    elif error.errno == errno.EADDRNOTAVAIL:
        cause = "this machine has no such address"
    else:
        cause = os.strerror(error.errno) if error.errno else str(error)
    return StartupError(f"cannot listen on {join_address(ip, port)}: {cause}")
