"""Reads a query's answer a page at a time, while runs start, close and are deleted."""

import json
import zlib
from collections.abc import AsyncIterator, Iterable
from itertools import accumulate
from typing import NamedTuple

from tt_persist.execution import Kind
from tt_persist.visibility.fields import CLOSE_TIME, START_TIME
from tt_persist.visibility.query import BadQuery, Not, Order, Position, Query, Range, all_of
from tt_persist.visibility.records import OPEN_NS, VisibilityRecord
from tt_persist.visibility.store import PAGE_BYTES, VisibilityReader
from tt_persist.visibility.values import close_order_ns, fits, is_uuid, position_of

_MAX_TOKEN_BYTES = 200_000


class Page(NamedTuple):
    """Some of a query's matches, and the token for the next page, which is empty on the last."""

    records: list[VisibilityRecord]
    next_token: bytes


class _Cursor(NamedTuple):
    position: Position
    open_from_ns: int | None = None
    """The close time from which a run still counts as open, while the list is among open runs."""


async def read_page(reader: VisibilityReader, query: Query, size: int, token: bytes = b"") -> Page:
    """Read a page of up to `size` matches. Raises `BadQuery` if the token is another query's.

    In the default order a run moves when it closes, from the open runs to the closed ones that
    follow them. So that it is not returned twice, it keeps its old place until the last page.
    """
    cursor = _read_token(token, query) if token else None
    open_from_ns = cursor.open_from_ns if cursor else None
    if cursor and open_from_ns is not None:
        records = await _resume_among_open(reader, query, size + 1, cursor.position, open_from_ns)
    else:
        records = await reader.select(query, size + 1, cursor.position if cursor else None)
    size = page_length((len(record.details) for record in records), size)
    if len(records) <= size:
        return Page(records, b"")

    last = records[size - 1]
    if cursor is None and not query.order_by and last.close_time_ns is None:
        open_from_ns = await _after_latest_close_ns(reader, query)
    if open_from_ns is not None and close_order_ns(last) >= open_from_ns:
        cursor = _Cursor((OPEN_NS, last.start_time_ns, last.run_id), open_from_ns)
    else:
        cursor = _Cursor(position_of(last, query))
    return Page(records[:size], _write_token(cursor, query))


def page_length(sizes_bytes: Iterable[int], limit: int) -> int:
    """Return how many records of these sizes fill a page, or `limit` if they do not."""
    totals = enumerate(accumulate(sizes_bytes), 1)
    return min(next((count for count, total in totals if total >= PAGE_BYTES), limit), limit)


async def scan_namespace(
    reader: VisibilityReader, namespace_id: str, page_size: int = 1000, kinds: Iterable[int] = Kind
) -> AsyncIterator[list[VisibilityRecord]]:
    """Yield, in pages, a namespace's records of these kinds: by default, the built-in ones.

    A run that closes meanwhile may come twice. None is missed.
    """
    for kind in kinds:
        query = Query(namespace_id, kind=kind)
        after = None
        while records := await reader.select(query, page_size, after):
            after = position_of(records[-1], query)
            yield records


async def _after_latest_close_ns(reader: VisibilityReader, query: Query) -> int:
    closed = Query(query.namespace_id, Range(CLOSE_TIME), kind=query.kind)
    latest = await reader.select(closed, 1)
    return close_order_ns(latest[0]) + 1 if latest else 0


async def _resume_among_open(
    reader: VisibilityReader, query: Query, limit: int, position: Position, open_from_ns: int
) -> list[VisibilityRecord]:
    still_open = query._replace(where=all_of(query.where, Not(Range(CLOSE_TIME))))
    closed_since = query._replace(
        where=all_of(query.where, Range(CLOSE_TIME, low=open_from_ns)),
        order_by=(Order(START_TIME, descending=True),),
    )
    closed_before = query._replace(where=all_of(query.where, Range(CLOSE_TIME, high=open_from_ns)))

    # In this order, a run that closes between two reads is seen by both rather than by neither.
    found = await reader.select(still_open, limit, position)
    found += await reader.select(closed_since, limit, position[1:])
    by_run = {record.run_id: record for record in found}
    records = sorted(by_run.values(), key=lambda r: (r.start_time_ns, r.run_id), reverse=True)
    if len(records) < limit:
        rest = await reader.select(closed_before, limit)
        records += [record for record in rest if record.run_id not in by_run]
    return records[:limit]


def _fingerprint(query: Query) -> int:
    # The filter is left out: a position is valid under any, and some callers put "now" in theirs.
    orders = [(order.field.name, order.field.type, order.descending) for order in query.order_by]
    return zlib.crc32(json.dumps([query.namespace_id, query.kind, orders]).encode())


def _write_token(cursor: _Cursor, query: Query) -> bytes:
    return json.dumps([_fingerprint(query), cursor.open_from_ns, *cursor.position]).encode()


def _read_token(token: bytes, query: Query) -> _Cursor:
    try:
        parts = json.loads(token[:_MAX_TOKEN_BYTES])
    except (ValueError, RecursionError):
        parts = None
    match parts:
        case [int(fingerprint), None | int() as open_from_ns, *values, str(run_id)]:
            cursor = _Cursor((*values, run_id), open_from_ns)
            if fingerprint == _fingerprint(query) and is_uuid(run_id) and _is_place(cursor, query):
                return cursor
    raise BadQuery("the page token is damaged, or belongs to a query with another order")


def _is_place(cursor: _Cursor, query: Query) -> bool:
    """Say whether the cursor could be a place in the query's order."""
    values = cursor.position[:-1]
    if not query.order_by:
        times = (*values, cursor.open_from_ns or 0)
        return len(values) == 2 and all(type(ns) is int and 0 <= ns <= OPEN_NS for ns in times)
    if cursor.open_from_ns is not None or len(values) != len(query.order_by):
        return False
    pairs = zip(values, query.order_by, strict=True)
    return all(value is None or fits(value, order.field.type) for value, order in pairs)
