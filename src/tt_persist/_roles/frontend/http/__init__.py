"""Streams and channels over HTTP and JSON, which need the `http` extra."""
