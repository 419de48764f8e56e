"""`StartupError`, on its own so that commands can catch it without importing the server."""


class StartupError(Exception):
    """The error of a `Server` that cannot start as it is set up. Its message names the cause."""
