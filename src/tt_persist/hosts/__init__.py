"""Membership as heartbeats in the database."""

from tt_persist.hosts.store import Host, HostStore, Roster

__all__ = ["Host", "HostStore", "Roster"]
