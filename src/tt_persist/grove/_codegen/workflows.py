"""Writes a workflow as a class whose run method declares each step as a function."""

import ast
from collections.abc import Iterable, Iterator
from datetime import timedelta
from decimal import Decimal
from textwrap import indent

from tt_persist.grove._codegen.definitions import Definitions, Names, call, literal
from tt_persist.grove._language import program
from tt_persist.grove._language.datatypes import NOTHING, Optional, Type
from tt_persist.grove._language.program import INPUT, WORKFLOW_ID, Constant, Operation, Read, Value

# The SDK's sandbox guards against code that is not deterministic, and Grove generates none.
_CLASS = """\
@workflow.defn(name={constant}.name, sandboxed=False)
class {name}:
    @workflow.run
    async def run(self, payload: RawValue = NO_PAYLOAD) -> RawValue:
        flow = Flow({constant}, payload)
        input = flow.input

{body}"""


def _block(heading: str, *statements: str) -> str:
    return f"{heading}:\n" + indent("\n".join(statements), "    ")


class WorkflowWriter:
    """Writes the class of one workflow, and adds what that needs to the file's definitions."""

    def __init__(self, workflow: program.Workflow, definitions: Definitions) -> None:
        self._workflow = workflow
        self._definitions = definitions
        self._locals = Names()
        self._steps = {step.name: self._locals.lower(step.name) for step in workflow.steps}
        self._roots = {INPUT: "input", WORKFLOW_ID: "flow.workflow_id"}
        self._roots |= {name: f"{local}.value" for name, local in self._steps.items()}
        self.class_name = definitions.names.camel(workflow.name.label)

    def write(self) -> str:
        workflow = self._workflow
        constant = self._definitions.workflow(workflow)
        blocks = [block for step in workflow.steps for block in self._step(step)]
        blocks += self._searches()
        result = ""
        if workflow.result:
            result = self._locals.lower("result")
            heading = f"def {result}() -> {self._definitions.hint(workflow.output)}"
            blocks.append(_block(heading, f"return {self._code(workflow.result)}"))
        blocks.append(f"return await flow.finish({result})")
        body = indent("\n\n".join(blocks), " " * 8)
        return _CLASS.format(constant=constant, name=self.class_name, body=body)

    def _heading(self, name: str, local: str, after: Iterable[str], gives: Type) -> str:
        decorator = call("flow.step", repr(name), after=[self._steps[each] for each in after])
        return f"@{decorator}\nasync def {local}() -> {self._definitions.hint(gives)}"

    def _step(self, step: program.Step) -> Iterator[str]:
        local = self._steps[step.name]
        heading = self._heading(step.name, local, step.after, step.type)
        guard = step.condition and f"if {self._code(step.condition)}"
        returns = step.type is not NOTHING
        body = [("return " if returns else "") + self._action(step.action)]
        if guard:
            body = [_block(guard, *body), *(["return None"] if returns else [])]
        yield _block(heading, *body)

        if step.compensation:
            undo = self._locals.lower(f"undo_{local}")
            body = [self._action(step.compensation)]
            if guard and returns and not isinstance(step.gives, Optional):
                body.insert(0, f"assert {local}.value is not None")
            if guard:  # Results never change, so it still tells whether the step was skipped.
                body = [_block(guard, *body)]
            yield _block(f"@{local}.compensation\nasync def {undo}() -> None", *body)

    def _action(self, action: program.Action) -> str:
        definitions, code = self._definitions, self._code
        match action:
            case program.Call(endpoint, argument):
                return f"await {definitions.endpoint(endpoint)}.call(flow, {code(argument)})"
            case program.Send(signal, argument, target):
                send = f"{definitions.signal(signal)}.send"
                return f"await {send}(flow, {code(argument)}, to={code(target)})"
            case program.Sleep(length_or_end):
                if isinstance(length_or_end, timedelta):
                    return f"await flow.sleep({literal(length_or_end)})"
                return f"await flow.sleep_until({code(length_or_end)})"
            case program.Wait(signal, timeout):
                wait = f"wait_at_most(flow, {literal(timeout)})" if timeout else "wait(flow)"
                return f"await {definitions.signal(signal)}.{wait}"
            case program.Fail(message):
                return f"flow.fail({code(message)})"

    def _searches(self) -> Iterator[str]:
        """Write one extra step for each group of search attributes that read the same steps."""
        groups: dict[tuple[str, ...], list[program.SearchAttribute]] = {}
        for attribute in sorted(self._workflow.search, key=lambda each: each.name):
            groups.setdefault(tuple(sorted(attribute.after)), []).append(attribute)
        for after, attributes in groups.items():
            name = f"search {attributes[0].name}"
            values = literal({repr(each.name): self._code(each.value) for each in attributes})
            heading = self._heading(name, self._locals.lower(name), after, NOTHING)
            yield _block(heading, f"flow.search({values})")

    def _code(self, value: Value) -> str:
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
                return literal({repr(name): code(each) for name, each in value.fields.items()})
            case program.ListValue():
                return literal([code(each) for each in value.items])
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
