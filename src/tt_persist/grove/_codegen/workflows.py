"""One workflow as a class whose run method declares each step as a function."""

from datetime import timedelta

from tt_persist.grove._codegen import layout
from tt_persist.grove._codegen.layout import INDENT, Code, call, lines, quoted
from tt_persist.grove._codegen.names import Definitions, Names
from tt_persist.grove._codegen.values import Values
from tt_persist.grove._language import program
from tt_persist.grove._language.datatypes import NOTHING, Optional, Type
from tt_persist.grove._language.program import INPUT, WORKFLOW_ID

_BODY = 2
"""How deep the statements of a run method are indented."""


def payload_parameter(definitions: Definitions) -> str:
    return f"payload: {definitions.imported('RawValue')} = {definitions.imported('NO_PAYLOAD')}"


class WorkflowWriter:
    def __init__(self, workflow: program.Workflow, definitions: Definitions) -> None:
        self._workflow = workflow
        self._definitions = definitions
        self._locals = Names()
        self._steps = {step.name: self._locals.lower(step.name) for step in workflow.steps}
        roots = {name: f"{local}.value" for name, local in self._steps.items()}
        self._values = Values(
            definitions, {INPUT: "input", WORKFLOW_ID: "flow.workflow_id"} | roots
        )
        self.class_name = definitions.names.camel(f"{workflow.name.name}_v{workflow.name.version}")

    def write(self) -> list[str]:
        workflow = self._workflow
        constant = self._definitions.workflow(workflow)
        flow = call(self._definitions.imported("Flow"), constant, "payload")
        opening = lines(flow, "flow = ", depth=_BODY)
        blocks = [block for step in workflow.steps for block in self._step(step)]
        blocks += self._searches()
        result = ""
        if workflow.result:
            result = self._locals.lower("result")
            heading = f"def {result}() -> {self._definitions.hint(workflow.output)}:"
            value = lines(self._values.code(workflow.result), "return ", depth=_BODY + 1)
            blocks.append([*lines(heading, depth=_BODY), *value])
        blocks.append(lines(f"return await flow.finish({result})", depth=_BODY))
        if INPUT in self._values.roots_read:
            opening += lines("input = flow.input", depth=_BODY)

        # The SDK's sandbox guards against code that is not deterministic; Grove has none.
        defn = f"{self._definitions.imported('workflow')}.defn"
        return [
            *lines(call(defn, name=f"{constant}.name", sandboxed="False"), "@"),
            f"class {self.class_name}:",
            f"{INDENT}@workflow.run",
            f"{INDENT}async def run(self, {payload_parameter(self._definitions)}) -> RawValue:",
            *opening,
            *(line for block in blocks for line in ("", *block)),
        ]

    def _heading(self, name: str, local: str, after: tuple[str, ...], gives: Type) -> list[str]:
        needs = layout.unless_empty(layout.list_of(self._steps[each] for each in after))
        return [
            *lines(call("flow.step", quoted(name), after=needs), "@", depth=_BODY),
            *lines(f"async def {local}() -> {self._definitions.hint(gives)}:", depth=_BODY),
        ]

    def _step(self, step: program.Step) -> list[list[str]]:
        local = self._steps[step.name]
        depth = _BODY + (2 if step.condition else 1)
        guard = []
        if step.condition:
            guard = lines(self._values.code(step.condition), "if ", ":", depth=_BODY + 1)
        body = self._heading(step.name, local, step.after, step.type) + guard
        body += self._statement(step.action, "" if step.type is NOTHING else "return ", depth)
        if guard and step.type is not NOTHING:
            body += lines("return None", depth=_BODY + 1)
        if not step.compensation:
            return [body]

        # Results never change, so the condition still tells whether the step was skipped.
        undo = lines(f"@{local}.compensation", depth=_BODY)
        undo += lines(f"async def {self._locals.lower(f'undo_{local}')}() -> None:", depth=_BODY)
        undo += guard
        if guard and step.type is not NOTHING and not isinstance(step.gives, Optional):
            undo += lines(f"assert {local}.value is not None", depth=depth)
        return [body, undo + self._statement(step.compensation, "", depth)]

    def _statement(self, action: program.Action, before: str, depth: int) -> list[str]:
        waits = "" if isinstance(action, program.Fail) else "await "
        return lines(self._action(action), before + waits, depth=depth)

    def _action(self, action: program.Action) -> Code:
        definitions, code = self._definitions, self._values.code
        match action:
            case program.Call():
                endpoint = definitions.endpoint(action.endpoint)
                return call(f"{endpoint}.call", "flow", code(action.argument))
            case program.Send():
                signal = definitions.signal(action.signal)
                return call(f"{signal}.send", "flow", code(action.argument), to=code(action.target))
            case program.Sleep(length_or_end=length_or_end):
                if isinstance(length_or_end, timedelta):
                    return call("flow.sleep", definitions.duration(length_or_end))
                return call("flow.sleep_until", code(length_or_end))
            case program.Wait():
                signal = definitions.signal(action.signal)
                if action.timeout:
                    timeout = definitions.duration(action.timeout)
                    return call(f"{signal}.wait_at_most", "flow", timeout)
                return call(f"{signal}.wait", "flow")
            case program.Fail():
                return call("flow.fail", code(action.message))

    def _searches(self) -> list[list[str]]:
        """Attributes that need the same steps are set together, by a step of their own."""
        groups: dict[tuple[str, ...], list[program.SearchAttribute]] = {}
        for attribute in sorted(self._workflow.search, key=lambda each: each.name):
            groups.setdefault(tuple(sorted(attribute.after)), []).append(attribute)
        blocks = []
        for after, attributes in groups.items():
            name = f"search {attributes[0].name}"
            values = layout.dict_of(
                (quoted(x.name), self._values.code(x.value)) for x in attributes
            )
            heading = self._heading(name, self._locals.lower(name), after, NOTHING)
            blocks.append(heading + lines(call("flow.search", values), depth=_BODY + 1))
        return blocks
