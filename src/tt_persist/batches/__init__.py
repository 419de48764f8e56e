"""Batch operations as state machines. No I/O, clock or randomness."""
