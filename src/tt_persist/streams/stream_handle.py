"""A stream, from outside its workflow: reading, following and producing."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from typing import Any, Generic

from temporalio.api.common.v1 import Execution
from temporalio.service import RPCError, RPCStatusCode

from tt_persist.proto import stream_pb2 as wire
from tt_persist.streams import values
from tt_persist.streams.connection import PASSING, Connection
from tt_persist.streams.values import Record, Start, T


class StreamHandle(Generic[T]):
    """Made by `StreamClient.stream` and `StreamClient.create_stream`."""

    def __init__(
        self, connection: Connection, name: str, value_type: type[T], owner: Execution | None
    ) -> None:
        self._connection, self._value_type = connection, value_type
        self._address: dict[str, Any] = {"stream": name, "execution": owner}

    def read(self, start: Start = "earliest") -> AsyncIterator[Record[T]]:
        """The records that the stream has now."""
        return self._records(start, follow=False)

    def follow(self, start: Start = "earliest") -> AsyncIterator[Record[T]]:
        """The records as they come, until the stream finishes."""
        return self._records(start, follow=True)

    async def _records(self, start: Start, *, follow: bool) -> AsyncIterator[Record[T]]:
        # The first read does not wait, so that a retry cannot move the place of "tail".
        request = wire.ReadStreamRequest(start_position=values.position_of(start), **self._address)
        converter, end = self._connection.client.data_converter, None
        while True:
            page = await self._connection.call("ReadStream", request, wire.ReadStreamResponse)
            if follow or end is None:
                end = page.info.to_offset
            records = [each for each in page.records if values.is_data(each) and each.offset < end]
            hints: Any = None if self._value_type is object else [self._value_type] * len(records)
            decoded = (
                await converter.decode([each.body for each in records], hints) if records else ()
            )
            for record, value in zip(records, decoded, strict=True):
                yield values.record_of(record, value)
            if page.next_offset >= end and (page.info.finished or not follow):
                return
            request.start_position.offset, request.wait = page.next_offset, follow
            request.stream_uid = page.info.stream_uid
            if page.info.HasField("owner"):
                request.execution.CopyFrom(page.info.owner)

    async def producer(self, producer_id: str, attempt: int = 1) -> "Producer[T]":
        """Shuts out the producer's earlier attempts, and goes on where they stopped."""
        producer = Producer(self, producer_id, attempt)
        await producer._send(producer._request())
        return producer

    async def describe(self) -> wire.StreamInfo:
        request = wire.DescribeStreamRequest(**self._address)
        return await self._connection.call("DescribeStream", request, wire.StreamInfo)

    async def truncate(self, offset: int) -> None:
        """Remove the records before this offset."""
        request = wire.TruncateStreamRequest(offset=offset, **self._address)
        await self._connection.call("TruncateStream", request, wire.StreamInfo)

    async def delete(self) -> None:
        if self._address["execution"] is not None:
            raise ValueError("a workflow's stream is deleted with the workflow")
        request = wire.DeleteStreamRequest(stream=self._address["stream"])
        await self._connection.call("DeleteStream", request, wire.DeleteStreamResponse)


class Producer(Generic[T]):
    """Numbers its records, so that a request that is repeated appends them once."""

    def __init__(self, stream: StreamHandle[T], producer_id: str, attempt: int) -> None:
        self._stream, self._producer_id, self._attempt = stream, producer_id, attempt
        self._appended = 0
        self._lock = asyncio.Lock()
        self._in_doubt: wire.AppendStreamRequest | None = None

    @property
    def appended(self) -> int:
        """How many records the stream has had from this producer, over all its attempts."""
        return self._appended

    async def append(
        self, *items: T, topic: str = "", metadata: Mapping[str, str] | None = None
    ) -> None:
        """Returns once the records are durable. Many at a time cost little more than one."""
        async with self._lock:
            await self._settle_doubt()
            bodies = await self._stream._connection.client.data_converter.encode(items)
            for batch in values.in_batches(bodies, topic, metadata):
                request = self._request(sequence=self._appended + 1)
                for body in batch:
                    request.records.add(body=body, topic=topic, metadata=metadata)
                await self._send(request)

    async def finish(self) -> None:
        """Readers stop here, and no record can follow. A finished stream stays as it is."""
        async with self._lock:
            await self._settle_doubt()
            last = wire.StreamRecord(kind=wire.STREAM_RECORD_KIND_FINISH)
            try:
                await self._send(self._request(records=[last]))
            except RPCError as error:
                refused = error.status == RPCStatusCode.FAILED_PRECONDITION
                if not (refused and (await self._stream.describe()).finished):
                    raise

    def _request(self, **fields: Any) -> wire.AppendStreamRequest:
        return wire.AppendStreamRequest(
            producer_id=self._producer_id, attempt=self._attempt, **self._stream._address, **fields
        )

    async def _settle_doubt(self) -> None:
        """Other records under the numbers of a batch that did land would be dropped as repeats."""
        if self._in_doubt is not None and self._in_doubt.sequence:
            await self._send(self._in_doubt)

    async def _send(self, request: wire.AppendStreamRequest) -> None:
        self._in_doubt, call = request, self._stream._connection.call
        try:
            response = await call("AppendStream", request, wire.AppendStreamResponse)
        except RPCError as error:
            if error.status not in PASSING and error.status != RPCStatusCode.INTERNAL:
                self._in_doubt = None
            raise
        self._in_doubt, self._appended = None, response.last_sequence
