class StartupError(Exception):
    """The server cannot start as it is set up. The message is for the operator."""
