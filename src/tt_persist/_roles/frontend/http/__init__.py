"""Streams and channels over HTTP and JSON. Needs the `http` extra."""
