"""The syntax tree, which holds a file as it was written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import dataclass_transform

from lark import Token


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Node:
    """A part of a file, whose problems are reported at `at`. Every subclass is a dataclass."""

    at: Token

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Reference(Node):
    """A name that may be qualified, such as `billing::charge::v1`."""

    parts: tuple[Token, ...]

    def __str__(self) -> str:
        return "::".join(self.parts)


class Entry(Node):
    """A `name: value` line of a record, a record type or a block, or a clause of a step."""

    value: Node


class RecordType(Node):
    """The type `{ name: Type, ... }`."""

    fields: tuple[Entry, ...]


class ListType(Node):
    """The type `[item]`."""

    item: Node


class OptionalType(Node):
    """The type `item?`."""

    item: Node


class Constant(Node):
    """A string, a number, `true`, `false` or `null`."""

    value: str | int | Decimal | bool | None


class Duration(Node):
    """A duration, such as `1h30m`."""

    value: timedelta


class Dotted(Node):
    """A setting such as `module.function` or `service.operation`."""

    head: Reference
    names: tuple[Token, ...]


class Path(Node):
    """The expression `name.field.field`, whose `at` is the first name."""

    fields: tuple[Token, ...]


class Record(Node):
    """The expression `{ name: value, ... }`."""

    entries: tuple[Entry, ...]


class Sequence(Node):
    """The expression `[item, ...]`."""

    items: tuple[Node, ...]


class Operation(Node):
    """An operator, which is `at`, applied to one or two operands."""

    operands: tuple[Node, ...]


class Call(Node):
    """The action `call ACTIVITY ARGUMENT`."""

    activity: Reference
    argument: Node | None


class Fetch(Node):
    """The action `fetch SERVICE.OPERATION ARGUMENT`."""

    service: Reference
    operation: Token
    argument: Node | None


class Send(Node):
    """The action `send SIGNAL ARGUMENT to TARGET`."""

    signal: Reference
    argument: Node | None
    target: Node


class Sleep(Node):
    """The action `sleep DURATION` or `sleep until VALUE`."""

    length_or_end: Node


class Wait(Node):
    """The action `wait SIGNAL`, which may have a timeout."""

    signal: Reference
    timeout: Duration | None


class Fail(Node):
    """The action `fail MESSAGE`."""

    message: Node


class Step(Node):
    """A step, whose `at` is its name."""

    action: Node
    after: tuple[Token, ...]
    clauses: tuple[Entry, ...]
    """The `when` and `compensate` clauses."""


class Block(Node):
    """A declaration with braces. `at` is its name, or its keyword if it has none."""

    kind: str
    members: tuple[Node, ...]
    version: int | None = None

    def blocks(self, kind: str) -> list[Block]:
        return [each for each in self.members if isinstance(each, Block) and each.kind == kind]

    @property
    def entries(self) -> list[Entry]:
        return [each for each in self.members if isinstance(each, Entry)]


class Header(Node):
    """The line `project NAME` or `module NAME`."""

    name: Token


class Result(Node):
    """A workflow's `return VALUE`."""

    value: Node


def children(node: Node) -> Iterator[Node]:
    """Yield the nodes directly inside a node, in the order written. An entry gives its value."""
    for value in vars(node).values():
        for each in value if isinstance(value, tuple) else (value,):
            if isinstance(each, Node):
                yield each.value if isinstance(each, Entry) else each


def leaves(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the innermost parts of the nodes, in the order written."""
    for node in nodes:
        inner = list(children(node))
        yield from leaves(inner) if inner else [node]


def paths(nodes: Iterable[Node]) -> list[Path]:
    return [leaf for leaf in leaves(nodes) if isinstance(leaf, Path)]
