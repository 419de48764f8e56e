"""The errors that a reader of a stream gets in place of the next record, and when it gets them.

Each is an `ApplicationError`, so a workflow that does not catch one fails, and is not left stuck.
"""

from collections.abc import Callable

from temporalio.client import WorkflowExecutionStatus
from temporalio.exceptions import ApplicationError

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist.streams._values import Record


class StreamError(ApplicationError):
    """The base class of the errors of reading. `stream` is the stream's name or ID."""

    def __init__(self, stream: str, message: str) -> None:
        super().__init__(message, type=type(self).__name__)
        self.stream = stream


class RecordsSuperseded(StreamError):
    """A later attempt has replaced records that the reader may have been given.

    They are those of `producer_id`, from `from_offset` up to `to_offset`, whose sequence is at
    least `from_sequence`. `record in error` says whether a record is one of them.
    """

    def __init__(self, stream: str, notice: wire.StreamRecord) -> None:
        self.producer_id = notice.producer_id
        self.from_offset, self.to_offset = notice.superseded_from_offset, notice.offset
        self.from_sequence = notice.sequence
        cause = f"Attempt {notice.attempt} of the producer" if notice.attempt else "A reset"
        what = (
            f"{cause} has superseded the records of {self.producer_id!r} in the stream {stream!r} "
            f"from sequence {self.from_sequence}"
            if self.producer_id
            else f"{cause} has superseded the workflow's records in the stream {stream!r} "
            f"from offset {self.from_offset}"
        )
        super().__init__(stream, f"{what}. Pass on_superseded= to discard them and read on.")

    def __contains__(self, record: Record[object]) -> bool:
        return (
            record.producer_id == self.producer_id
            and record.sequence >= self.from_sequence
            and self.from_offset <= record.offset < self.to_offset
        )


OnSuperseded = Callable[[RecordsSuperseded], object]


class Notices:
    """The records that one reader has been given, and how to tell it that some are superseded."""

    def __init__(self, stream: str, resumed_at: int, on_superseded: OnSuperseded | None) -> None:
        self._stream, self._on_superseded = stream, on_superseded
        self._resumed_at = resumed_at
        """The reader may have had any record before this offset, from an earlier read."""
        self._last_given: dict[str, tuple[int, int]] = {}
        """The offset and the sequence of the last record of each producer."""

    def note_given(self, producer_id: str, offset: int, sequence: int) -> None:
        self._last_given[producer_id] = offset, sequence

    def tell(self, notice: wire.StreamRecord) -> None:
        """Call `on_superseded`, or else raise, if the reader may have a superseded record."""
        offset, sequence = self._last_given.get(notice.producer_id, (-1, -1))
        from_offset = notice.superseded_from_offset
        if from_offset < self._resumed_at or (
            offset >= from_offset and sequence >= notice.sequence
        ):
            superseded = RecordsSuperseded(self._stream, notice)
            if self._on_superseded is None:
                raise superseded
            self._on_superseded(superseded)


class StreamTruncated(StreamError):
    """The records from `from_offset` up to `to_offset` were removed before they were delivered."""

    def __init__(self, stream: str, from_offset: int, to_offset: int) -> None:
        message = f"Offsets {from_offset} to {to_offset} of the stream {stream!r} were truncated."
        super().__init__(stream, message)
        self.from_offset, self.to_offset = from_offset, to_offset


class StreamDeleted(StreamError):
    """The stream that a subscription reads no longer exists, and the subscription has ended."""

    def __init__(self, stream: str, offset: int) -> None:
        message = f"The stream {stream!r} that was to be read from offset {offset} does not exist."
        super().__init__(stream, f"{message} It has been deleted, or replaced by another.")


class UnreadableRecords(StreamError):
    """The records from `from_offset` up to `to_offset` are not values of the stream's type."""

    def __init__(self, stream: str, from_offset: int, to_offset: int, cause: str) -> None:
        message = f"Offsets {from_offset} to {to_offset} of the stream {stream!r} cannot be read"
        super().__init__(stream, f"{message}: {cause}")
        self.from_offset, self.to_offset = from_offset, to_offset


class StreamInterrupted(StreamError):
    """The stream's workflow closed without completing, and before the stream was finished.

    `status` is the run's. `next_run_id` names its retry or next cron run, whose streams start
    afresh, or is None.
    """

    def __init__(self, stream: str, interruption: wire.StreamInterruption) -> None:
        self.status = WorkflowExecutionStatus(interruption.status)
        self.next_run_id = interruption.next_run_id or None
        message = f"The stream {stream!r} was cut short: its workflow's run is {self.status.name}."
        later = f" The run {self.next_run_id} starts it afresh." if self.next_run_id else ""
        super().__init__(stream, message + later)
