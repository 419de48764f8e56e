"""The storage engine of a Temporal server, and a server built on it."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tt_persist.api.limits import Limits
    from tt_persist.backends.opening import open_stores
    from tt_persist.frontend.access import Access
    from tt_persist.server.embedded import Server
    from tt_persist.server.errors import StartupError

__all__ = ["Access", "Limits", "Server", "StartupError", "open_stores"]

# Loaded on first use, so that the stores work without grpc being imported.
_MODULES = {
    "Access": "tt_persist.frontend.access",
    "Limits": "tt_persist.api.limits",
    "Server": "tt_persist.server.embedded",
    "StartupError": "tt_persist.server.errors",
    "open_stores": "tt_persist.backends.opening",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULES[name]), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
