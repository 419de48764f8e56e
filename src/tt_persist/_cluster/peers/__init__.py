"""The protocol between processes: many calls at once, as frames on one TLS connection.

One end of a connection only calls (`calling`), and the other only answers (`answering`).
"""
