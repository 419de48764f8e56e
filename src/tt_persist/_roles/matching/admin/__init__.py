"""The calls that describe, configure and prune a task queue as a whole."""
