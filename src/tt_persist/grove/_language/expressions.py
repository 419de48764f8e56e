"""Gives each expression of a workflow its type."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

from tt_persist.grove._language import datatypes, program, syntax
from tt_persist.grove._language.datatypes import BOOL, DATETIME, DECIMAL, INT, STRING, UNKNOWN, Type
from tt_persist.grove._language.program import Constant, NullTest, Operation, Read, Value
from tt_persist.grove._language.scope import Scope

REPORTED = Value(UNKNOWN)
"""The value of an expression that has been reported as a problem."""

_CONSTANT_TYPES = {str: STRING, int: INT, bool: BOOL, Decimal: DECIMAL}
_NUMBERS = {INT, DECIMAL}
# `not (a < b)` becomes `a >= b`, and `1 < a` becomes `a > 1`. Stored fingerprints depend on both.
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", ">": "<", "<=": ">=", ">=": "<="}
_NULL_ADVICE = "give a fallback with '??', or test for '!= null' first"

_Paths = frozenset[tuple[str, ...]]


@dataclass(frozen=True)
class Expressions:
    """Checks the expressions of one workflow.

    `roots` has the type of each name that they may read. `present` has the optional paths that are
    known not to be null.
    """

    scope: Scope
    roots: Mapping[str, Type]
    present: _Paths = frozenset()

    def assuming(self, condition: Value, holds: bool = True) -> Self:
        """Return a checker for code that runs only if `condition` came out as `holds`."""
        return self.with_present(_shown_present(condition, holds))

    def with_present(self, paths: _Paths) -> Self:
        return replace(self, present=self.present | paths)

    def _refuse(self, node: syntax.Node, message: str) -> Value:
        self.scope.report(node.at, message)
        return REPORTED

    def check(self, node: syntax.Node, wanted: Type) -> Value:
        """Check an expression that has to fit the type `wanted`."""
        plain = datatypes.required(wanted)
        if isinstance(plain, datatypes.Record):
            self.scope.count_fields(node.at, len(plain.fields))
        match node:
            case syntax.Constant(value=None) if isinstance(wanted, datatypes.Optional):
                return Constant(wanted, None)
            case syntax.Record() if isinstance(plain, datatypes.Record):
                return self._record(node, plain)
            case syntax.Sequence() if isinstance(plain, datatypes.ListOf):
                items = tuple(self.check(item, plain.item) for item in node.items)
                return program.ListValue(plain, items)
            case syntax.Constant(value=None) | syntax.Record() | syntax.Sequence():
                if wanted is UNKNOWN:
                    return REPORTED
                found = {"{": "a record", "[": "a list"}.get(node.at, "null")
                return self._refuse(node, f"type mismatch: expected {wanted}, found {found}")
        value = self.infer(node)
        if value.type is INT and plain is DECIMAL:
            return _widened(value)
        if datatypes.fits(value.type, wanted):
            return value
        message = f"type mismatch: expected {wanted}, found {value.type}"
        given = datatypes.required(value.type)
        if datatypes.fits(given, wanted):
            message += f"; {_NULL_ADVICE}"
        elif isinstance(given, datatypes.Record) and isinstance(plain, datatypes.Record):
            message += f": {datatypes.first_difference(given, plain)}"
        return self._refuse(_leftmost(node), message)

    def _record(self, node: syntax.Record, wanted: datatypes.Record) -> Value:
        entries = self.scope.unique(node.entries)
        strays = [entry for name, entry in entries.items() if name not in wanted.fields]
        for entry in strays:
            message = f"{wanted} has no field '{entry.at}'"
            self.scope.report_unknown(entry.at, message, wanted.fields)
        fields: dict[str, Value] = {}
        missing = []
        for name, field in wanted.fields.items():
            if name in entries:
                fields[name] = self.check(entries[name].value, field)
            elif isinstance(field, datatypes.Optional):
                fields[name] = Constant(field, None)
            else:
                missing.append(f"'{name}'")
        # An unknown field is most likely the missing one, misspelt, and has been reported.
        if len(missing) > len(strays):
            return self._refuse(node, f"{wanted} needs {', '.join(missing)}")
        return program.RecordValue(wanted, fields)

    def infer(self, node: syntax.Node) -> Value:
        """Check an expression whose type follows from the expression alone."""
        match node:
            case syntax.Constant(value=value) if value is not None:
                return Constant(_CONSTANT_TYPES[type(value)], value)
            case syntax.Path():
                return self._read(node)
            case syntax.Operation(at="not"):
                return _negated(self.check(node.operands[0], BOOL))
            case syntax.Operation(at="and" | "or"):
                return self._logic(node)
            case syntax.Operation(at="??"):
                return self._fallback(node)
            case syntax.Operation(at="+" | "-" | "*"):
                return self._arithmetic(node)
            case syntax.Operation():
                return self._comparison(node)
        return self._refuse(node, "null, a record or a list cannot stand here")

    def _read(self, node: syntax.Path) -> Value:
        path: tuple[str, ...] = (str(node.at),)
        found = self.roots.get(node.at)
        if found is None:
            self.scope.report_unknown(node.at, f"unknown name '{node.at}'", self.roots)
            return REPORTED
        if found is datatypes.NOTHING:
            return self._refuse(node, f"'{node.at}' gives no value; write 'after {node.at}'")
        nullable = []
        for field in (*node.fields, None):
            if isinstance(found, datatypes.Optional) and path not in self.present:
                nullable.append(len(path))
            found = datatypes.required(found)
            if found is UNKNOWN:
                return REPORTED
            if field is None:
                break
            known = found.fields if isinstance(found, datatypes.Record) else {}
            if field not in known:
                message = f"'{'.'.join(path)}' is {found}, which has no field '{field}'"
                if path == (program.INPUT,) and not known:
                    message = f"the workflow declares no input; add 'input: {{ {field}: String }}'"
                self.scope.report_unknown(field, message, known)
                return REPORTED
            found, path = known[field], (*path, str(field))
        return Read(datatypes.optional(found) if nullable else found, path, tuple(nullable))

    def _nullable(self, node: syntax.Node, operator: str) -> Read | None:
        value = self.infer(node)
        if isinstance(value, Read) and value.nullable:
            return value
        if isinstance(value, Read):
            self._refuse(node, f"'{'.'.join(value.path)}' is never null here")
        elif value.type is not UNKNOWN:
            self._refuse(node, f"{operator} needs an optional step or field")
        return None

    def _fallback(self, node: syntax.Operation) -> Value:
        left, right = node.operands
        if not (preferred := self._nullable(left, "the left of '??'")):
            return REPORTED
        otherwise = self.check(right, preferred.type)
        if otherwise.type is UNKNOWN:
            return REPORTED
        may_be_null = isinstance(otherwise.type, datatypes.Optional)
        found = preferred.type if may_be_null else datatypes.required(preferred.type)
        return program.Fallback(found, preferred, otherwise)

    def _logic(self, node: syntax.Operation) -> Value:
        left = self.check(node.operands[0], BOOL)
        right = self.assuming(left, holds=node.at == "and").check(node.operands[1], BOOL)
        return Operation(BOOL, str(node.at), (left, right))

    def _arithmetic(self, node: syntax.Operation) -> Value:
        left, right = map(self.infer, node.operands)
        types = {left.type, right.type}
        if UNKNOWN in types:
            return REPORTED
        if types == _NUMBERS:
            left, right = _widened(left), _widened(right)
        elif not (types <= _NUMBERS or (node.at == "+" and types == {STRING})):
            return self._cannot_apply(node, left, right)
        return Operation(left.type, str(node.at), (left, right))

    def _comparison(self, node: syntax.Operation) -> Value:
        operator = str(node.at)
        is_equality = operator in ("==", "!=")
        for subject, other in (node.operands, node.operands[::-1]):
            if is_equality and isinstance(other, syntax.Constant) and other.value is None:
                read = self._nullable(subject, "a comparison with null")
                return NullTest(BOOL, read, is_null=operator == "==") if read else REPORTED
        left, right = map(self.infer, node.operands)
        types = {datatypes.required(x.type) if is_equality else x.type for x in (left, right)}
        if UNKNOWN in types:
            return REPORTED
        comparable = [{STRING}, {DATETIME}, {BOOL}] if is_equality else [{STRING}, {DATETIME}]
        if not (types <= _NUMBERS or types in comparable):
            return self._cannot_apply(node, left, right)
        if _is_constant(left):
            left, operator, right = right, _MIRRORED[operator], left
        return Operation(BOOL, operator, (left, right))

    def _cannot_apply(self, node: syntax.Operation, left: Value, right: Value) -> Value:
        message = f"type mismatch: '{node.at}' does not apply to {left.type} and {right.type}"
        if isinstance(left.type, datatypes.Optional) or isinstance(right.type, datatypes.Optional):
            message += f"; {_NULL_ADVICE}"
        return self._refuse(node, message)


def _leftmost(node: syntax.Node) -> syntax.Node:
    while isinstance(node, syntax.Operation) and len(node.operands) == 2:
        node = node.operands[0]
    return node


def _is_constant(value: Value) -> bool:
    if isinstance(value, Operation):
        return all(map(_is_constant, value.operands))
    return isinstance(value, Constant)


def _widened(value: Value) -> Value:
    if isinstance(value, Constant) and isinstance(value.value, int):
        return Constant(DECIMAL, Decimal(value.value))
    return program.Widened(DECIMAL, value) if value.type is INT else value


def _negated(value: Value) -> Value:
    match value:
        case NullTest():
            return NullTest(BOOL, value.subject, not value.is_null)
        case Operation(operator="not"):
            return value.operands[0]
        case Operation(operator=operator) if operator in _OPPOSITE:
            return Operation(BOOL, _OPPOSITE[operator], value.operands)
    return Operation(BOOL, "not", (value,))


def _shown_present(condition: Value, holds: bool) -> _Paths:
    """Return the paths that cannot be null if `condition` came out as `holds`."""
    match condition:
        case NullTest(subject=subject) if condition.is_null != holds:
            return frozenset(subject.path[:length] for length in subject.nullable)
        case Operation(operator="not"):
            return _shown_present(condition.operands[0], not holds)
        case Operation(operator=operator) if operator == ("and" if holds else "or"):
            return frozenset().union(*(_shown_present(x, holds) for x in condition.operands))
    return frozenset()
