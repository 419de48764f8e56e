"""Managing the search attributes that queries use."""

import dataclasses
from collections.abc import Callable, Mapping

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as service

from tt_persist._api.errors import AlreadyExists, InvalidArgument, namespace_not_found
from tt_persist._kinds.base.legacy import route
from tt_persist._kinds.base.rpcs import OPERATOR_SERVICE, FrontendDependencies, Permission, Scope
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.visibility.fields import (
    PREDEFINED,
    SYSTEM,
    TYPE_NAMES,
    is_reserved,
)

_BUILT_IN = {**SYSTEM, **PREDEFINED}


class VisibilityHandlers:
    def __init__(self, deps: FrontendDependencies) -> None:
        self._namespaces = deps.namespaces
        self._limits = deps.limits

    @route("GetSearchAttributes", Permission.NONE, scope=Scope.CLUSTER)
    async def get_search_attributes(
        self, request: service.GetSearchAttributesRequest
    ) -> service.GetSearchAttributesResponse:
        """This call names no namespace, so it has no custom attributes to give."""
        return service.GetSearchAttributesResponse(keys=_value_types(_BUILT_IN))

    @route("ListSearchAttributes", Permission.READER, service=OPERATOR_SERVICE)
    async def list_search_attributes(
        self, namespace: Namespace, request: operator.ListSearchAttributesRequest
    ) -> operator.ListSearchAttributesResponse:
        return operator.ListSearchAttributesResponse(
            custom_attributes=_value_types(namespace.search_attributes),
            system_attributes=_value_types(_BUILT_IN),
        )

    @route("AddSearchAttributes", Permission.ADMIN, service=OPERATOR_SERVICE)
    async def add_search_attributes(
        self, namespace: Namespace, request: operator.AddSearchAttributesRequest
    ) -> operator.AddSearchAttributesResponse:
        if not request.search_attributes:
            raise InvalidArgument("SearchAttributes are not set on request.")
        added = {
            name: self._checked_type(name, number)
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

        await self._change_attributes(namespace, add)
        return operator.AddSearchAttributesResponse()

    @route("RemoveSearchAttributes", Permission.ADMIN, service=OPERATOR_SERVICE)
    async def remove_search_attributes(
        self, namespace: Namespace, request: operator.RemoveSearchAttributesRequest
    ) -> operator.RemoveSearchAttributesResponse:
        if not request.search_attributes:
            raise InvalidArgument("SearchAttributes are not set on request.")
        removed = set(request.search_attributes)
        if built_in := ", ".join(sorted(removed & _BUILT_IN.keys())):
            raise InvalidArgument(f"Unable to remove non-custom search attributes: {built_in}.")
        await self._change_attributes(
            namespace,
            lambda existing: {name: existing[name] for name in existing if name not in removed},
        )
        return operator.RemoveSearchAttributesResponse()

    async def _change_attributes(
        self,
        namespace: Namespace,
        change: Callable[[Mapping[str, AttributeType]], Mapping[str, AttributeType]],
    ) -> None:
        def changed(stored: Namespace) -> Namespace:
            return dataclasses.replace(stored, search_attributes=change(stored.search_attributes))

        if await self._namespaces.update(namespace.id, changed) is None:
            raise namespace_not_found(namespace.name)

    def _checked_type(self, name: str, number: int) -> AttributeType:
        if not name.strip() or len(name.encode()) > self._limits.id_bytes:
            raise InvalidArgument(
                f"A search attribute's name must have from 1 to {self._limits.id_bytes} bytes."
            )
        if is_reserved(name):
            raise InvalidArgument(f"Search attribute {name} is reserved by system.")
        try:
            return AttributeType(number)
        except ValueError:
            raise InvalidArgument(f"Unknown search attribute type: {number}.") from None


def _value_types(types: Mapping[str, AttributeType]) -> dict[str, IndexedValueType.ValueType]:
    return {name: IndexedValueType.ValueType(type_) for name, type_ in types.items()}
