"""Grove's expressions as Python's."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal

from tt_persist.grove._codegen import layout
from tt_persist.grove._codegen.layout import Chain, Code, Prefixed, call, quoted
from tt_persist.grove._codegen.names import Definitions
from tt_persist.grove._language import program
from tt_persist.grove._language.program import Constant, Operation, Read, Value

# How tightly each binds. `and` and `or` share a level, so that a mix of them gets parentheses.
_CONDITIONAL, _LOGIC, _NOT, _COMPARISON, _SUM, _PRODUCT, _ATOM = range(7)
_LEVELS = {"and": _LOGIC, "or": _LOGIC, "+": _SUM, "-": _SUM, "*": _PRODUCT}


class Values:
    def __init__(self, definitions: Definitions, roots: Mapping[str, str]) -> None:
        self._definitions = definitions
        self._roots = roots
        self.roots_read: set[str] = set()

    def code(self, value: Value) -> Code:
        return self._translate(value)[0]

    def _operand(self, value: Value, above: int) -> Code:
        code, level = self._translate(value)
        if level > above:
            return code
        return replace(code if isinstance(code, Chain) else Chain((code,)), parenthesised=True)

    def _translate(self, value: Value) -> tuple[Code, int]:
        match value:
            case Constant(value=str(text)):
                return quoted(text), _ATOM
            case Constant(value=Decimal() as number):
                return call(self._definitions.imported("Decimal"), quoted(f"{number:f}")), _ATOM
            case Constant():
                return repr(value.value), _ATOM
            case program.Widened():
                return call(self._definitions.imported("Decimal"), self.code(value.number)), _ATOM
            case program.RecordValue():
                fields = ((quoted(name), self.code(x)) for name, x in value.fields.items())
                return layout.dict_of(fields), _ATOM
            case program.ListValue():
                return layout.list_of(map(self.code, value.items)), _ATOM
            case Read():
                guarded = tuple(length for length in value.nullable if length < len(value.path))
                if not guarded:
                    return self._access(value.path), _ATOM
                return self._guarded(replace(value, nullable=guarded), "None"), _CONDITIONAL
            case program.Fallback():
                otherwise = self._operand(value.otherwise, _CONDITIONAL)
                if isinstance(value.otherwise, program.RecordValue):
                    # Type checkers would read a bare dict as the type that the whole must fit.
                    otherwise = call(self._definitions.hint(value.otherwise.type), otherwise)
                return self._guarded(value.preferred, otherwise), _CONDITIONAL
            case program.NullTest():
                level = _COMPARISON if len(value.subject.nullable) == 1 else _LOGIC
                return self._null_test(value.subject, value.is_null), level
        assert isinstance(value, Operation)
        return self._operation(value)

    def _operation(self, value: Operation) -> tuple[Code, int]:
        if value.operator == "not":
            return Prefixed("not ", self._operand(value.operands[0], _COMPARISON)), _NOT
        left, right = value.operands
        operator = value.operator
        level = _LEVELS.get(operator, _COMPARISON)
        if isinstance(right, Constant) and isinstance(right.value, bool):
            operator = "is" if operator == "==" else "is not"
        continues = isinstance(left, Operation) and (
            left.operator == operator if level == _LOGIC else _LEVELS.get(left.operator) == level
        )
        first = self.code(left) if continues else self._operand(left, level)
        parts = first.parts if continues and isinstance(first, Chain) else (first,)
        return Chain((*parts, Prefixed(f"{operator} ", self._operand(right, level)))), level

    def _access(self, path: tuple[str, ...]) -> str:
        self.roots_read.add(path[0])
        return self._roots[path[0]] + "".join(f"[{quoted(field)}]" for field in path[1:])

    def _null_test(self, read: Read, is_null: bool) -> Code:
        test, joiner = ("is None", "or ") if is_null else ("is not None", "and ")
        first, *rest = (f"{self._access(read.path[:length])} {test}" for length in read.nullable)
        return Chain((first, *(joiner + each for each in rest))) if rest else first

    def _guarded(self, read: Read, otherwise: Code) -> Code:
        present = Prefixed("if ", self._null_test(read, is_null=False))
        return Chain((self._access(read.path), present, Prefixed("else ", otherwise)))
