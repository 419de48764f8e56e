"""The storage engine of a Temporal server, and a server built on it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tt_persist.api.limits import Limits
    from tt_persist.backends.opening import open_stores
    from tt_persist.frontend.access import Access
    from tt_persist.server.embedded import Server
    from tt_persist.server.errors import StartupError
    from tt_persist.server.operations.snapshot import snapshot
    from tt_persist.transactions import AsyncOutbox, Outbox

__all__ = [
    "Access",
    "AsyncOutbox",
    "Limits",
    "Outbox",
    "Server",
    "StartupError",
    "open_stores",
    "snapshot",
]

# Loaded on first use, so that the stores work without grpc being imported.
_MODULES = {
    "Access": "tt_persist.frontend.access",
    "AsyncOutbox": "tt_persist.transactions",
    "Limits": "tt_persist.api.limits",
    "Outbox": "tt_persist.transactions",
    "Server": "tt_persist.server.embedded",
    "StartupError": "tt_persist.server.errors",
    "open_stores": "tt_persist.backends.opening",
    "snapshot": "tt_persist.server.operations.snapshot",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
