"""The error of a server that cannot start."""


class StartupError(Exception):
    """The server cannot start as it is set up. The message is for the operator."""
