"""Schedules as state machines, and their calendar arithmetic. No I/O, clock or randomness."""
