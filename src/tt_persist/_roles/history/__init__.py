"""The History role: owns shards, applies transitions to their runs, and works their queues."""
