ROLES = ("frontend", "history", "matching", "worker")
MEMBER_ROLES = ("history", "matching")
"""The roles that other hosts call, and so the ones in the roster."""
DEFAULT_PORTS = {"frontend": 7233, "history": 7234, "matching": 7235}
