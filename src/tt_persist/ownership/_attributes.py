"""The search attributes that a program declares as it starts, which a namespace stores."""

import dataclasses
from collections.abc import Mapping

from tt_persist.errors import CannotOpen
from tt_persist.namespaces import AttributeType, Namespace, NamespaceRegistry
from tt_persist.visibility.fields import TYPE_NAMES, is_reserved


def check_attributes(attributes: Mapping[str, AttributeType]) -> None:
    for name, type_ in attributes.items():
        if not isinstance(name, str) or not name or is_reserved(name):
            raise ValueError(f"{name!r} cannot be the name of a custom search attribute")
        if not isinstance(type_, AttributeType):
            raise ValueError(f"the search attribute {name} needs an AttributeType, not {type_!r}")


async def add_attributes(
    registry: NamespaceRegistry, namespace: Namespace, attributes: Mapping[str, AttributeType]
) -> Namespace:
    """Store the attributes that the namespace lacks. Raise `CannotOpen` if a type differs."""

    def with_attributes(stored: Namespace) -> Namespace:
        for name, type_ in attributes.items():
            if (stored_type := stored.search_attributes.get(name, type_)) != type_:
                raise CannotOpen(
                    f"the search attribute {name} of namespace {stored.name} already has the type "
                    f"{TYPE_NAMES[stored_type]}"
                )
        merged = {**stored.search_attributes, **attributes}
        return dataclasses.replace(stored, search_attributes=merged)

    if with_attributes(namespace) == namespace:
        return namespace
    return await registry.update(namespace.id, with_attributes) or namespace
