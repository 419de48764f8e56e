"""The RPCs that list, add and remove the search attributes of a namespace."""

import dataclasses
from collections.abc import Mapping

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.errors import AlreadyExists, InvalidArgument
from tt_persist._kinds.base.rpcs import (
    Call,
    Permission,
    Scope,
    serves,
)
from tt_persist._roles.frontend.namespaces import change_namespace
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.visibility.fields import PREDEFINED, SYSTEM, TYPE_NAMES, is_reserved

_BUILT_IN = {**SYSTEM, **PREDEFINED}


@serves(Permission.NONE, scope=Scope.CLUSTER)
async def get(
    call: Call, request: api.GetSearchAttributesRequest
) -> api.GetSearchAttributesResponse:
    """List the built-in attributes. This call names no namespace, so it has no custom ones."""
    return api.GetSearchAttributesResponse(keys=_value_types(_BUILT_IN))


@serves(Permission.READER)
async def list_all(
    call: Call, request: operator.ListSearchAttributesRequest
) -> operator.ListSearchAttributesResponse:
    return operator.ListSearchAttributesResponse(
        custom_attributes=_value_types(call.namespace.search_attributes),
        system_attributes=_value_types(_BUILT_IN),
    )


@serves(Permission.ADMIN, read="search_attributes")
async def add(
    call: Call, request: operator.AddSearchAttributesRequest
) -> operator.AddSearchAttributesResponse:
    if not request.search_attributes:
        raise InvalidArgument("SearchAttributes are not set on request.")
    added = {
        name: _checked_type(call, name, number)
        for name, number in sorted(request.search_attributes.items())
    }

    def change(stored: Namespace) -> Namespace:
        existing = stored.search_attributes
        for name, type_ in added.items():
            if existing.get(name, type_) != type_:
                raise AlreadyExists(
                    f"Search attribute {name} already exists with type "
                    f"{TYPE_NAMES[existing[name]]}. Remove it first to change its type."
                )
        return dataclasses.replace(stored, search_attributes={**existing, **added})

    await change_namespace(call, change)
    return operator.AddSearchAttributesResponse()


@serves(Permission.ADMIN, read="search_attributes")
async def remove(
    call: Call, request: operator.RemoveSearchAttributesRequest
) -> operator.RemoveSearchAttributesResponse:
    if not request.search_attributes:
        raise InvalidArgument("SearchAttributes are not set on request.")
    removed = set(request.search_attributes)
    if built_in := ", ".join(sorted(removed & _BUILT_IN.keys())):
        raise InvalidArgument(f"Unable to remove non-custom search attributes: {built_in}.")

    def change(stored: Namespace) -> Namespace:
        existing = stored.search_attributes
        kept = {name: existing[name] for name in existing if name not in removed}
        return dataclasses.replace(stored, search_attributes=kept)

    await change_namespace(call, change)
    return operator.RemoveSearchAttributesResponse()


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
