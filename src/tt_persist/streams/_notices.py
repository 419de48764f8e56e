"""Deciding which notices of superseded records a reader must hear."""

from collections.abc import Callable
from typing import TypeAlias

from tt_persist._api.streams import stream_pb2 as wire
from tt_persist.streams._errors import RecordsSuperseded

OnSuperseded: TypeAlias = Callable[[RecordsSuperseded], object]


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
        """If the reader may have a covered record, call `on_superseded`, or raise without one."""
        offset, sequence = self._last_given.get(notice.producer_id, (-1, -1))
        from_offset = notice.superseded_from_offset
        if from_offset < self._resumed_at or (
            offset >= from_offset and sequence >= notice.sequence
        ):
            superseded = RecordsSuperseded(self._stream, notice)
            if self._on_superseded is None:
                raise superseded
            self._on_superseded(superseded)
