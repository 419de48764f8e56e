"""The Matching role, which brings tasks and pollers together and keeps the backlog."""
