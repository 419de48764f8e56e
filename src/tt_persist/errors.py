"""What a store raises. A write that returns has committed; each error is one other outcome."""

__all__ = [
    "AlreadyExists",
    "AlreadyRunning",
    "CannotOpen",
    "CorruptData",
    "InvalidRequest",
    "OutcomeUnknown",
    "OwnershipLost",
    "StoreError",
    "StoreUnavailable",
    "VersionConflict",
]


class StoreError(Exception):
    """The base of every error that a store raises."""


class OwnershipLost(StoreError):
    """The shard or task queue has been taken again, by `owner`. Nothing was written."""

    def __init__(self, subject: str, owner: str) -> None:
        super().__init__(f"{subject} is now owned by {owner!r}")
        self.owner = owner


class VersionConflict(StoreError):
    """What is stored is not what the write expected. Nothing was written."""


class AlreadyRunning(StoreError):
    """Another run of the workflow ID, `run_id`, is current and open. Nothing was written."""

    def __init__(self, workflow_id: str, run_id: str) -> None:
        super().__init__(f"workflow {workflow_id!r} is already running as run {run_id}")
        self.run_id = run_id


class AlreadyExists(StoreError):
    """The namespace's name or ID is taken. Nothing was written."""


class InvalidRequest(StoreError):
    """The request breaks the contract, whatever is stored. Nothing was written."""


class OutcomeUnknown(StoreError):
    """The write may have committed, or may still. Take the lease again, then reload."""


class StoreUnavailable(StoreError):
    """The database cannot be reached, its disk is full, or it is closed. Nothing was written."""


class CorruptData(StoreError):
    """Stored bytes fail their checksum, or a history has a gap."""


class CannotOpen(StoreError):
    """The database cannot be used. The message is for the operator and holds no password."""
