"""Streams and channels, as runs of their own and as parts of a workflow."""
