"""The runs that hold streams and channels."""

from typing import Any

from tt_persist._api.streams.stream_pb2 import StreamInfo
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.feed_base.feed_pb2 import FeedState

Holder = Run[Any]
"""A run that holds feeds. Capital letters are reserved for the collections that concern feeds."""


class FeedRun(Run[FeedState]):
    """A standalone run, which holds one stream or one channel and nothing else."""

    state_type = FeedState

    @property
    def is_open(self) -> bool:
        # Its timer only cleans up, so a test clock has no reason to skip to it.
        return False

    @property
    def stream_info(self) -> StreamInfo | None:
        """The description of the run's stream, or None if it holds a channel."""
        return None


def within(name: str, key: object) -> str:
    """Return the key of an entry that belongs to the stream or the channel of this name."""
    return f"{name}\0{key}"


def is_half_full(run: Holder) -> bool:
    """Say whether the run's state has passed half of its limit, beyond which feeds may not grow.

    Outside writers must not push a workflow over the limit itself, which would terminate it.
    """
    return run.size_bytes() > run.step.limits.state_bytes // 2


def retain(run: FeedRun) -> None:
    """Have the run expire when the namespace's retention has passed from now."""
    run.state.expires_at_ns = run.step.now_ns + run.step.namespace.retention_ns
    run.wake_by(run.state.expires_at_ns)
