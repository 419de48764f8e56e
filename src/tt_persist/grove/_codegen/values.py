"""Translates Grove's expressions into Python's."""

import ast
from collections.abc import Mapping
from decimal import Decimal

from tt_persist.grove._codegen.definitions import Definitions, dict_of, list_of
from tt_persist.grove._language import program
from tt_persist.grove._language.program import Constant, Operation, Read, Value


class Values:
    """Writes the expressions of one workflow. `roots` has the code for each name that they read."""

    def __init__(self, definitions: Definitions, roots: Mapping[str, str]) -> None:
        self._definitions = definitions
        self._roots = roots

    def code(self, value: Value) -> str:
        # Operands are translated in parentheses, of which `unparse` keeps those that matter.
        return ast.unparse(ast.parse(self._translate(value), mode="eval"))

    def _translate(self, value: Value) -> str:
        code = self._translate
        match value:
            case Constant(value=Decimal() as number):
                return f"Decimal('{number:f}')"
            case Constant():
                return repr(value.value)
            case program.Widened():
                return f"Decimal({code(value.number)})"
            case program.RecordValue():
                return dict_of({repr(name): code(each) for name, each in value.fields.items()})
            case program.ListValue():
                return list_of(map(code, value.items))
            case Read():
                parents = [length for length in value.nullable if length < len(value.path)]
                if not parents:
                    return self._access(value.path)
                return self._if_present(Read(value.type, value.path, tuple(parents)), "None")
            case program.Fallback():
                otherwise = code(value.otherwise)
                if isinstance(value.otherwise, program.RecordValue):
                    # Type checkers would read a bare dict as the type that the whole must fit.
                    otherwise = f"{self._definitions.hint(value.otherwise.type)}({otherwise})"
                return self._if_present(value.preferred, otherwise)
            case program.NullTest():
                return self._null_test(value.subject, value.is_null)
            case Operation(operator="not"):
                return f"not ({code(value.operands[0])})"
        assert isinstance(value, Operation)
        left, right = value.operands
        return f"({code(left)}) {value.operator} ({code(right)})"

    def _access(self, path: tuple[str, ...]) -> str:
        return self._roots[path[0]] + "".join(f"[{field!r}]" for field in path[1:])

    def _null_test(self, read: Read, is_null: bool) -> str:
        test, joiner = ("is None", " or ") if is_null else ("is not None", " and ")
        return joiner.join(f"{self._access(read.path[:length])} {test}" for length in read.nullable)

    def _if_present(self, read: Read, otherwise: str) -> str:
        return f"{self._access(read.path)} if {self._null_test(read, False)} else ({otherwise})"
