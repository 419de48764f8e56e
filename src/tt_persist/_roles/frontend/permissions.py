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
_CALL = "call"
"""The role that is held in a Nexus endpoint, and not in a namespace."""


class Permissions:
    """One caller's permission in each namespace, and the Nexus endpoints that it may call."""

    def __init__(self, claim: object) -> None:
        """Read a list of `namespace:role` and `endpoint:call`. Anything else grants nothing."""
        self._endpoints: set[str] = set()
        self._roles: dict[str, Permission] = {}
        for entry in claim if isinstance(claim, list) else ():
            if isinstance(entry, str):
                namespace, _, name = entry.rpartition(":")
                if namespace and (role := _ROLES.get(name.lower())):
                    self._roles[namespace] = max(role, self._roles.get(namespace, role))
                elif namespace and name.lower() == _CALL:
                    self._endpoints.add(namespace)
        self._system_role = self._roles.get(SYSTEM_NAMESPACE, Permission.NONE)

    def require(self, role: Permission, namespace: str = "") -> None:
        """Raise `PermissionDenied` without this role in the namespace, or else in the cluster."""
        if self._system_role < role and self._roles.get(namespace, Permission.NONE) < role:
            raise _denied(f"{namespace or SYSTEM_NAMESPACE}:{_ROLE_NAMES[role]}")

    def require_call(self, endpoint: str, namespace: str = "") -> None:
        """Raise `PermissionDenied` unless the caller may call this Nexus endpoint.

        So may any writer of the `namespace` that its workers are in, who could do their work.
        """
        role = max(self._system_role, self._roles.get(namespace, Permission.NONE))
        if role < Permission.WRITER and endpoint not in self._endpoints:
            raise _denied(f"{endpoint}:{_CALL}")


def _denied(permission: str) -> PermissionDenied:
    reason = f"needs the permission {permission}"
    return PermissionDenied(
        f"Request unauthorized. It {reason}.", PermissionDeniedFailure(reason=reason)
    )
