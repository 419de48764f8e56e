"""What a record holds for each field, defined once so that every backend agrees."""

import math
import re
from collections.abc import Collection
from itertools import repeat

from tt_persist.namespaces import AttributeType
from tt_persist.visibility.fields import RECORD_FIELDS, Field
from tt_persist.visibility.query import Position, Query, Scalar
from tt_persist.visibility.records import MAX_KEYWORD_BYTES, OPEN_NS, Attribute, VisibilityRecord
from tt_persist.visibility.words import words

NUMBER_BOUND = 2**70
"""A magnitude beyond every Int, and beyond every Datetime from year 1 to 9999."""

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def searchable(attribute: Attribute) -> Collection[Scalar]:
    """Return the distinct values by which an attribute is found."""
    value = attribute.value
    if isinstance(value, tuple):
        return dict.fromkeys(value)
    if attribute.type is AttributeType.TEXT:
        # Text with no words is still not null. No query can ask for the empty word.
        return dict.fromkeys(words(str(value)) or [""])
    return (value,)


def values_of(record: VisibilityRecord, field: Field) -> Collection[Scalar]:
    if name := RECORD_FIELDS.get(field):
        value = getattr(record, name)
        return () if value is None else (value,)
    for attribute in record.attributes:
        if attribute.name == field.name and attribute.type == field.type:
            return searchable(attribute)
    return ()


def value_of(record: VisibilityRecord, field: Field) -> Scalar | None:
    """Return the record's value for a field that holds at most one."""
    return next(iter(values_of(record, field)), None)


def position_of(record: VisibilityRecord, query: Query) -> Position:
    """Return the record's values for the query's order, and then its run ID."""
    if query.order_by:
        return (*(value_of(record, order.field) for order in query.order_by), record.run_id)
    return (close_order_ns(record), record.start_time_ns, record.run_id)


def close_order_ns(record: VisibilityRecord) -> int:
    return OPEN_NS if record.close_time_ns is None else record.close_time_ns


def is_uuid(text: str) -> bool:
    return _UUID.fullmatch(text) is not None


def fits(value: object, type_: AttributeType) -> bool:
    """Say whether a store can hold this value for an attribute of this type."""
    match type_:
        case AttributeType.KEYWORD:
            return is_text(value, MAX_KEYWORD_BYTES)
        case AttributeType.KEYWORD_LIST:
            return type(value) is tuple and all(map(is_text, value, repeat(MAX_KEYWORD_BYTES)))
        case AttributeType.TEXT:
            return is_text(value, math.inf)
        case AttributeType.BOOL:
            return type(value) is bool
        case AttributeType.DOUBLE:
            return type(value) is float and math.isfinite(value)
    return type(value) is int and abs(value) < NUMBER_BOUND


def is_text(value: object, max_bytes: float) -> bool:
    try:
        return type(value) is str and len(value.encode()) <= max_bytes
    except UnicodeEncodeError:
        return False
