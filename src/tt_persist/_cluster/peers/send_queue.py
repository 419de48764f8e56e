"""The messages that wait to be written to a connection, and the order in which they go."""

from collections import OrderedDict, deque

from tt_persist._cluster.peers.frames import FRAME_BYTES, HEADER, split

_BATCH_BYTES = 4 * FRAME_BYTES
"""About the most in one write, so that encrypting a large message does not stall the loop."""


class SendQueue:
    """A queue with at most one message for each call ID, which can be withdrawn until it begins.

    Unless `keeps_order`, a message that fits in one frame goes ahead of those that do not.
    """

    def __init__(self, *, keeps_order: bool) -> None:
        self.waiting_bytes = 0
        """The size of the messages that have not begun."""
        self._keeps_order = keeps_order
        # They are written in this order: whole small messages, the remaining frames of the large
        # one that has begun, and then the messages that wait for that one.
        self._fast: OrderedDict[int, tuple[int, bytes]] = OrderedDict()
        self._begun: deque[tuple[int, int, memoryview]] = deque()
        self._slow: OrderedDict[int, tuple[int, bytes]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._fast or self._begun or self._slow)

    def put(self, kind: int, call_id: int, data: bytes) -> None:
        is_slow = len(data) > FRAME_BYTES or (self._keeps_order and (self._begun or self._slow))
        (self._slow if is_slow else self._fast)[call_id] = kind, data
        self.waiting_bytes += len(data)

    def withdraw(self, call_id: int) -> bool:
        """Drop the call's message if none of it has been taken, and say whether that was so."""
        message = self._fast.pop(call_id, None) or self._slow.pop(call_id, None)
        if message is not None:
            self.waiting_bytes -= len(message[1])
        return message is not None

    def take(self) -> bytes:
        """Return the frames for one write."""
        pieces: list[bytes | memoryview] = []
        data: bytes | memoryview
        room = _BATCH_BYTES
        while room > 0:
            if self._fast:
                call_id, (kind, data) = self._fast.popitem(last=False)
                self.waiting_bytes -= len(data)
            elif self._begun:
                kind, call_id, data = self._begun.popleft()
            elif self._slow:
                call_id, (kind, whole) = self._slow.popitem(last=False)
                self.waiting_bytes -= len(whole)
                self._begun.extend(split(kind, call_id, whole))
                continue
            else:
                break
            pieces += HEADER.pack(kind, call_id, len(data)), data
            room -= HEADER.size + len(data)
        return b"".join(pieces)
