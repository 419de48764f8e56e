"""Help for tests: `Cluster`, pytest `fixtures`, a `postgres` server and a `contract` suite."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tt_persist.testing._cluster import Cluster

__all__ = ["Cluster"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that the contract suite runs without grpc being imported.
        if name != "Cluster":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tt_persist.testing._cluster import Cluster

        return Cluster
