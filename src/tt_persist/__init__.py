"""The storage engine of a Temporal server, and a server built on it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tt_persist._api.limits import Limits
    from tt_persist._cluster.tap import Frame
    from tt_persist._roles.frontend.access import Access
    from tt_persist._server.embedded import Server
    from tt_persist._server.errors import StartupError
    from tt_persist._server.operations.snapshot import snapshot
    from tt_persist._transactions import AsyncOutbox, Outbox
    from tt_persist.backends.opening import open_stores

__all__ = [
    "Access",
    "AsyncOutbox",
    "Frame",
    "Limits",
    "Outbox",
    "Server",
    "StartupError",
    "open_stores",
    "snapshot",
]

# Loaded on first use, so that the stores work without grpc being imported.
_MODULES = {
    "Access": "tt_persist._roles.frontend.access",
    "AsyncOutbox": "tt_persist._transactions",
    "Frame": "tt_persist._cluster.tap",
    "Limits": "tt_persist._api.limits",
    "Outbox": "tt_persist._transactions",
    "Server": "tt_persist._server.embedded",
    "StartupError": "tt_persist._server.errors",
    "open_stores": "tt_persist.backends.opening",
    "snapshot": "tt_persist._server.operations.snapshot",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
