"""The headers of gRPC's requests and responses."""

import base64
import re
import string
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import quote

import hpack

from tt_persist.listener.frames import ErrorCode, ProtocolError

HEADER_LIST_BYTES = 64 * 1024
UNESCAPED = string.punctuation.replace("%", " ")
"""Besides letters and digits, what a status message carries as it is."""

_REMEMBERED_BLOCKS = 64
_REMEMBERED_BLOCK_BYTES = 4096
_TIMEOUT = re.compile(r"([0-9]{1,8})([HMSmun])")
_UNIT_SECONDS = {"H": 3600, "M": 60, "S": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9}


class RequestHead(NamedTuple):
    path: str
    is_grpc: bool
    encoding: str
    timeout_seconds: float | None
    metadata: tuple[tuple[str, str], ...]


class HeadDecoder:
    """A client repeats a few blocks, which mean the same until the connection's table moves."""

    def __init__(self) -> None:
        self._decoder = hpack.Decoder(HEADER_LIST_BYTES)
        self._known: dict[bytes, RequestHead] = {}

    def decode(self, block: bytes) -> RequestHead:
        if head := self._known.get(block):
            return head
        table = self._decoder.header_table
        entries = table.dynamic_entries
        newest, count, size = entries[0] if entries else None, len(entries), table.maxsize
        try:
            head = _head_of(self._decoder.decode(block, raw=True))
        except hpack.HPACKError as error:
            raise ProtocolError(f"bad headers: {error}", ErrorCode.COMPRESSION) from None
        moved = (
            len(entries) != count or table.maxsize != size or (entries and entries[0] is not newest)
        )
        if moved or len(self._known) >= _REMEMBERED_BLOCKS:
            self._known.clear()
        if not moved and len(block) <= _REMEMBERED_BLOCK_BYTES:
            self._known[block] = head
        return head


def _head_of(fields: Iterable[tuple[Any, ...]]) -> RequestHead:
    metadata = tuple((name.decode("latin-1"), value.decode("latin-1")) for name, value in fields)
    headers = dict(metadata)
    timeout = _TIMEOUT.fullmatch(headers.get("grpc-timeout", ""))
    return RequestHead(
        path=headers.get(":path", ""),
        is_grpc=headers.get(":method") == "POST"
        and headers.get("content-type", "").startswith("application/grpc"),
        encoding=headers.get("grpc-encoding", "identity"),
        timeout_seconds=int(timeout[1]) * _UNIT_SECONDS[timeout[2]] if timeout else None,
        metadata=metadata,
    )


def _block(*fields: tuple[str, str]) -> bytes:
    """A block that uses no dynamic table, so it is valid on any connection at any time."""
    encoder = hpack.Encoder()
    encoder.header_table_size = 0
    return encoder.encode(
        [hpack.NeverIndexedHeaderTuple(*field) for field in fields], huffman=False
    )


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


def failure_block(code: int, message: str, details: bytes) -> bytes:
    fields = [
        *_RESPONSE_FIELDS,
        ("grpc-status", str(code)),
        # A header's value cannot begin or end with a space.
        ("grpc-message", re.sub("^ | $", "%20", quote(message, safe=UNESCAPED))),
    ]
    if details:
        fields.append(("grpc-status-details-bin", base64.b64encode(details).decode().rstrip("=")))
    return _block(*fields)
