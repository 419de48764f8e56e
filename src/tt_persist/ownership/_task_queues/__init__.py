"""Task queues, each with a lease of its own and a stored backlog."""
