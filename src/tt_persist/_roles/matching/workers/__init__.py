"""The worker registry: the last heartbeat of each worker, kept in memory only."""
