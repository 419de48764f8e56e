"""The headers of gRPC's requests and responses."""

import base64
import enum
import re
import string
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

import hpack

from tt_persist._grpc.allowance import Allowance
from tt_persist._grpc.compression import Field, FieldDecoder

HEADER_LIST_BYTES = 64 * 1024
UNESCAPED = string.punctuation.replace("%", " ")
"""The characters, besides letters and digits, that a status message does not percent-encode."""

PURPOSE = b"This port serves gRPC, to Temporal's SDKs, CLI and UI.\n"

_REMEMBERED_BYTES = 48 * 1024
# Python's objects add about this much to a call, and to each of its fields.
_CALL_BYTES = 512
_FIELD_BYTES = 160
_BLOCK_BYTES_PER_WORK = 32
_HEAD_BYTES_PER_WORK = 2048

_REQUIRED = {":method", ":scheme", ":path"}
_PSEUDO = _REQUIRED | {":authority"}
_TRANSPORT = {"content-type", "content-length", "te", "grpc-encoding", "grpc-timeout"}
_HTTP1_ONLY = {"connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"}
_LENGTH = re.compile(r"[0-9]{1,18}")
_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_UNIT_SECONDS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}


class HeadKind(enum.Enum):
    """What a header block turns out to be."""

    GRPC = enum.auto()
    GET = enum.auto()
    OTHER_REQUEST = enum.auto()
    TRAILERS = enum.auto()
    MALFORMED = enum.auto()
    """A block that breaks the rules of RFC 9113, sections 8.1.1 to 8.3.1."""


class RequestHead(NamedTuple):
    """A request's decoded headers."""

    kind: HeadKind
    size_bytes: int
    """About how much memory a call with these headers holds."""
    path: str = ""
    encoding: str = ""
    timeout_seconds: float | None = None
    content_length: int | None = None
    metadata: tuple[tuple[str, str], ...] = ()
    """The fields that are not the transport's own."""


NO_HEAD = RequestHead(HeadKind.OTHER_REQUEST, 0)


class HeadDecoder:
    """A connection's decoder of requests' headers, with a cache of whole blocks.

    The SDKs that are built on Temporal's core repeat a few blocks, which mean the same until the
    dynamic table changes.
    """

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._decoder = FieldDecoder(HEADER_LIST_BYTES)
        self._known: dict[bytes, RequestHead] = {}
        self._known_bytes = 0

    def decode(self, block: bytes) -> RequestHead:
        if head := self._known.get(block):
            return head
        version = self._decoder.table_version
        head = _head_of(self._decoder.decode(block))
        self._allowance.work_left -= (
            len(block) // _BLOCK_BYTES_PER_WORK + head.size_bytes // _HEAD_BYTES_PER_WORK
        )
        table_changed = self._decoder.table_version != version
        size_bytes = len(block) + head.size_bytes
        if table_changed or self._known_bytes + size_bytes > _REMEMBERED_BYTES:
            self._known.clear()
            self._known_bytes = 0
        if not table_changed and size_bytes <= _REMEMBERED_BYTES:
            self._known[block] = head
            self._known_bytes += size_bytes
        return head


def _head_of(fields: Iterable[Field]) -> RequestHead:
    own: dict[str, str] = {}
    metadata = []
    size_bytes, pseudo_count, is_malformed = _CALL_BYTES, 0, False
    for index, (name, value, is_valid) in enumerate(fields):
        size_bytes += len(value)
        if name in _PSEUDO:
            is_malformed |= index != pseudo_count or name in own
            pseudo_count += 1
            own[name] = value
        elif name in _TRANSPORT:
            is_malformed |= own.setdefault(name, value) != value
        else:
            is_malformed |= name in _HTTP1_ONLY or name.startswith(":")
            size_bytes += _FIELD_BYTES + len(name)
            metadata.append((name, value))
        is_malformed |= not is_valid
    length = own.get("content-length")
    if (
        is_malformed
        or own.get("te", "trailers").lower() != "trailers"
        or (length is not None and not _LENGTH.fullmatch(length))
        or (pseudo_count and not all(map(own.get, _REQUIRED)))
    ):
        return RequestHead(HeadKind.MALFORMED, size_bytes)
    if not pseudo_count:
        return RequestHead(HeadKind.TRAILERS, size_bytes)
    if own[":method"] == "POST" and own.get("content-type", "").startswith("application/grpc"):
        kind = HeadKind.GRPC
    else:
        kind = HeadKind.GET if own[":method"] == "GET" else HeadKind.OTHER_REQUEST
    timeout = _TIMEOUT.fullmatch(own.get("grpc-timeout", ""))
    return RequestHead(
        kind,
        size_bytes,
        own[":path"],
        own.get("grpc-encoding", "identity"),
        int(timeout[1]) * _UNIT_SECONDS[timeout[2]] if timeout else None,
        None if length is None else int(length),
        tuple(metadata),
    )


def _block(*fields: tuple[str, str]) -> bytes:
    """Encode a block without the dynamic table, so that it is valid on any connection."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    never_indexed = [hpack.NeverIndexedHeaderTuple(*field) for field in fields]
    return encoder.encode(never_indexed, huffman=False)


_RESPONSE_FIELDS = (
    (":status", "200"),
    ("content-type", "application/grpc"),
    ("grpc-accept-encoding", "gzip,deflate"),
)
RESPONSE = _block(*_RESPONSE_FIELDS)
SUCCESS = _block(("grpc-status", "0"))
NOT_GRPC = _block(
    (":status", "415"), ("grpc-status", "3"), ("grpc-message", "This port serves gRPC.")
)


def failure_block(
    code: int, message: str, details: bytes = b"", *, as_trailers: bool = False
) -> bytes:
    """Encode a failure as a whole response, or as the trailers of one that has begun."""
    fields = [
        *(() if as_trailers else _RESPONSE_FIELDS),
        ("grpc-status", str(code)),
        # A header's value cannot begin or end with a space.
        ("grpc-message", re.sub("^ | $", "%20", quote(message, safe=UNESCAPED))),
    ]
    if details:
        fields.append(("grpc-status-details-bin", base64.b64encode(details).decode().rstrip("=")))
    return _block(*fields)
