"""The wire format of streams and channels, which the server and its clients share."""
