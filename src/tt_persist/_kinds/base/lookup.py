"""The frontend's look-ups of the namespace that a request names."""

import contextlib

from temporalio.api.enums import v1 as enums
from temporalio.api.errordetails.v1 import NamespaceInvalidStateFailure

from tt_persist._api.checks import check_length
from tt_persist._api.errors import FailedPrecondition, InvalidArgument, namespace_not_found
from tt_persist._api.limits import Limits
from tt_persist._api.times import SECOND_NS
from tt_persist._kinds.base.rpcs import FrontendDependencies
from tt_persist.errors import AlreadyExists
from tt_persist.namespaces import Namespace, NamespaceState

_DELETED = NamespaceState.DELETED
_FIRST_USE_RETENTION_NS = 3650 * 86_400 * SECOND_NS
"""The retention of a namespace made on first use. A test can skip years and still read its runs."""


def check_namespace_name(name: str, limits: Limits) -> None:
    if not name:
        raise InvalidArgument("Namespace not set on request.")
    check_length(name, "Namespace", limits)


async def find_by_name(
    deps: FrontendDependencies, name: str, or_deleted: bool = False
) -> Namespace:
    namespace = deps.namespaces.cached(name) or await _read_by_name(deps, name)
    if namespace.state is _DELETED and not or_deleted:
        raise invalid_state(namespace, NamespaceState.REGISTERED, NamespaceState.DEPRECATED)
    return namespace


async def _read_by_name(deps: FrontendDependencies, name: str) -> Namespace:
    check_namespace_name(name, deps.limits)
    namespace = await deps.namespaces.get(name)
    if namespace is None and deps.registers_on_first_use:
        with contextlib.suppress(AlreadyExists):
            await deps.namespaces.create(Namespace(deps.new_id(), name, _FIRST_USE_RETENTION_NS))
        namespace = await deps.namespaces.get(name)
    if namespace is None:
        raise namespace_not_found(name)
    return namespace


async def find_by_id(deps: FrontendDependencies, namespace_id: str) -> Namespace:
    check_length(namespace_id, "NamespaceId", deps.limits)
    namespace = await deps.namespaces.get_by_id(namespace_id)
    if namespace is None:
        raise namespace_not_found(namespace_id)
    return namespace


def invalid_state(namespace: Namespace, *allowed: NamespaceState) -> FailedPrecondition:
    return FailedPrecondition(
        f"Namespace has invalid state: {namespace.state.name.title()}. "
        f"Must be {' or '.join(state.name.title() for state in allowed)}.",
        NamespaceInvalidStateFailure(
            namespace=namespace.name,
            state=public_state(namespace.state),
            allowed_states=[public_state(state) for state in allowed],
        ),
    )


def public_state(state: NamespaceState) -> enums.NamespaceState.ValueType:
    return enums.NamespaceState.ValueType(state.value)
