"""A deployment's transitions, which have no I/O, clock or randomness."""
