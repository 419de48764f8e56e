"""The bytes that requests hold, over all of a listener's connections, and their bounds."""

import asyncio
from collections import OrderedDict
from typing import Protocol

from tt_persist._grpc.calls import CallOwner, GrpcCall

_MIB = 1024 * 1024
_UNFINISHED_BYTES = 64 * _MIB
_RESERVED_BYTES = 64 * _MIB
_RESERVED_BYTES_PER_CONNECTION = 16 * _MIB
_SERVED_HEAD_BYTES = 256 * _MIB
_LARGE_HEAD_BYTES = 16 * 1024
_SERVED_HEAD_BYTES_IF_LARGE = 64 * _MIB


class Holder(Protocol):
    """A call or a connection that holds the bytes of an unfinished request."""

    def evict(self) -> None:
        """Give up what is held, and release it."""


class Unfinished:
    """The account of requests' headers and first bytes, which clients send without asking.

    Beyond the bound the oldest are evicted. An ordinary request arrives almost at once, so clients
    that leave theirs unfinished cannot shut it out.
    """

    def __init__(self) -> None:
        self.held_bytes = 0
        self._holders: OrderedDict[Holder, int] = OrderedDict()

    def hold(self, holder: Holder, size_bytes: int) -> None:
        """Record how much a holder now has. It may itself be evicted before this returns."""
        holders = self._holders
        self.held_bytes += size_bytes - holders.get(holder, 0)
        holders[holder] = size_bytes
        while self.held_bytes > _UNFINISHED_BYTES:
            next(iter(holders)).evict()

    def release(self, holder: Holder) -> None:
        self.held_bytes -= self._holders.pop(holder, 0)


class Reservations:
    """The memory that is promised to large requests. Connections get it in round-robin order.

    A request gets the window to send the rest of itself only once all of it is reserved, so every
    request that is let in can finish.
    """

    def __init__(self) -> None:
        self.held_bytes = 0
        self._held_by: dict[CallOwner, int] = {}
        self._waiting: OrderedDict[CallOwner, OrderedDict[GrpcCall, None]] = OrderedDict()

    @property
    def is_contended(self) -> bool:
        return bool(self._waiting) and self.held_bytes >= _RESERVED_BYTES

    def ask(self, call: GrpcCall) -> None:
        self._waiting.setdefault(call.owner, OrderedDict())[call] = None
        self._grant()

    def ask_for_more(self, call: GrpcCall) -> None:
        """Trade the call's reservation for first place in its connection's queue.

        From the back of the queue, a whole burst would be let in and held before any was served.
        """
        self._free(call)
        queue = self._waiting.setdefault(call.owner, OrderedDict())
        queue[call] = None
        queue.move_to_end(call, last=False)
        self._grant()

    def release(self, call: GrpcCall) -> None:
        """Free the call's reservation, or its place in the queue."""
        owner = call.owner
        if call.reserved_bytes:
            self._free(call)
            self._grant()
        elif (queue := self._waiting.get(owner)) and call in queue:
            del queue[call]
            if not queue:
                del self._waiting[owner]

    def _free(self, call: GrpcCall) -> None:
        self.held_bytes -= call.reserved_bytes
        self._held_by[call.owner] -= call.reserved_bytes
        call.reserved_bytes = 0
        if not self._held_by[call.owner]:
            del self._held_by[call.owner]

    def _grant(self) -> None:
        while self.held_bytes < _RESERVED_BYTES and (owner := self._next_owner()):
            queue = self._waiting.pop(owner)
            call, _ = queue.popitem(last=False)
            if queue:
                self._waiting[owner] = queue
            call.reserved_bytes = call.head.size_bytes + call.expected_bytes
            self.held_bytes += call.reserved_bytes
            self._held_by[owner] = self._held_by.get(owner, 0) + call.reserved_bytes
            owner.on_reserved(call)

    def _next_owner(self) -> CallOwner | None:
        for owner in self._waiting:
            if self._held_by.get(owner, 0) < _RESERVED_BYTES_PER_CONNECTION:
                return owner
        return None


class Served:
    """The account of the headers that running handlers keep in memory."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self.tasks: dict[asyncio.Task[None], int] = {}

    def can_take(self, head_bytes: int) -> bool:
        return self.held_bytes < _SERVED_HEAD_BYTES_IF_LARGE or (
            head_bytes <= _LARGE_HEAD_BYTES and self.held_bytes < _SERVED_HEAD_BYTES
        )

    def add(self, task: asyncio.Task[None], head_bytes: int) -> None:
        self.held_bytes += head_bytes
        self.tasks[task] = head_bytes

    def remove(self, task: asyncio.Task[None]) -> None:
        self.held_bytes -= self.tasks.pop(task, 0)
