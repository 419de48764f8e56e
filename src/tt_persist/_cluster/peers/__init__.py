"""The protocol between processes: many calls at once, as frames on one TLS connection.

One end of a connection only calls (`calling`), and the other only answers (`answering`). A `peer`
makes the first kind and a `listener` the second. `frames` and `messages` define the bytes.
"""
