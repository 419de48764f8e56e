"""Grove's types. Two types are the same if they have the same shape, whatever their names."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Scalar:
    """A type with no parts: a built-in type, `NOTHING` or `UNKNOWN`. Its shape is its name."""

    shape: str
    depth = 0

    def __str__(self) -> str:
        return self.shape


@dataclass(frozen=True)
class ListOf:
    """The type `[item]`."""

    item: Type

    @property
    def shape(self) -> str:
        return f"[{self.item.shape}]"

    @property
    def depth(self) -> int:
        return self.item.depth + 1

    def __str__(self) -> str:
        return f"[{self.item}]"


@dataclass(frozen=True)
class Optional:
    """The type `item?`, whose values may be null."""

    item: Type

    @property
    def shape(self) -> str:
        return f"{self.item.shape}?"

    @property
    def depth(self) -> int:
        return self.item.depth

    def __str__(self) -> str:
        return f"{self.item}?"


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """A type with named fields."""

    name: str
    """The declared name or, for a record written in place, its position: `charge.input`."""

    fields: dict[str, Type]

    @cached_property
    def shape(self) -> str:
        # This is a digest, because the text of types that share parts can be exponentially long.
        spelled = sorted(f"{name}:{field.shape}" for name, field in self.fields.items())
        return hashlib.sha256(",".join(spelled).encode()).hexdigest()

    @cached_property
    def depth(self) -> int:
        return 1 + max((field.depth for field in self.fields.values()), default=0)

    def __str__(self) -> str:
        return self.name


Type = Scalar | ListOf | Optional | Record

STRING = Scalar("String")
INT = Scalar("Int")
BOOL = Scalar("Bool")
DECIMAL = Scalar("Decimal")
DATETIME = Scalar("DateTime")
BUILT_IN = {str(each): each for each in (STRING, INT, BOOL, DECIMAL, DATETIME)}

NOTHING = Scalar("nothing")
"""The type of a step with no result, such as a sleep or an activity with no output."""

UNKNOWN = Scalar("unknown")
"""The type of whatever has been reported as a problem. It fits anywhere, to avoid more reports."""

EMPTY = Record("{}", {})


def optional(item: Type) -> Type:
    return item if isinstance(item, Optional) or item in (NOTHING, UNKNOWN) else Optional(item)


def required(item: Type) -> Type:
    return item.item if isinstance(item, Optional) else item


def fits(given: Type, wanted: Type) -> bool:
    """Say whether a `given` can be used as a `wanted`. A record may have extra fields."""
    if UNKNOWN in (given, wanted) or given.shape == wanted.shape:
        return True
    if isinstance(wanted, Optional):
        return fits(required(given), wanted.item)
    if isinstance(given, Record) and isinstance(wanted, Record):
        return first_difference(given, wanted) is None
    return False


def first_difference(given: Record, wanted: Record) -> str | None:
    for name, field in wanted.fields.items():
        if name not in given.fields:
            return f"it has no field '{name}'"
        found = given.fields[name]
        if UNKNOWN not in (found, field) and found.shape != field.shape:
            return f"its field '{name}' is {found}, not {field}"
    return None
