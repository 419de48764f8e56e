"""What a caller may do, from Temporal's `permissions` claim."""

from temporalio.api.errordetails.v1 import PermissionDeniedFailure

from tt_persist._api.errors import PermissionDenied
from tt_persist._kinds.base.rpcs import Permission

SYSTEM_NAMESPACE = "temporal-system"
"""The name under which a role is held in every namespace, and in the cluster as a whole."""

_ROLES = {
    "worker": Permission.WORKER,
    "read": Permission.READER,
    "write": Permission.WRITER,
    "admin": Permission.ADMIN,
}
_ROLE_NAMES = {role: name for name, role in _ROLES.items()}


class Permissions:
    """One caller's permission in each namespace."""

    def __init__(self, claim: object) -> None:
        """Read a claim, which is a list of `namespace:role`. Anything else in it grants nothing."""
        self._roles: dict[str, Permission] = {}
        for entry in claim if isinstance(claim, list) else ():
            if isinstance(entry, str):
                namespace, _, name = entry.rpartition(":")
                if namespace and (role := _ROLES.get(name.lower())):
                    self._roles[namespace] = max(role, self._roles.get(namespace, role))
        self._system_role = self._roles.get(SYSTEM_NAMESPACE, Permission.NONE)

    def require(self, role: Permission, namespace: str = "") -> None:
        """Raise `PermissionDenied` without this role in the namespace, or else in the cluster."""
        if self._system_role < role and self._roles.get(namespace, Permission.NONE) < role:
            reason = f"needs the permission {namespace or SYSTEM_NAMESPACE}:{_ROLE_NAMES[role]}"
            raise PermissionDenied(
                f"Request unauthorized. It {reason}.", PermissionDeniedFailure(reason=reason)
            )
