"""A connection to the database under test, and the faults that it can suffer."""

from tt_persist.stores import Stores


class Connection:
    """One set of stores on the database under test. A subclass adds the faults that it can cause.

    Each fault is optional. Without `pause`, calls overlap only for as long as they happen to take,
    so a fence that checks the lease and forgets to lock it will seldom be caught.
    """

    def __init__(self, stores: Stores) -> None:
        self.stores = stores

    async def pause(self) -> None:
        """Until `resume`, hold each write of these stores between its checks and its commit."""

    async def resume(self) -> None:
        """Let the writes that `pause` holds go on."""

    async def is_waiting(self) -> bool:
        """Say whether a write is held, by the pause or by a lock. Override it with `pause`."""
        return True

    def cut(self) -> bool:
        """Break the stores' connections, and let them make new ones. Return False if none can be.

        From then on, any call of these stores may raise `OutcomeUnknown` or `StoreUnavailable`.
        """
        return False
