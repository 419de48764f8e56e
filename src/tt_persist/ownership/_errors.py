"""The errors of ownership. All others are the stores' own."""

from tt_persist.errors import VersionConflict


class WrongOwner(Exception):
    """This host has done nothing, because `owner` serves the shard or the task queue.

    `owner` is the address to ask next. It is this host's own while a lease is being taken again,
    and empty if no owner is known.
    """

    def __init__(self, owner: str) -> None:
        super().__init__(f"ask the owner, {owner!r}" if owner else "no owner is known just now")
        self.owner = owner


class Abandoned(Exception):
    """A delivery was cancelled, or dropped, before it was finished."""


class TimerSpent(VersionConflict):
    """Another transaction has spent a timer since it was delivered."""
