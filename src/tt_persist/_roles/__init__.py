"""The server's four roles, which know each other only through routed calls."""
