"""The entries in which a run of any kind holds streams and channels.

Their letters are capitals, apart from those of a kind's own collections.
"""

from typing import Any

from tt_persist._api.streams.stream_pb2 import Notification, StreamRecords
from tt_persist._kinds.base.entries import Collection, Entries
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.feeds.feed_pb2 import (
    StoredChannel,
    StoredListener,
    StoredProducer,
    StoredStream,
)

Holder = Run[Any]

STREAMS = Collection("S", "streams", StoredStream)
PRODUCERS = Collection("P", "producers", StoredProducer)
SUPERSEDE_NOTICES = Collection("X", "supersede_notices", StreamRecords)
CHANNELS = Collection("C", "channels", StoredChannel)
LISTENERS = Collection("L", "listeners", StoredListener)
NOTIFICATIONS = Collection("N", "notifications", Notification)
HOLDINGS = (STREAMS, PRODUCERS, SUPERSEDE_NOTICES, CHANNELS, LISTENERS, NOTIFICATIONS)


def streams_of(run: Holder) -> Entries[StoredStream]:
    return STREAMS.of(run)


def producers_of(run: Holder) -> Entries[StoredProducer]:
    """Keyed by `within` the digest of the producer's ID."""
    return PRODUCERS.of(run)


def notices_of(run: Holder) -> Entries[StreamRecords]:
    """Each stream's latest notices of superseded records, keyed by the stream's name."""
    return SUPERSEDE_NOTICES.of(run)


def channels_of(run: Holder) -> Entries[StoredChannel]:
    return CHANNELS.of(run)


def listeners_of(run: Holder) -> Entries[StoredListener]:
    """Keyed by `within` the listener's ID."""
    return LISTENERS.of(run)


def notifications_of(run: Holder) -> Entries[Notification]:
    """Keyed by `within` the notification's sequence."""
    return NOTIFICATIONS.of(run)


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
