"""The count of the payloads that a history only refers to, since an SDK stored them elsewhere."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload, SearchAttributes
from temporalio.api.history.v1 import History

_MAYBE_EXTERNAL = re.compile(rb"\x1a(?<!\x11\x00{7}\x40\x1a)(?:\x00|[\x02-\x7f]\x08)")
"""How an entry of `Payload.external_payloads` begins when it is serialised: field 3, a length,
and unless it is empty its own field 1. Most batches lack these bytes, and need not be parsed.

A retry policy's maximum interval begins the same way. It is told apart by what precedes it in
nearly every activity: the default backoff coefficient, 2.0.
"""
_MAX_SEARCHED_BYTES = 32 * 1024
"""The largest batch that is searched. A larger one is mostly payload data, and faster to parse."""


def sizes_in(data: bytes) -> list[int]:
    """Return the size in bytes of each external payload in a serialised `History`."""
    if len(data) <= _MAX_SEARCHED_BYTES and not _MAYBE_EXTERNAL.search(data):
        return []
    payloads = _payloads_in(History.FromString(data))
    return [max(each.size_bytes, 0) for payload in payloads for each in payload.external_payloads]


def _payloads_in(message: Message) -> Iterator[Payload]:
    for field, value in message.ListFields():
        if field.message_type not in _HOLDERS:
            continue
        parts: Iterable[Any] = (value,) if isinstance(value, Message) else value
        for part in value.values() if isinstance(value, Mapping) else parts:
            if isinstance(part, Payload):
                yield part
            else:
                yield from _payloads_in(part)


def _find_holders() -> frozenset[Descriptor]:
    """Find the types of message in a history that are payloads or can hold one, at any depth."""
    holders_of: dict[Descriptor, list[Descriptor]] = {}
    unvisited = [History.DESCRIPTOR]
    for outer in unvisited:
        for field in outer.fields:
            # The server reads search attributes, so they are never stored elsewhere.
            if (inner := field.message_type) and inner is not SearchAttributes.DESCRIPTOR:
                if inner not in holders_of:
                    unvisited.append(inner)
                holders_of.setdefault(inner, []).append(outer)
    found = [Payload.DESCRIPTOR]
    for inner in found:
        found += set(holders_of.get(inner, ())).difference(found)
    return frozenset(found)


_HOLDERS = _find_holders()
