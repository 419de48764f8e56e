"""Namespaces: the store's contract and the cached registry."""

from tt_persist.namespaces.records import AttributeType, Namespace, NamespaceState
from tt_persist.namespaces.registry import NamespaceRegistry
from tt_persist.namespaces.store import NamespaceStore

__all__ = ["AttributeType", "Namespace", "NamespaceRegistry", "NamespaceState", "NamespaceStore"]
