"""Appending to a stream from outside its workflow, exactly once and attempt by attempt."""

import asyncio
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Generic, Self

from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.records import is_data
from tt_persist.streams import _values as values
from tt_persist.streams._connection import TRANSIENT_STATUSES, Address, Connection
from tt_persist.streams._values import T


class Producer(Generic[T]):
    """One attempt's writer to a stream, from `StreamHandle.producer` or `activity_producer`.

    It numbers its records, so a repeated request appends them once. Tasks may share it.

    A retry starts from its first record again. For as long as it repeats what the attempt before
    it stored, nothing is written. Its first record that differs supersedes the rest of those.
    """

    def __init__(
        self,
        connection: Connection,
        address: Address,
        handle_id: str,
        opened: wire.OpenProducerResponse,
        *,
        resume: bool,
    ) -> None:
        self._connection, self._opened = connection, opened
        writer: Address = {**address, "producer_id": opened.producer_id, "attempt": opened.attempt}
        self._request = partial(wire.AppendStreamRequest, handle_id=handle_id, **writer)
        self._earlier: _EarlierRecords | None = None
        self._next_sequence = opened.last_sequence + 1
        if opened.is_retry and not resume:
            self._earlier = _EarlierRecords(connection, address, opened)
            self._next_sequence = max(opened.first_sequence, opened.repeated_sequence + 1)
        self._lock = asyncio.Lock()
        self._in_doubt: wire.AppendStreamRequest | None = None
        self._is_closed = False

    @classmethod
    async def _open(
        cls, connection: Connection, address: Address, *, resume: bool, **who: Any
    ) -> Self:
        request = wire.OpenProducerRequest(handle_id=str(uuid.uuid4()), **address, **who)
        opened = await connection.call(request, wire.OpenProducerResponse)
        return cls(connection, address, request.handle_id, opened, resume=resume)

    @property
    def appended(self) -> int:
        """How many records this attempt has appended or, with `resume`, all attempts have."""
        return self._next_sequence - self._opened.first_sequence

    async def append(
        self, *items: T, topic: str = "", metadata: Mapping[str, str] | None = None
    ) -> None:
        """Append a record for each item, durably. Many at a time cost little more than one."""
        async with self._lock:
            await self._resend_in_doubt()
            repeated = await self._skip_repeats(items, topic, dict(metadata or {}))
            if items and repeated == len(items):
                # The server keeps the position for a later handle, and may have shut this one out.
                await self._send(self._request(sequence=self._next_sequence))
                return
            bodies = await self._connection.client.data_converter.encode(items[repeated:])
            for batch in values.in_batches(bodies, topic, metadata):
                request = self._request(sequence=self._next_sequence)
                for body in batch:
                    request.records.add(body=body, topic=topic, metadata=metadata)
                await self._send(request)

    async def close(self) -> None:
        """Declare this attempt complete, which supersedes the earlier records that it left out.

        `finish` and the end of `activity_producer` do this too.
        """
        async with self._lock:
            await self._close()

    async def finish(self) -> None:
        """End the stream, so that readers stop and no record can follow. This is idempotent."""
        async with self._lock:
            await self._resend_in_doubt()
            if self._earlier is not None:
                await self._close()
            last = wire.StreamRecord(kind=wire.STREAM_RECORD_KIND_FINISH)
            try:
                await self._send(self._request(records=[last], close=True))
            except RPCError as error:
                if error.status != RPCStatusCode.FAILED_PRECONDITION:
                    raise
                # If it was this handle that was refused, and not the record, this raises too.
                await self._send(self._request(close=True))

    async def _close(self) -> None:
        await self._resend_in_doubt()
        if not self._is_closed:
            await self._send(self._request(sequence=self._next_sequence, close=True))

    async def _skip_repeats(self, items: Sequence[T], topic: str, metadata: dict[str, str]) -> int:
        """Pass over the first items that earlier attempts have stored, and return their number."""
        if self._earlier is None:
            return 0
        # A codec may encrypt one value differently each time, so they are compared without it.
        bodies = self._connection.client.data_converter.payload_converter.to_payloads(items)
        for count, body in enumerate(bodies):
            stored = await self._earlier.find(self._next_sequence)
            content = stored and (stored.body, stored.topic, dict(stored.metadata))
            if content != (body, topic, metadata):
                return count
            self._next_sequence += 1
        return len(bodies)

    async def _resend_in_doubt(self) -> None:
        """Resend a batch whose outcome is unknown, since its sequences may have been taken."""
        if self._in_doubt is not None and self._in_doubt.sequence:
            await self._send(self._in_doubt)

    async def _send(self, request: wire.AppendStreamRequest) -> None:
        self._in_doubt = request
        try:
            response = await self._connection.call(request, wire.AppendStreamResponse)
        except RPCError as error:
            if error.status not in TRANSIENT_STATUSES and error.status != RPCStatusCode.INTERNAL:
                self._in_doubt = None
            raise
        self._in_doubt, self._is_closed = None, request.close
        if request.sequence and (request.records or request.close):
            self._earlier, self._next_sequence = None, response.last_sequence + 1


class _EarlierRecords:
    """The records of a producer's earlier attempts that are not superseded, read page by page."""

    def __init__(
        self, connection: Connection, address: Address, opened: wire.OpenProducerResponse
    ) -> None:
        self._connection, self._opened = connection, opened
        self._request = wire.ReadStreamRequest(stream_uid=opened.stream_uid, **address)
        self._request.start_position.offset = opened.from_offset
        self._records: deque[wire.StreamRecord] = deque()

    async def find(self, sequence: int) -> wire.StreamRecord | None:
        """Return the record, decoded by the codec. `sequence` must not go down between calls."""
        while sequence <= self._opened.last_sequence:
            while self._records and self._records[0].sequence < sequence:
                self._records.popleft()
            if self._records:
                return self._records[0] if self._records[0].sequence == sequence else None
            if self._request.start_position.offset >= self._opened.to_offset:
                break
            await self._read_page()
        return None

    async def _read_page(self) -> None:
        position = self._request.start_position
        try:
            page = await self._connection.call(self._request, wire.ReadStreamResponse)
        except RPCError as error:
            if error.status != RPCStatusCode.FAILED_PRECONDITION:
                raise
            # What has been truncated cannot be compared, and so counts as different.
            position.offset = self._opened.to_offset
            return
        producer_id = self._opened.producer_id
        own = [each for each in page.records if is_data(each) and each.producer_id == producer_id]
        decoded = await self._connection.decode([each.body for each in own], RawValue)
        for record, raw in zip(own, decoded, strict=True):
            record.body.CopyFrom(raw.payload)
        self._records.extend(own)
        position.offset = page.next_offset
