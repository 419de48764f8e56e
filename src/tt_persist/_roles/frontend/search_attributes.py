"""The RPCs that list, add and remove the search attributes of a namespace."""

import dataclasses
from collections.abc import Callable, Mapping

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import AlreadyExists, InvalidArgument, namespace_not_found
from tt_persist._api.fields import Fields
from tt_persist._kinds.base.rpcs import (
    OPERATOR_SERVICE,
    Call,
    Permission,
    Rpc,
    Scope,
)
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.visibility.fields import (
    PREDEFINED,
    SYSTEM,
    TYPE_NAMES,
    is_reserved,
)

_BUILT_IN = {**SYSTEM, **PREDEFINED}


async def _get_search_attributes(
    call: Call, request: api.GetSearchAttributesRequest
) -> api.GetSearchAttributesResponse:
    """List the built-in attributes. This call names no namespace, so it has no custom ones."""
    return api.GetSearchAttributesResponse(keys=_value_types(_BUILT_IN))


GET = Rpc(
    api.GetSearchAttributesRequest,
    api.GetSearchAttributesResponse,
    permission=Permission.NONE,
    fields=Fields(),
    scope=Scope.CLUSTER,
    serve=_get_search_attributes,
)


async def _list_search_attributes(
    call: Call, request: operator.ListSearchAttributesRequest
) -> operator.ListSearchAttributesResponse:
    return operator.ListSearchAttributesResponse(
        custom_attributes=_value_types(call.namespace.search_attributes),
        system_attributes=_value_types(_BUILT_IN),
    )


LIST = Rpc(
    operator.ListSearchAttributesRequest,
    operator.ListSearchAttributesResponse,
    permission=Permission.READER,
    fields=Fields(),
    public_service=OPERATOR_SERVICE,
    serve=_list_search_attributes,
)


async def _add_search_attributes(
    call: Call, request: operator.AddSearchAttributesRequest
) -> operator.AddSearchAttributesResponse:
    if not request.search_attributes:
        raise InvalidArgument("SearchAttributes are not set on request.")
    added = {
        name: _checked_type(call, name, number)
        for name, number in sorted(request.search_attributes.items())
    }

    def add(existing: Mapping[str, AttributeType]) -> Mapping[str, AttributeType]:
        for name, type_ in added.items():
            if existing.get(name, type_) != type_:
                raise AlreadyExists(
                    f"Search attribute {name} already exists with type "
                    f"{TYPE_NAMES[existing[name]]}. Remove it first to change its type."
                )
        return {**existing, **added}

    await _change_attributes(call, call.namespace, add)
    return operator.AddSearchAttributesResponse()


ADD = Rpc(
    operator.AddSearchAttributesRequest,
    operator.AddSearchAttributesResponse,
    permission=Permission.ADMIN,
    fields=Fields(read="search_attributes"),
    public_service=OPERATOR_SERVICE,
    serve=_add_search_attributes,
)


async def _remove_search_attributes(
    call: Call, request: operator.RemoveSearchAttributesRequest
) -> operator.RemoveSearchAttributesResponse:
    if not request.search_attributes:
        raise InvalidArgument("SearchAttributes are not set on request.")
    removed = set(request.search_attributes)
    if built_in := ", ".join(sorted(removed & _BUILT_IN.keys())):
        raise InvalidArgument(f"Unable to remove non-custom search attributes: {built_in}.")
    await _change_attributes(
        call,
        call.namespace,
        lambda existing: {name: existing[name] for name in existing if name not in removed},
    )
    return operator.RemoveSearchAttributesResponse()


REMOVE = Rpc(
    operator.RemoveSearchAttributesRequest,
    operator.RemoveSearchAttributesResponse,
    permission=Permission.ADMIN,
    fields=Fields(read="search_attributes"),
    public_service=OPERATOR_SERVICE,
    serve=_remove_search_attributes,
)


async def _change_attributes(
    call: Call,
    namespace: Namespace,
    change: Callable[[Mapping[str, AttributeType]], Mapping[str, AttributeType]],
) -> None:
    def changed(stored: Namespace) -> Namespace:
        return dataclasses.replace(stored, search_attributes=change(stored.search_attributes))

    if await call.deps.namespaces.update(namespace.id, changed) is None:
        raise namespace_not_found(namespace.name)


def _checked_type(call: Call, name: str, number: int) -> AttributeType:
    if not name.strip() or len(name.encode()) > call.limits.id_bytes:
        raise InvalidArgument(
            f"A search attribute's name must have from 1 to {call.limits.id_bytes} bytes."
        )
    if is_reserved(name):
        raise InvalidArgument(f"Search attribute {name} is reserved by system.")
    try:
        return AttributeType(number)
    except ValueError:
        raise InvalidArgument(f"Unknown search attribute type: {number}.") from None


def _value_types(types: Mapping[str, AttributeType]) -> dict[str, IndexedValueType.ValueType]:
    return {name: IndexedValueType.ValueType(type_) for name, type_ in types.items()}
