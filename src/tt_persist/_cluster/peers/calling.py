"""The caller's end of a connection: the calls that await an answer, and their deadlines."""

import asyncio
import math
from collections.abc import Callable, Iterable
from typing import Any

from google.protobuf.message import DecodeError, Message

from tt_persist._api import errors
from tt_persist._cluster.calls import Method, Target
from tt_persist._cluster.error_mapping import error_for_caller
from tt_persist._cluster.peers import frames, messages
from tt_persist._cluster.peers.connection import Connection
from tt_persist._cluster.transport import NotDelivered
from tt_persist._runtime.deadlines import deadline
from tt_persist._runtime.shared_timer import SharedTimer

_EXPIRY_GAP_SECONDS = 0.01
"""The least time between two searches for late calls, since each looks at every call."""
_OUTCOMES = frozenset((frames.RESPONSE, frames.ERROR, frames.WRONG_OWNER, frames.NOT_DELIVERED))
_LATE = messages.pack_failure(errors.DeadlineExceeded("The deadline passed."))
_NO_GREETING = (
    "it hung up without a greeting: see that it runs this release (0.1.0 speaks gRPC), "
    "with this database"
)


class CallingConnection(Connection):
    """A connection that takes calls from the moment it is made, and sends them once greeted.

    It never stops reading, so a host that waits for its answers to be read cannot deadlock.
    """

    def __init__(self, address: str, message_bytes: int, on_fault: Callable[[str], None]) -> None:
        super().__init__(message_bytes, keeps_order=True)
        self.greeted: asyncio.Future[None] = self._loop.create_future()
        self.takes_calls = True
        self._address = address
        self._on_fault = on_fault
        self._calls: dict[int, tuple[asyncio.Future[messages.Outcome], float]] = {}
        self._last_call_id = frames.NO_CALL
        self._timer = SharedTimer()

    async def call(self, method: Method[Any, Any], target: Target, request: Message) -> Any:
        call_id, outcome = self._start(method, target, request)
        try:
            kind, data = await outcome
        except asyncio.CancelledError:
            self._abandon(call_id)
            raise
        try:
            if kind == frames.RESPONSE:
                return method.response_type.FromString(data)
            raise messages.unpack_failure(kind, data)
        except (DecodeError, KeyError) as error:
            raise error_for_caller(error, host=self._address, method=method.name) from error

    def turn_back_unsent(self) -> None:
        """End the calls of which nothing has been written, as safe to repeat."""
        self._turn_back([call_id for call_id in self._calls if self._queue.withdraw(call_id)])

    def retire(self) -> None:
        """Take no more calls, and close once those under way have ended."""
        self.takes_calls = False
        if not self._calls:
            self.close()

    def connection_lost(self, error: Exception | None) -> None:
        if not self._reader.is_greeted:
            self.close(_NO_GREETING)
        else:
            self.close(f"the connection broke ({error or 'closed'})" if self._calls else None)

    def _start(
        self, method: Method[Any, Any], target: Target, request: Message
    ) -> tuple[int, asyncio.Future[messages.Outcome]]:
        if (expires_at := deadline.get()) is None:
            expires_at = math.inf
        if (seconds := expires_at - self._loop.time()) <= 0:
            raise messages.unpack_failure(*_LATE)
        data = messages.pack_call(method, target, seconds, request)
        if len(data) > self._message_bytes:
            raise messages.too_large("request", len(data), self._message_bytes)
        call_id = self._last_call_id = self._last_call_id + 1
        outcome = self._loop.create_future()
        self._calls[call_id] = outcome, expires_at
        self._send(frames.CALL, call_id, data)
        if expires_at < self._timer.due_at:
            self._timer.set(expires_at, self._expire)
        return call_id, outcome

    def _end(self, call_id: int, outcome: messages.Outcome) -> None:
        # An answer can cross the call's cancellation.
        if (call := self._calls.pop(call_id, None)) and not call[0].done():
            call[0].set_result(outcome)
        if not self.takes_calls:
            self.retire()

    def _abandon(self, call_id: int) -> None:
        """End a call that is late or cancelled, and stop the host's work on it."""
        if call_id in self._calls and not self._queue.withdraw(call_id):
            self._send(frames.CANCEL, call_id)
        self._end(call_id, _LATE)

    def _turn_back(self, call_ids: Iterable[int]) -> None:
        outcome = messages.pack_failure(NotDelivered(f"{self._address} cannot be reached"))
        for call_id in call_ids:
            self._queue.withdraw(call_id)
            self._end(call_id, outcome)

    def _expire(self) -> None:
        now = self._loop.time()
        for call_id in [each for each, (_, at) in self._calls.items() if at <= now]:
            self._abandon(call_id)
        earliest = min((at for _, at in self._calls.values()), default=math.inf)
        self._timer.set(max(earliest, now + _EXPIRY_GAP_SECONDS), self._expire)

    def _on_greeted(self) -> None:
        super()._on_greeted()
        self.greeted.set_result(None)

    def _on_message(self, kind: int, call_id: int, data: bytes) -> None:
        if kind in _OUTCOMES:
            self._end(call_id, (kind, data))
        elif kind == frames.GOODBYE:
            last_started = int.from_bytes(data)
            self._turn_back([each for each in self._calls if each > last_started])
            self.retire()
        else:
            raise frames.ProtocolError(f"a host sent a frame of kind {kind}")

    def _on_closed(self, fault: str | None) -> None:
        self.takes_calls = False
        self._timer.set(math.inf, self._expire)
        if fault is not None:
            self._on_fault(fault)
        self.turn_back_unsent()
        how = "left" if fault is None else "was cut off"
        error = errors.Unavailable(f"The host {self._address} {how} during the call.")
        outcome = messages.pack_failure(error)
        for call_id in list(self._calls):
            self._end(call_id, outcome)
