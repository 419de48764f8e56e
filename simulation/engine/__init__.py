"""An engine on the public API of `tt_persist.ownership`, under the same faults as the server."""
