"""Starting and signalling workflows inside an application's own database transaction."""

from tt_persist._transactions.outboxes import AsyncOutbox, Outbox, StartOptions

__all__ = ["AsyncOutbox", "Outbox", "StartOptions"]
