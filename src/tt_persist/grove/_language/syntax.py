"""A file as it was written. Every node has `at`, the token that a problem with it points to."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from lark import Token

from tt_persist.grove._language.source import Source


@dataclass(frozen=True)
class Node:
    at: Token


@dataclass(frozen=True)
class Reference(Node):
    parts: tuple[Token, ...]

    def __str__(self) -> str:
        return "::".join(self.parts)


@dataclass(frozen=True)
class Entry(Node):
    """`name: value`, in a record, a record type or a block."""

    value: Node


@dataclass(frozen=True)
class RecordType(Node):
    fields: tuple[Entry, ...]


@dataclass(frozen=True)
class ListType(Node):
    item: Node


@dataclass(frozen=True)
class OptionalType(Node):
    item: Node


@dataclass(frozen=True)
class Constant(Node):
    value: str | int | Decimal | bool | None


@dataclass(frozen=True)
class Duration(Node):
    value: timedelta


@dataclass(frozen=True)
class Dotted(Node):
    head: Reference
    names: tuple[Token, ...]


@dataclass(frozen=True)
class Path(Node):
    fields: tuple[Token, ...]


@dataclass(frozen=True)
class Record(Node):
    entries: tuple[Entry, ...]


@dataclass(frozen=True)
class Sequence(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True)
class Operation(Node):
    """`at` is the operator."""

    operands: tuple[Node, ...]


@dataclass(frozen=True)
class Call(Node):
    activity: Reference
    argument: Node | None


@dataclass(frozen=True)
class Fetch(Node):
    service: Reference
    operation: Token
    argument: Node | None


@dataclass(frozen=True)
class Send(Node):
    signal: Reference
    argument: Node | None
    target: Node


@dataclass(frozen=True)
class Sleep(Node):
    length_or_end: Node


@dataclass(frozen=True)
class Wait(Node):
    signal: Reference
    timeout: Duration | None


@dataclass(frozen=True)
class Fail(Node):
    message: Node


@dataclass(frozen=True)
class Step(Node):
    action: Node
    after: tuple[Token, ...]
    clauses: tuple[Entry, ...]
    """`when` and `compensate`."""


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Header(Node):
    """`project NAME` or `module NAME`."""

    name: Token


@dataclass(frozen=True)
class Result(Node):
    value: Node


@dataclass(frozen=True)
class File:
    source: Source
    declarations: tuple[Header | Block, ...]


def children(node: Node) -> tuple[Node, ...]:
    """The expressions or types directly inside one."""
    match node:
        case Record(entries=entries) | RecordType(fields=entries):
            return tuple(entry.value for entry in entries)
        case Sequence(items=items) | Operation(operands=items):
            return items
        case ListType(item=item) | OptionalType(item=item):
            return (item,)
        case Call(argument=argument) | Fetch(argument=argument):
            return (argument,) if argument else ()
        case Send(argument=argument, target=target):
            return (argument, target) if argument else (target,)
        case Sleep(length_or_end=inner) | Fail(message=inner):
            return (inner,)
    return ()


def leaves(node: Node) -> list[Node]:
    """The innermost parts of an action, expression or type, in the order written."""
    inner = children(node)
    return [leaf for child in inner for leaf in leaves(child)] if inner else [node]
