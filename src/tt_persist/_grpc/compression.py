"""The decoder of HTTP/2's header compression (HPACK, RFC 7541).

Go's and Java's clients send the time that is left, so no two of their blocks are alike, though they
differ in one field. `hpack.Decoder` returns every field of such a block anew, to be converted and
checked again. Here a field is decoded and checked once, however many blocks refer to it.
"""

import re

import hpack
from hpack.huffman_table import decode_huffman
from hpack.table import HeaderTable

from tt_persist._grpc.frames import ErrorCode, ProtocolError

Field = tuple[str, str, bool]
"""A header's name and value, and whether HTTP/2 allows their characters (RFC 9113, 8.2.1)."""

_NAME = re.compile(r":?[!-9;-@\[-~]+")
_TABLE_BYTES = 4096
"""The dynamic table's maximum size, which is the default since the server announces no other."""
_FIELD_OVERHEAD_BYTES = 32
_INTEGER_BITS = 35

# The high bits of a byte say what follows, and the bits below them begin an integer.
_INDEXED = _HUFFMAN = _CONTINUES = 0x80
_ADDED_TO_TABLE = 0x40
_TABLE_SIZE = 0x20
_NEVER_INDEXED = 0x10


def _field(name: str, value: str) -> Field:
    breaks_line = "\0" in value or "\r" in value or "\n" in value
    return name, value, not breaks_line and _NAME.fullmatch(name) is not None


_STATIC_TABLE = [_field(name.decode(), value.decode()) for name, value in HeaderTable.STATIC_TABLE]


class FieldDecoder:
    """The decoder of one connection's header blocks, which must be given to it in order."""

    def __init__(self, list_bytes: int) -> None:
        self.table_version = 0
        """A number that changes whenever the same block might come to mean something else."""
        self._list_bytes = list_bytes
        self._table = _STATIC_TABLE.copy()
        """The static entries, and then the dynamic ones with the newest first."""
        self._table_bytes, self._max_table_bytes = 0, _TABLE_BYTES

    def decode(self, block: bytes) -> list[Field]:
        """Return the block's fields. A fault raises `ProtocolError`."""
        fields: list[Field] = []
        offset, free_bytes = 0, self._list_bytes
        while offset < len(block):
            first = block[offset]
            if first & _INDEXED:
                index, offset = _integer(block, offset, _INDEXED)
                field = self._entry(index)
            elif first & _ADDED_TO_TABLE:
                field, offset = self._literal(block, offset, _ADDED_TO_TABLE)
                self._add(field)
            elif first & _TABLE_SIZE:
                size_bytes, offset = _integer(block, offset, _TABLE_SIZE)
                if fields or size_bytes > _TABLE_BYTES:
                    raise _bad("the table's new size comes after a field, or is too large")
                self._resize(size_bytes)
                continue
            else:
                field, offset = self._literal(block, offset, _NEVER_INDEXED)
            fields.append(field)
            free_bytes -= _size_of(field)
            if free_bytes < 0:
                raise _bad(f"they exceed {self._list_bytes} bytes")
        return fields

    def _entry(self, index: int) -> Field:
        if not 0 < index <= len(self._table):
            raise _bad(f"the table has no entry {index}")
        return self._table[index - 1]

    def _literal(self, block: bytes, offset: int, flag: int) -> tuple[Field, int]:
        index, offset = _integer(block, offset, flag)
        name, offset = (self._entry(index)[0], offset) if index else _string(block, offset)
        value, offset = _string(block, offset)
        return _field(name, value), offset

    def _add(self, field: Field) -> None:
        self._table.insert(len(_STATIC_TABLE), field)
        self._table_bytes += _size_of(field)
        self._evict()

    def _resize(self, size_bytes: int) -> None:
        if size_bytes != self._max_table_bytes:
            self._max_table_bytes = size_bytes
            self._evict()

    def _evict(self) -> None:
        self.table_version += 1
        while self._table_bytes > self._max_table_bytes:
            self._table_bytes -= _size_of(self._table.pop())


def _size_of(field: Field) -> int:
    return len(field[0]) + len(field[1]) + _FIELD_OVERHEAD_BYTES


def _integer(block: bytes, offset: int, flag: int) -> tuple[int, int]:
    """Return the integer that begins in the bits below `flag`, and the offset after it."""
    number = block[offset] & flag - 1
    if number < flag - 1:
        return number, offset + 1
    for shift, end in zip(range(0, _INTEGER_BITS, 7), range(offset + 1, len(block)), strict=False):
        number += (block[end] & ~_CONTINUES) << shift
        if not block[end] & _CONTINUES:
            return number, end + 1
    raise _bad("an integer is cut short, or too long")


def _string(block: bytes, offset: int) -> tuple[str, int]:
    if offset == len(block):
        raise _bad("a string is missing")
    length, start = _integer(block, offset, _HUFFMAN)
    data = block[start : start + length]
    if len(data) < length:
        raise _bad("a string is cut short")
    if block[offset] & _HUFFMAN:
        try:
            data = decode_huffman(data)
        except hpack.HPACKError as error:
            raise _bad(str(error)) from None
    return data.decode("latin-1"), start + length


def _bad(cause: str) -> ProtocolError:
    return ProtocolError(f"bad headers: {cause}", ErrorCode.COMPRESSION)
