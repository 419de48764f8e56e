"""Requests that applications have committed, and the server has yet to apply."""

from tt_persist.outbox.store import OutboxCounts, OutboxRow, OutboxStore, target_of

__all__ = ["OutboxCounts", "OutboxRow", "OutboxStore", "target_of"]
