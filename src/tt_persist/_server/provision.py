"""The namespaces and search attributes that a server is told to have."""

import contextlib
from collections.abc import Mapping
from datetime import timedelta

from tt_persist._server.errors import StartupError
from tt_persist._server.ids import new_id
from tt_persist.errors import AlreadyExists, CannotOpen
from tt_persist.namespaces import AttributeType, Namespace, NamespaceRegistry
from tt_persist.ownership._attributes import add_attributes
from tt_persist.visibility.fields import TYPE_NAMES, is_reserved


def attribute_types(search_attributes: Mapping[str, str]) -> dict[str, AttributeType]:
    """Read Temporal's type names, such as Keyword or KeywordList, in any letter case."""
    by_plain_name = {name.lower(): type_ for type_, name in TYPE_NAMES.items()}
    types = {}
    for name, type_name in search_attributes.items():
        if not name or is_reserved(name):
            raise StartupError(f"{name!r} cannot be the name of a custom search attribute")
        type_ = by_plain_name.get(type_name.replace("_", "").lower())
        if type_ is None:
            raise StartupError(
                f"the search attribute {name} has the unknown type {type_name!r}; "
                f"the types are {', '.join(TYPE_NAMES.values())}"
            )
        types[name] = type_
    return types


async def ensure_namespace(
    registry: NamespaceRegistry,
    name: str,
    retention: timedelta,
    attributes: Mapping[str, AttributeType],
) -> Namespace:
    """Create a namespace, or add the attributes that it lacks and change nothing else."""
    retention_ns = retention // timedelta(microseconds=1) * 1000
    while (namespace := await registry.get(name)) is None:
        # Processes that start together all try; one wins.
        with contextlib.suppress(AlreadyExists):
            new = Namespace(new_id(), name, retention_ns, search_attributes=attributes)
            await registry.create(new)
    try:
        return await add_attributes(registry, namespace, attributes)
    except CannotOpen as error:
        raise StartupError(str(error)) from None
