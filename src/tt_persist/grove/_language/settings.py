"""Reads the `name: value` lines of a block, and the types and retry policies written in them."""

from datetime import timedelta
from decimal import Decimal

from tt_persist.grove._language import datatypes, syntax
from tt_persist.grove._language.datatypes import BUILT_IN, EMPTY, UNKNOWN, Record, Type
from tt_persist.grove._language.parser import MAX_NESTING
from tt_persist.grove._language.program import RetryPolicy
from tt_persist.grove._language.scope import Scope, suggestion

MAX_NAME_BYTES = 1000
_MAX_COUNT = 2**31 - 1


class Settings:
    """The settings of one block. A setting that is absent, or reported as wrong, reads as None."""

    def __init__(self, scope: Scope, block: syntax.Block, *allowed: str) -> None:
        self._scope = scope
        self._block = block
        self.entries = scope.unique(block.entries)
        for name, entry in self.entries.items():
            if name not in allowed:
                hint = suggestion(name, allowed) or f"; it takes {', '.join(allowed)}"
                scope.report(entry.at, f"'{name}' is not a setting of this {block.kind}{hint}")

    def value(self, name: str) -> syntax.Node | None:
        return self.entries[name].value if name in self.entries else None

    def refuse(self, name: str, wanted: str) -> None:
        if value := self.value(name):
            self._scope.report(value.at, f"'{name}' takes {wanted}")

    def type(self, name: str) -> Type | None:
        value = self.value(name)
        return resolve_type(self._scope, value, f"{self._block.at}.{name}") if value else None

    def input(self) -> Record | None:
        found = self.type("input")
        if found is None or isinstance(found, Record):
            return found
        if found is not UNKNOWN:
            self.refuse("input", f"a record, such as {{ value: {found} }}")
        return UNREADABLE_INPUT

    def duration(self, name: str) -> timedelta | None:
        if isinstance(value := self.value(name), syntax.Duration):
            return value.value
        self.refuse(name, "a duration, such as 500ms, 30s, 5m, 2h or 7d")
        return None

    def count(self, name: str) -> int | None:
        match self.value(name):
            case syntax.Constant(value=count) if type(count) is int and 1 <= count <= _MAX_COUNT:
                return count
        self.refuse(name, f"a whole number from 1 to {_MAX_COUNT:,}")
        return None

    def factor(self, name: str) -> float | None:
        match self.value(name):
            case syntax.Constant(value=int(x) | (Decimal() as x)) if x is not True and x >= 1:
                return float(x)
        self.refuse(name, "a number of at least 1")
        return None

    def temporal_name(self, name: str) -> str | None:
        match self.value(name):
            case syntax.Constant(value=str(text)) if 0 < len(text.encode()) <= MAX_NAME_BYTES:
                return text
        self.refuse(name, f"a string of 1 to {MAX_NAME_BYTES:,} bytes")
        return None

    def strings(self, name: str) -> tuple[str, ...]:
        if isinstance(value := self.value(name), syntax.Sequence):
            return tuple(str(x.value) for x in value.items if isinstance(x, syntax.Constant))
        self.refuse(name, 'a list of strings, such as ["CardDeclined"]')
        return ()


UNREADABLE_INPUT = Record("unknown", {})
"""The record that stands for an `input` which has been reported as a problem."""


def input_type(found: Type) -> Type:
    return UNKNOWN if found is UNREADABLE_INPUT else found


def resolve_type(scope: Scope, node: syntax.Node, name: str) -> Type:
    """Return the type that `node` describes. A record that is written in place gets `name`."""
    found: Type
    match node:
        case syntax.Reference(parts=(word,)) if word in BUILT_IN:
            return BUILT_IN[word]
        case syntax.Reference():
            declared = scope.find("type", node)
            return scope.symbols.types.get(declared, UNKNOWN) if declared else UNKNOWN
        case syntax.OptionalType():
            return datatypes.optional(resolve_type(scope, node.item, name))
        case syntax.ListType():
            item = resolve_type(scope, node.item, name)
            found = UNKNOWN if item is UNKNOWN else datatypes.ListOf(item)
        case syntax.RecordType(fields=()):
            return EMPTY
        case syntax.RecordType():
            fields = {
                field: resolve_type(scope, entry.value, f"{name}.{field}")
                for field, entry in scope.unique(node.fields).items()
            }
            found = Record(name, fields)
        case _:
            scope.report(node.at, "expected a type, such as String or { id: String }")
            return UNKNOWN
    if found.depth > MAX_NESTING:
        scope.report(node.at, f"this type is nested beyond the limit of {MAX_NESTING} levels")
        return UNKNOWN
    return found


def retry_policy(scope: Scope, blocks: list[syntax.Block]) -> RetryPolicy | None:
    if not (block := scope.unique(blocks).get("retry_policy")):
        return None
    names = ("max_attempts", "backoff", "max_backoff", "coefficient", "non_retryable")
    settings = Settings(scope, block, *names)
    policy = RetryPolicy(
        max_attempts=settings.count("max_attempts"),
        backoff=settings.duration("backoff") or RetryPolicy.backoff,
        max_backoff=settings.duration("max_backoff"),
        coefficient=settings.factor("coefficient") or RetryPolicy.coefficient,
        non_retryable=settings.strings("non_retryable"),
    )
    if policy.max_backoff and policy.max_backoff < policy.backoff:
        settings.refuse("max_backoff", "a duration no shorter than 'backoff', which defaults to 1s")
    return policy
