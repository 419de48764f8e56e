"""The streams and channels that a workflow holds or subscribes to.

`component` declares the hooks, `subscriptions` has the table of legal moves, and the hooks that
need I/O are in `effects.streams`. `handover` and `rewind` say what a reset does.
"""
