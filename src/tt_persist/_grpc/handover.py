"""Connections that one process accepts and another serves. They pass over a Unix socket."""

import socket
from collections.abc import Callable
from typing import NamedTuple


class SharedPort(NamedTuple):
    """A port on which another process listens, and hands some of the connections to this one."""

    number: int
    queue: socket.socket
    """The Unix socket on which the connections arrive."""
    on_disconnect: Callable[[], None]
    """What to call when one of them has ended."""


def send_connection(queue: socket.socket, connection: socket.socket) -> None:
    # A descriptor cannot be sent without data.
    socket.send_fds(queue, [b"\0"], [connection.fileno()])


def receive_connection(queue: socket.socket) -> socket.socket | None:
    """Return the next connection, or None if it was dropped because no more files can be open.

    It raises `EOFError` once the process that accepts them has gone.
    """
    data, descriptors, _, _ = socket.recv_fds(queue, 1, 1)
    if not data:
        raise EOFError
    return socket.socket(fileno=descriptors[0]) if descriptors else None
