"""The searchable list of runs: the store's contract and the query language."""

from tt_persist.visibility.records import (
    Attribute,
    AttributeValue,
    VisibilityDelete,
    VisibilityRecord,
)
from tt_persist.visibility.store import VisibilityStore

__all__ = ["Attribute", "AttributeValue", "VisibilityDelete", "VisibilityRecord", "VisibilityStore"]
