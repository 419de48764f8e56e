"""The entries in which a run of any kind holds streams and channels.

Their letters are capitals, apart from those of a kind's own collections.
"""

from typing import Any

from tt_persist.machine.entries import Entries
from tt_persist.machine.run import Run
from tt_persist.proto.feed_pb2 import StoredChannel, StoredListener, StoredStream
from tt_persist.proto.stream_pb2 import Notification

Holder = Run[Any]


def streams_of(run: Holder) -> Entries[StoredStream]:
    return Entries(run.book, "S", StoredStream)


def channels_of(run: Holder) -> Entries[StoredChannel]:
    return Entries(run.book, "C", StoredChannel)


def listeners_of(run: Holder) -> Entries[StoredListener]:
    """Keyed by `within` the listener's ID."""
    return Entries(run.book, "L", StoredListener)


def notifications_of(run: Holder) -> Entries[Notification]:
    """Keyed by `within` the notification's sequence."""
    return Entries(run.book, "N", Notification)


def within(channel: str, key: object) -> str:
    return f"{channel}\0{key}"


def copy_holdings(source: Holder, target: Holder) -> None:
    collections: Any = (streams_of, channels_of, listeners_of, notifications_of)
    for collection_of in collections:
        for key, entry in collection_of(source).items():
            collection_of(target).put(key, entry)
