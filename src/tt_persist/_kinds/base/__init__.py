"""What the state machines of every kind of run share. No I/O, no clock, no randomness."""
