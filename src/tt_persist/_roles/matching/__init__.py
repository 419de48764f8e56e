"""The Matching role: it brings tasks and pollers together, and keeps the backlog."""
