"""What the namespace store keeps."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field


class AttributeType(enum.IntEnum):
    """The type of a search attribute, numbered as in Temporal's `IndexedValueType`."""

    TEXT = 1
    KEYWORD = 2
    INT = 3
    DOUBLE = 4
    BOOL = 5
    DATETIME = 6
    KEYWORD_LIST = 7


class NamespaceState(enum.IntEnum):
    """Where a namespace is in its life, numbered as in Temporal's `NamespaceState`."""

    REGISTERED = 1
    DEPRECATED = 2
    DELETED = 3
    """The namespace is renamed and closed to clients, while its runs are being removed."""


@dataclass(frozen=True, slots=True)
class Namespace:
    """A namespace, with its search attributes and rules. Each update raises `version` by one."""

    id: str
    name: str
    retention_ns: int
    state: NamespaceState = NamespaceState.REGISTERED
    description: str = ""
    owner_email: str = ""
    data: Mapping[str, str] = field(default_factory=dict)
    search_attributes: Mapping[str, AttributeType] = field(default_factory=dict)
    version: int = 1
    workflow_rules: Mapping[str, str] = field(default_factory=dict)
    """Each workflow rule by its ID, as text that a store keeps and need not read."""
