"""Search attributes as clients send them: JSON payloads, typed by their namespace."""

import json
import math
from collections.abc import Iterable

from temporalio.api.common.v1 import Payload, SearchAttributes

from tt_persist._api.errors import InvalidArgument
from tt_persist._api.limits import Limits
from tt_persist.namespaces import AttributeType, Namespace
from tt_persist.visibility.fields import PREDEFINED, SETTABLE_PREDEFINED, SYSTEM, TYPE_NAMES
from tt_persist.visibility.literals import read_time_ns, write_time
from tt_persist.visibility.records import MAX_KEYWORD_BYTES, Attribute, AttributeValue

_JSON = b"json/plain"


class AttributesTooLarge(InvalidArgument):
    """A breach of a size limit. In a command it ends the run, since no retry would help."""


def check_search_attributes(
    attributes: SearchAttributes, namespace: Namespace, limits: Limits
) -> None:
    """Raise `InvalidArgument` unless a client may set all of these."""
    fields = attributes.indexed_fields
    if not fields:
        return
    if len(fields) > limits.search_attribute_keys:
        raise InvalidArgument(
            f"number of search attributes {len(fields)} exceeds limit "
            f"{limits.search_attribute_keys}"
        )
    for name in sorted(fields):
        _check_one(name, fields[name], namespace, limits)
    if attributes.ByteSize() > limits.search_attributes_bytes:
        raise AttributesTooLarge(
            f"total size of search attributes {attributes.ByteSize()} exceeds size limit "
            f"{limits.search_attributes_bytes}"
        )


def with_types(attributes: SearchAttributes, namespace: Namespace) -> SearchAttributes:
    """Return a copy in which each known attribute's payload names its type, as SDKs expect."""
    typed = SearchAttributes()
    typed.CopyFrom(attributes)
    for name, payload in typed.indexed_fields.items():
        if type_ := type_of(name, namespace):
            payload.metadata["type"] = TYPE_NAMES[type_].encode()
    return typed


def decode_attributes(attributes: SearchAttributes, namespace: Namespace) -> list[Attribute]:
    """Return the values to index, by name. Unknown and empty attributes are left out.

    So is a value that does not fit its type, which happens when an attribute is removed and
    added again with another type while a workflow still holds the old value.
    """
    decoded = []
    for name, payload in sorted(attributes.indexed_fields.items()):
        type_ = type_of(name, namespace)
        if type_ is None or is_empty(payload):
            continue
        try:
            decoded.append(Attribute(name, type_, _decode(payload, type_)))
        except ValueError:
            continue
    return decoded


def drop_unlisted(
    attributes: SearchAttributes, listed: Iterable[Attribute], namespace: Namespace
) -> None:
    """Keep what a query would find: not attributes since removed, or given another type."""
    live = {name for name, type_, _ in listed if type_ == type_of(name, namespace)}
    for name in attributes.indexed_fields.keys() - live:
        del attributes.indexed_fields[name]


def encode_value(value: AttributeValue | None, type_: AttributeType) -> Payload:
    """Return the payload that an SDK reads as this value."""
    type_name = TYPE_NAMES[type_].encode()
    if value is None:
        return Payload(metadata={"encoding": b"binary/null", "type": type_name})
    if type_ is AttributeType.DATETIME and isinstance(value, int):
        value = write_time(value)
    data = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    return Payload(metadata={"encoding": _JSON, "type": type_name}, data=data)


def is_empty(payload: Payload) -> bool:
    """Say whether this is null or an empty list, either of which unsets an attribute."""
    if not payload.data:
        return payload.metadata.get("encoding") in (None, b"binary/null")
    return payload.data.translate(None, b" \t\r\n") in (b"null", b"[]")


def type_of(name: str, namespace: Namespace) -> AttributeType | None:
    """Return the type of a custom or predefined attribute, or None if there is none."""
    return PREDEFINED.get(name) or namespace.search_attributes.get(name)


def _check_one(name: str, payload: Payload, namespace: Namespace, limits: Limits) -> None:
    if name in SYSTEM or (name in PREDEFINED and name not in SETTABLE_PREDEFINED):
        raise InvalidArgument(f"{name} attribute can't be set in SearchAttributes")
    type_ = type_of(name, namespace)
    if type_ is None:
        raise InvalidArgument(
            f"Namespace {namespace.name} has no mapping defined for search attribute {name[:200]}"
        )
    if len(payload.data) > limits.search_attribute_value_bytes:
        raise AttributesTooLarge(
            f"search attribute {name} value size {len(payload.data)} exceeds size limit "
            f"{limits.search_attribute_value_bytes}"
        )
    if is_empty(payload):
        return
    try:
        _decode(payload, type_)
    except ValueError as error:
        raise InvalidArgument(
            f"invalid value for search attribute {name} of type {TYPE_NAMES[type_]}: {error}"
        ) from None


def _decode(payload: Payload, type_: AttributeType) -> AttributeValue:
    if payload.metadata.get("encoding") != _JSON:
        raise ValueError("its encoding must be json/plain, with no codec applied")
    try:
        value = json.loads(payload.data.decode())
    except RecursionError:
        raise ValueError("lists are nested too deeply") from None
    # Older SDK calls wrap every value in a list.
    items = value if isinstance(value, list) else [value]
    if type_ is AttributeType.KEYWORD_LIST:
        return tuple(_keyword(item) for item in items)
    if len(items) != 1:
        raise ValueError("only a KeywordList can hold several values")
    return _scalar(items[0], type_)


def _scalar(value: object, type_: AttributeType) -> AttributeValue:
    match type_, value:
        case AttributeType.KEYWORD, _:
            return _keyword(value)
        case AttributeType.TEXT, str(text):
            text.encode()  # JSON can spell half of a surrogate pair, which is not text.
            return text
        case AttributeType.DATETIME, str(text):
            return read_time_ns(text)
        case AttributeType.BOOL, bool(flag):
            return flag
        case _, bool():
            pass
        case AttributeType.INT, int(number) if -(2**63) <= number < 2**63:
            return number
        case AttributeType.DOUBLE, int(number) if number.bit_length() < 1024:
            return float(number)
        case AttributeType.DOUBLE, float(real) if math.isfinite(real):
            return real
    raise ValueError(json.dumps(value)[:200])


def _keyword(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(json.dumps(value)[:200])
    if len(value.encode()) > MAX_KEYWORD_BYTES:
        raise ValueError(f"a keyword holds at most {MAX_KEYWORD_BYTES} bytes")
    return value
