"""Checks a workflow: its steps, their order, its search attributes and its result."""

from collections.abc import Iterable

from lark import Token

from tt_persist.grove._language import datatypes, program, syntax
from tt_persist.grove._language.datatypes import BOOL, NOTHING, STRING, UNKNOWN, Record, Type
from tt_persist.grove._language.expressions import Expressions
from tt_persist.grove._language.program import INPUT, WORKFLOW_ID
from tt_persist.grove._language.scope import Scope, dependency_order
from tt_persist.grove._language.settings import Settings, input_type, retry_policy

MAX_STEPS = 1000

_RESERVED = {INPUT, WORKFLOW_ID, "true", "false", "null", "not"}
_SYSTEM_ATTRIBUTES = {
    *("WorkflowId", "RunId", "WorkflowType", "TaskQueue", "NamespaceId", "ExecutionStatus"),
    *("StartTime", "ExecutionTime", "CloseTime", "ExecutionDuration", "StateTransitionCount"),
    *("HistoryLength", "HistorySizeBytes", "ParentWorkflowId", "ParentRunId", "RootWorkflowId"),
    *("RootRunId", "BinaryChecksums", "BuildIds", "BatcherNamespace", "BatcherUser", "Memo"),
    *("MemoEncoding", "VisibilityTaskKey"),
}


def check_workflow(scope: Scope, block: syntax.Block) -> program.Workflow | None:
    settings = Settings(scope, block, "input", "output", "max_history")
    search_block = scope.unique(block.blocks("search")).get("search")
    search = scope.unique(search_block.entries if search_block else [])
    input_record = settings.input() or _input_read_by(block, search.values())
    output = settings.type("output") or NOTHING
    max_history = settings.count("max_history")
    policy = retry_policy(scope, block.blocks("retry_policy"))

    steps = _Steps(scope, block, input_type(input_record))
    if (checked := steps.check()) is None:
        return None
    return program.Workflow(
        name=scope.name_of(block),
        input=input_record,
        output=output,
        steps=checked,
        search=tuple(_search_attribute(steps, entry) for entry in search.values()),
        result=_result(block, steps.expressions, output),
        max_history=max_history,
        retry_policy=policy,
    )


def find_operation(scope: Scope, service: syntax.Reference, name: Token) -> program.Endpoint | None:
    if not (declared := scope.find("service", service)):
        return None
    operations = scope.symbols.services[declared]
    if name not in operations:
        scope.report_unknown(name, f"service '{service}' has no operation '{name}'", operations)
    return operations.get(name)


def _input_read_by(block: syntax.Block, search: Iterable[syntax.Entry]) -> Record:
    """Return the input of a workflow that declares none: a String for each field in `search`."""
    fields = [str(x.fields[0]) for x in syntax.paths(search) if x.at == INPUT and x.fields]
    return Record(f"{block.at}.input", dict.fromkeys(fields, STRING)) if fields else datatypes.EMPTY


def _search_attribute(steps: "_Steps", entry: syntax.Entry) -> program.SearchAttribute:
    scope, name = steps.expressions.scope, str(entry.at)
    value = steps.expressions.infer(entry.value)
    found = datatypes.required(value.type)
    if name in _SYSTEM_ATTRIBUTES or name.startswith("Temporal"):
        scope.report(entry.at, f"Temporal keeps the search attribute '{name}' for itself")
    elif found in (STRING, datatypes.INT, BOOL, datatypes.DATETIME):
        first, where = scope.symbols.search_types.setdefault(name, (found, scope.where(entry.at)))
        if first != found:
            scope.report(entry.at, f"search attribute '{name}' is {found} here, {first} at {where}")
    elif found is not UNKNOWN:
        message = f"a search attribute is a String, Int, Bool or DateTime, not {found}"
        scope.report(entry.value.at, message)
    return program.SearchAttribute(name, value, steps.read_by([entry.value]))


def _result(block: syntax.Block, expressions: Expressions, output: Type) -> program.Value | None:
    scope = expressions.scope
    result = scope.unique(x for x in block.members if isinstance(x, syntax.Result)).get("return")
    if result and output is not NOTHING:
        return expressions.check(result.value, output)
    if result:
        scope.report(result.at, "to return a value, declare its type with 'output:'")
    elif output is not NOTHING:
        scope.report(block.at, f"workflow '{block.at}' has an 'output' but no 'return'")
    return None


class _Steps:
    """Checks a workflow's steps in the order of their dependencies, which gives each its type."""

    def __init__(self, scope: Scope, block: syntax.Block, input_record: Type) -> None:
        self._scope = scope
        self._steps = scope.unique(x for x in block.members if isinstance(x, syntax.Step))
        for name in _RESERVED & self._steps.keys():
            scope.report(self._steps.pop(name).at, f"'{name}' cannot name a step")
        self._roots: dict[str, Type] = {INPUT: input_record, WORKFLOW_ID: STRING}
        self._roots |= dict.fromkeys(self._steps, UNKNOWN)
        self.expressions = Expressions(scope, self._roots)

    def read_by(self, nodes: Iterable[syntax.Node]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(str(x.at) for x in syntax.paths(nodes) if x.at in self._steps))

    def check(self) -> tuple[program.Step, ...] | None:
        if len(self._steps) > MAX_STEPS:
            at = list(self._steps.values())[MAX_STEPS].at
            self._scope.report(at, f"a workflow has at most {MAX_STEPS:,} steps")
            return None
        graph = {name: self._needs(step) for name, step in self._steps.items()}
        order, cycle = dependency_order(graph)
        if cycle:
            message = f"these steps wait for each other; cycle: {' -> '.join(cycle)}"
            self._scope.report(self._steps[cycle[0]].at, message)
            return None
        checked = (self._check(self._steps[name], graph[name]) for name in order)
        return tuple(step for step in checked if step)

    def _needs(self, step: syntax.Step) -> tuple[str, ...]:
        for name in step.after:
            if name not in self._steps:
                self._scope.report_unknown(name, f"unknown step '{name}'", self._steps)
        needs = [str(name) for name in step.after if name in self._steps]
        needs += self.read_by([step.action, *(x for x in step.clauses if x.at == "when")])
        # A compensation may be needed as soon as its step starts, so what it reads comes first.
        undoing = self.read_by(x for x in step.clauses if x.at == "compensate")
        return tuple(dict.fromkeys(needs + [name for name in undoing if name != step.at]))

    def _check(self, step: syntax.Step, after: tuple[str, ...]) -> program.Step | None:
        name = str(step.at)
        clauses = self._scope.unique(step.clauses)
        expressions = self.expressions
        condition = None
        if "when" in clauses:
            condition = expressions.check(clauses["when"].value, BOOL)
            expressions = expressions.assuming(condition)
        action = self._action(step.action, expressions)
        gives = _type_of(action)
        self._roots[name] = datatypes.optional(gives) if condition else gives

        compensation = None
        if "compensate" in clauses:
            if not isinstance(gives, datatypes.Optional):
                expressions = expressions.with_present(frozenset([(name,)]))
            compensation = self._action(clauses["compensate"].value, expressions)
        if action is None:
            return None
        return program.Step(name, self._roots[name], after, condition, action, gives, compensation)

    def _action(self, node: syntax.Node, expressions: Expressions) -> program.Action | None:
        def argument(given: syntax.Node | None, wanted: Type) -> program.Value:
            return expressions.check(given or syntax.Record(node.at, ()), input_type(wanted))

        scope = self._scope
        match node:
            case syntax.Call():
                declared = scope.find("activity", node.activity)
                if endpoint := declared and scope.symbols.activities.get(declared):
                    return program.Call(endpoint, argument(node.argument, endpoint.input))
            case syntax.Fetch():
                if endpoint := find_operation(scope, node.service, node.operation):
                    return program.Call(endpoint, argument(node.argument, endpoint.input))
            case syntax.Send():
                target = expressions.check(node.target, STRING)
                if declared := scope.find("signal", node.signal):
                    signal = scope.symbols.signals[declared]
                    if node.argument or isinstance(datatypes.required(signal.payload), Record):
                        return program.Send(signal, argument(node.argument, signal.payload), target)
                    scope.report(node.at, f"'{node.signal}' carries a value; add 'with VALUE'")
            case syntax.Wait():
                if declared := scope.find("signal", node.signal):
                    timeout = node.timeout.value if node.timeout else None
                    return program.Wait(scope.symbols.signals[declared], timeout)
            case syntax.Sleep(length_or_end=syntax.Duration(value=length)):
                return program.Sleep(length)
            case syntax.Sleep():
                return program.Sleep(expressions.check(node.length_or_end, datatypes.DATETIME))
            case syntax.Fail():
                return program.Fail(expressions.check(node.message, STRING))
        return None


def _type_of(action: program.Action | None) -> Type:
    match action:
        case None:
            return UNKNOWN
        case program.Call():
            return action.endpoint.output
        case program.Wait():
            payload = action.signal.payload
            return datatypes.optional(payload) if action.timeout else payload
    return NOTHING
