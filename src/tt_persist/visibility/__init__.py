"""Visibility, the searchable list of runs: the store's contract and the query language."""

from tt_persist.visibility.paging import Page, read_page, scan_namespace
from tt_persist.visibility.parsing import parse_query
from tt_persist.visibility.query import BadQuery, Group, Query
from tt_persist.visibility.records import (
    Attribute,
    AttributeValue,
    VisibilityDelete,
    VisibilityRecord,
)
from tt_persist.visibility.store import VisibilityReader, VisibilityStore

__all__ = [
    "Attribute",
    "AttributeValue",
    "BadQuery",
    "Group",
    "Page",
    "Query",
    "VisibilityDelete",
    "VisibilityReader",
    "VisibilityRecord",
    "VisibilityStore",
    "parse_query",
    "read_page",
    "scan_namespace",
]
