"""Housekeeping, which users know as the `worker` role: it checks, cleans up and relays."""
