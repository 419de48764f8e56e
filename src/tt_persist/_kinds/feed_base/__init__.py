"""What streams and channels, together called feeds, have in common. This is not a kind of run.

The machines form layers: this package's, the channel's, the stream's, and the workflow's streams
component. Effects lie above them all, since a request may find its feed in a run of any of the
three kinds.
"""
