"""A public port that the supervisor holds, and whose connections it deals to the children.

SO_REUSEPORT would let a second server join the port unnoticed, and would reset the connections
that wait for a child when it ends. Neither it nor one socket that all children accept from spreads
a few connections evenly, and an SDK sends all its calls over one.
"""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Iterable, Iterator, Set

from tt_persist._grpc import listen, receive_connection, send_connection
from tt_persist._runtime.background import Background
from tt_persist._server.ports import listening_on

logger = logging.getLogger(__name__)

_RETRY_SECONDS = 0.05


class Hand:
    """The queue of connections for one child, and for those that replace it.

    The supervisor keeps both ends, so that it can take back what the child has not picked up.
    """

    def __init__(self) -> None:
        self._dealers_end, self.childs_end = socket.socketpair()
        self._dealers_end.setblocking(False)
        self.childs_end.setblocking(False)
        self.open_connections = self.dealt_connections = 0

    def give(self, connection: socket.socket) -> bool:
        """Queue a copy of the connection, and say whether there was room for it."""
        try:
            send_connection(self._dealers_end, connection)
        except OSError:
            return False
        self.open_connections += 1
        self.dealt_connections += 1
        return True

    def take_back(self) -> Iterator[socket.socket]:
        with contextlib.suppress(BlockingIOError):
            while True:
                connection = receive_connection(self.childs_end)
                self.open_connections -= 1
                if connection is not None:
                    yield connection

    def close(self) -> None:
        self._dealers_end.close()
        self.childs_end.close()


class Dealer:
    """A listening port. Each connection goes to the child that has the fewest."""

    def __init__(self, ip: str, port: int, child_numbers: Iterable[int]) -> None:
        with listening_on(ip, port):
            self._sockets = listen(ip, port)
        self.port = int(self._sockets[0].getsockname()[1])
        self.hands = {number: Hand() for number in child_numbers}
        self._takers: Set[int] = frozenset()
        self._work = Background()
        for listening in self._sockets:
            self._work.start(self._accept(listening))

    def deal_to(self, child_numbers: Set[int]) -> None:
        """Deal to these children alone, and deal again what waits for the others."""
        gone, self._takers = self._takers - child_numbers, child_numbers
        for number in gone:
            for connection in self.hands[number].take_back():
                self._work.start(self._deal(connection))

    async def stop_listening(self) -> None:
        await self._work.stop()
        for listening in self._sockets:
            listening.close()

    async def close(self) -> None:
        await self.stop_listening()
        for hand in self.hands.values():
            hand.close()

    async def _accept(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                connection, _ = await loop.sock_accept(listening)
            except ConnectionError:
                continue
            except OSError as error:
                logger.warning("Cannot accept a connection", extra={"cause": str(error)})
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await self._deal(connection)

    async def _deal(self, connection: socket.socket) -> None:
        """Hand a connection on. While no child can take it, later ones wait in the backlog."""
        with connection:
            while not any(hand.give(connection) for hand in self._emptiest_first()):
                await asyncio.sleep(_RETRY_SECONDS)

    def _emptiest_first(self) -> list[Hand]:
        hands = (self.hands[number] for number in self._takers)
        return sorted(hands, key=lambda hand: (hand.open_connections, hand.dealt_connections))
