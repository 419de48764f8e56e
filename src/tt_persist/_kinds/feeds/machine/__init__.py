"""The state machines of streams and channels, together called feeds. Any run can hold them."""
