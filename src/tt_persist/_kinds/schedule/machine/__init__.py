"""A schedule's transitions, which have no I/O, clock or randomness."""
