"""The entries in which a run of any kind holds streams and channels.

Their letters are capitals, apart from those of a kind's own collections.
"""

from typing import Any

from tt_persist._api.streams.stream_pb2 import Notification, StreamRecords
from tt_persist._kinds.base.entries import Entries
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.feeds.feed_pb2 import (
    StoredChannel,
    StoredListener,
    StoredProducer,
    StoredStream,
)

Holder = Run[Any]


def streams_of(run: Holder) -> Entries[StoredStream]:
    return Entries(run.book, "S", StoredStream)


def producers_of(run: Holder) -> Entries[StoredProducer]:
    """Keyed by `within` the digest of the producer's ID."""
    return Entries(run.book, "P", StoredProducer)


def notices_of(run: Holder) -> Entries[StreamRecords]:
    """Each stream's latest notices of superseded records, keyed by the stream's name."""
    return Entries(run.book, "X", StreamRecords)


def channels_of(run: Holder) -> Entries[StoredChannel]:
    return Entries(run.book, "C", StoredChannel)


def listeners_of(run: Holder) -> Entries[StoredListener]:
    """Keyed by `within` the listener's ID."""
    return Entries(run.book, "L", StoredListener)


def notifications_of(run: Holder) -> Entries[Notification]:
    """Keyed by `within` the notification's sequence."""
    return Entries(run.book, "N", Notification)


def within(name: str, key: object) -> str:
    """The key of something that belongs to the stream or the channel of this name."""
    return f"{name}\0{key}"


def is_crowded(run: Holder) -> bool:
    """Writers must not push a workflow over the state limit, which would terminate it."""
    return run.size_bytes() > run.step.limits.state_bytes // 2


def copy_holdings(source: Holder, target: Holder) -> None:
    """Copy all but the producers, of which the target may need only some."""
    collections: Any = (streams_of, notices_of, channels_of, listeners_of, notifications_of)
    for collection_of in collections:
        for key, entry in collection_of(source).items():
            collection_of(target).put(key, entry)
