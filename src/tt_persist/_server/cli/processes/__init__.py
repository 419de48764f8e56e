"""`serve --processes`: a supervisor, and the identical servers that it runs as its children.

The supervisor holds the public ports, and deals their connections to the children. It speaks with
each child over a socket pair, so that no setting, and no password, is in a child's command line.
"""
