"""Reading, following and writing a stream from outside a workflow."""

from collections.abc import AsyncIterator
from typing import Generic

from temporalio.api.common.v1 import Execution

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist._api.streams.records import is_data
from tt_persist.streams import _values as values
from tt_persist.streams._connection import Address, Connection
from tt_persist.streams._errors import Notices, OnSuperseded, StreamInterrupted
from tt_persist.streams._producer import Producer
from tt_persist.streams._values import Record, Start, T


class StreamHandle(Generic[T]):
    """A handle to one stream, which `StreamClient.stream` and `create_stream` return."""

    def __init__(
        self, connection: Connection, name: str, value_type: type[T], owner: Execution | None
    ) -> None:
        self._connection, self._value_type = connection, value_type
        self._address: Address = {"stream": name, "execution": owner}

    def read(
        self,
        start: Start = "earliest",
        *,
        on_superseded: OnSuperseded | None = None,
        include_superseded: bool = False,
    ) -> AsyncIterator[Record[T]]:
        """Yield the records that the stream has now, from `start` on.

        Superseded records are left out unless `include_superseded`. `on_superseded` is as in
        `follow`.
        """
        request = wire.ReadStreamRequest(**values.start_fields(start), **self._address)
        request.include_superseded = include_superseded
        return self._records(request, on_superseded, follow=False)

    def follow(
        self, start: Start = "earliest", *, on_superseded: OnSuperseded | None = None
    ) -> AsyncIterator[Record[T]]:
        """Yield the records from `start` on as they come, until the stream finishes.

        If its workflow closes first without completing, this raises `StreamInterrupted`. If yielded
        records are superseded, it calls `on_superseded` or else raises `RecordsSuperseded`.
        """
        request = wire.ReadStreamRequest(**values.start_fields(start), **self._address)
        return self._records(request, on_superseded, follow=True)

    async def _records(
        self, request: wire.ReadStreamRequest, on_superseded: OnSuperseded | None, *, follow: bool
    ) -> AsyncIterator[Record[T]]:
        notices, end = Notices(request.stream, request.start_position.offset, on_superseded), None
        # The first read does not wait, so that a retry cannot move the position of "tail".
        while True:
            page = await self._connection.call(request, wire.ReadStreamResponse)
            info = page.info
            # A page leaves out what has been superseded since the read began, so the read must
            # go on to the notice and to the records that replace them.
            if follow or end is None or info.last_notice_offset >= end:
                end = info.to_offset
            records = [each for each in page.records if each.offset < end]
            bodies = [each.body for each in records if is_data(each)]
            decoded = iter(await self._connection.decode(bodies, self._value_type))
            for record in records:
                if is_data(record):
                    if not record.superseded:
                        notices.note_given(record.producer_id, record.offset, record.sequence)
                    yield values.record_of(record, next(decoded), info.stream_uid)
                elif record.kind == wire.STREAM_RECORD_KIND_SUPERSEDE:
                    notices.tell(record)
            if page.next_offset >= end and (info.finished or not follow):
                if follow and info.HasField("interruption"):
                    raise StreamInterrupted(request.stream, info.interruption)
                return
            request.start_position.offset, request.wait = page.next_offset, follow
            request.stream_uid = info.stream_uid
            if info.HasField("owner"):
                request.execution.CopyFrom(info.owner)

    async def producer(
        self, producer_id: str, attempt: int = 1, *, resume: bool = False
    ) -> Producer[T]:
        """Open the only writer under this ID, which shuts out earlier handles and attempts.

        A higher attempt starts again from its first record. With `resume`, it goes on after the
        records of the earlier attempts, as a later handle of the same attempt always does.
        """
        return await Producer._open(
            self._connection, self._address, resume=resume, producer_id=producer_id, attempt=attempt
        )

    async def describe(self) -> wire.StreamInfo:
        """Describe the stream's offsets, retention and owner, and whether it is finished."""
        request = wire.DescribeStreamRequest(**self._address)
        return await self._connection.call(request, wire.StreamInfo)

    async def truncate(self, offset: int) -> None:
        """Remove the records before this offset."""
        request = wire.TruncateStreamRequest(offset=offset, **self._address)
        await self._connection.call(request, wire.StreamInfo)

    async def delete(self) -> None:
        """Delete a standalone stream and its records."""
        if self._address["execution"] is not None:
            raise ValueError("a workflow's stream is deleted with the workflow")
        request = wire.DeleteStreamRequest(stream=self._address["stream"])
        await self._connection.call(request, wire.DeleteStreamResponse)
