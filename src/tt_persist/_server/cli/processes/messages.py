"""What the supervisor and a child tell each other, and the link that carries it."""

import asyncio
import contextlib
import enum
import pickle
import socket
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from prometheus_client import Metric

from tt_persist.hosts import Host

ALIVE_EVERY_SECONDS = 1.0
_LENGTH = struct.Struct("!I")


class Stage(enum.IntEnum):
    """How far a child has come. It passes through these in order, and may end at any of them."""

    STARTING = enum.auto()
    PREPARED = enum.auto()
    """It waits for `Join`."""
    JOINING = enum.auto()
    SERVING = enum.auto()
    DRAINING = enum.auto()
    DRAINED = enum.auto()
    """It still serves its siblings' calls, and waits for `Leave`."""
    LEAVING = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What `serve` was told, which is the same for every child."""

    db: str = field(repr=False)
    arguments: Mapping[str, Any]
    """The keyword arguments of `Server`."""
    log_level: str
    log_format: str
    wire_log: bool


class InheritedPort(NamedTuple):
    """A public port's number, and the descriptor on which a child is dealt its connections."""

    number: int
    descriptor: int


# The supervisor sends these.


class Start(NamedTuple):
    """The first message. The ports are keyed by their argument of `Server`."""

    settings: Settings
    ports: Mapping[str, InheritedPort]


class Join(NamedTuple):
    """Join the roster, together with these hosts."""

    hosts: Sequence[Host]


class Forget(NamedTuple):
    """Take the hosts of a dead sibling off the roster."""

    hosts: Sequence[Host]


class Scrape(NamedTuple):
    """Answer with `Scraped`."""


class Drain(NamedTuple):
    """Begin to stop."""


class Leave(NamedTuple):
    """Leave the roster, and end."""


# A child sends these.


class Alive(NamedTuple):
    """The child's event loop is running."""


class Prepared(NamedTuple):
    """The child has built these hosts."""

    hosts: Sequence[Host]


class Serving(NamedTuple):
    """The child has joined the roster and loaded its shards."""

    banner_rows: Mapping[str, str]


class Failed(NamedTuple):
    """The child cannot start."""

    cause: str


class Disconnected(NamedTuple):
    """A connection that was dealt from this port has ended."""

    port_name: str


class Scraped(NamedTuple):
    """The answer to `Scrape`."""

    metrics: Sequence[Metric]


class Draining(NamedTuple):
    """The child takes no more connections."""


class Drained(NamedTuple):
    """The child has answered its last client."""


class Link:
    """One end of a socket pair. Nobody else can write to it, so pickles are safe on it."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_connection(sock=end))

    def send(self, message: object) -> None:
        """Queue a message. It is dropped if the other process has ended."""
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(_LENGTH.pack(len(data)) + data)

    async def receive(self) -> object:
        """Return the next message, or None once the other process has closed its end."""
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            (length,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            return pickle.loads(await self._reader.readexactly(length))
        return None

    async def close(self) -> None:
        """Send what is queued, and close."""
        self._writer.close()
        with contextlib.suppress(ConnectionError):
            await self._writer.wait_closed()
