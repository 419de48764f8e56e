"""Breaks Python expressions over lines, in ways that a formatter leaves alone."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

WIDTH = 100
INDENT = "    "


@dataclass(frozen=True)
class Group:
    """Items between brackets: on one line, or one to a line."""

    opening: str
    items: tuple[Code, ...]
    closing: str


@dataclass(frozen=True)
class Prefixed:
    prefix: str
    code: Code


@dataclass(frozen=True)
class Chain:
    """Operands, all but the first prefixed by an operator."""

    parts: tuple[Code, ...]
    parenthesised: bool = False


Code = str | Group | Prefixed | Chain


def call(function: str, /, *arguments: Code, **keywords: Code | None) -> Group:
    named = [Prefixed(f"{name}=", code) for name, code in keywords.items() if code is not None]
    return Group(f"{function}(", (*arguments, *named), ")")


def list_of(items: Iterable[Code]) -> Group:
    return Group("[", tuple(items), "]")


def dict_of(items: Iterable[tuple[str, Code]]) -> Group:
    return Group("{", tuple(Prefixed(f"{key}: ", value) for key, value in items), "}")


def unless_empty(group: Group) -> Group | None:
    return group if group.items else None


def quoted(text: str) -> str:
    """A literal in printable ASCII. All text from a source file passes through here."""
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + text.encode("unicode_escape").decode().replace(quote, f"\\{quote}") + quote


def flat(code: Code) -> str:
    match code:
        case str():
            return code
        case Group():
            return code.opening + ", ".join(map(flat, code.items)) + code.closing
        case Prefixed():
            return code.prefix + flat(code.code)
        case Chain():
            text = " ".join(map(flat, code.parts))
            return f"({text})" if code.parenthesised else text


def _ends_in_brackets(code: Code) -> bool:
    if isinstance(code, Prefixed):
        return _ends_in_brackets(code.code)
    return isinstance(code, Group) or (isinstance(code, Chain) and code.parenthesised)


def lines(code: Code, before: str = "", after: str = "", *, depth: int = 0) -> list[str]:
    margin = INDENT * depth
    whole = margin + before + flat(code) + after
    if len(whole) <= WIDTH or isinstance(code, str):
        return [whole]
    match code:
        case Prefixed():
            return lines(code.code, before + code.prefix, after, depth=depth)
        case Group(items=()):
            return [whole]
        case Chain(parts=(first, last), parenthesised=False) if (
            before in ("if ", "return ")
            and _ends_in_brackets(last)
            and len((hugged := lines(last, f"{before}{flat(first)} ", after, depth=depth))[0])
            <= WIDTH
        ):
            return hugged
        case Group():
            opening, closing = code.opening, code.closing
            inner = [x for item in code.items for x in lines(item, after=",", depth=depth + 1)]
        case Chain():
            opening, closing = "()"
            inner = [margin + INDENT + flat(Chain(code.parts))]
            if len(inner[0]) > WIDTH:
                inner = [line for part in code.parts for line in lines(part, depth=depth + 1)]
    return [margin + before + opening, *inner, margin + closing + after]
