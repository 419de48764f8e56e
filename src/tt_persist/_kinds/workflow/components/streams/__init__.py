"""The streams and channels that a workflow holds or subscribes to."""
