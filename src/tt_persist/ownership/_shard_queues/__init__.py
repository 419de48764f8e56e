"""The queues of tasks and timers that a shard's commits fill, and its owner works off."""
