"""Encodes the arrays in which batches are sent, in Postgres's binary format.

asyncpg's own encoder asks of each element whether it is another array, by a test against abstract
classes. For a batch of commits, that takes longer than all of our own work.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

# An array is its dimensions, flags that are ignored, its elements' type, its length and its lower
# bound. Each element follows with its size, which is -1 for NULL.
_HEADER = struct.Struct(">iiIii")
_SIZE = struct.Struct(">i")
_NULL = _SIZE.pack(-1)


class ArrayType(NamedTuple):
    """A type of array, as `pg_type` has it. `number` packs a size and an element, if it is one."""

    name: str
    oid: int
    element_oid: int
    number: struct.Struct | None = None

    def encode(self, values: Sequence[Any]) -> bytes:
        parts = [_HEADER.pack(1, 0, self.element_oid, len(values), 1)]
        if self.number is None:
            for value in values:
                parts += (_NULL,) if value is None else (_SIZE.pack(len(value)), value)
        else:
            pack, size = self.number.pack, self.number.size - _SIZE.size
            for value in values:
                parts.append(_NULL if value is None else pack(size, value))
        return b"".join(parts)


ARRAY_TYPES = (
    ArrayType("_bool", 1000, 16, struct.Struct(">i?")),
    ArrayType("_bytea", 1001, 17),
    ArrayType("_int2", 1005, 21, struct.Struct(">ih")),
    ArrayType("_int4", 1007, 23, struct.Struct(">ii")),
    ArrayType("_int8", 1016, 20, struct.Struct(">iq")),
)
