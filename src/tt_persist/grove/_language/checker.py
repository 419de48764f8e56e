"""Checks the declarations of a set of files, and groups them into modules."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tt_persist.grove._language import program, syntax
from tt_persist.grove._language.datatypes import BUILT_IN, EMPTY, NOTHING, UNKNOWN
from tt_persist.grove._language.parser import parse
from tt_persist.grove._language.pitfalls import add_warnings
from tt_persist.grove._language.program import Endpoint
from tt_persist.grove._language.scope import Declared, Scope, Symbols, dependency_order
from tt_persist.grove._language.settings import Settings, resolve_type, retry_policy
from tt_persist.grove._language.source import Source, SourceError
from tt_persist.grove._language.workflows import check_workflow, find_operation


def check(sources: Iterable[Source]) -> list[program.Module]:
    """Parse and check the files, and return their modules.

    Raises `SourceError` with each file's first syntax error or, if they all parse, with every other
    problem.
    """
    symbols = Symbols()
    files = []
    for source in sources:
        try:
            files.append((source, parse(source)))
        except SourceError as error:
            symbols.problems.update(dict.fromkeys(error.problems))
    symbols.raise_problems()

    by_kind: defaultdict[str, list[Declared]] = defaultdict(list)
    for source, declarations in files:
        scope = Scope(source, declarations, symbols)
        blocks = [each for each in declarations if isinstance(each, syntax.Block)]
        scope.retry_policy = retry_policy(scope, [x for x in blocks if x.kind == "retry_policy"])
        for block in blocks:
            if block.kind != "retry_policy":
                by_kind[block.kind].append(scope.declare(block))

    _check_types(by_kind["type"], symbols)
    for declared in by_kind["signal"]:
        symbols.signals[declared] = _check_signal(declared.scope, declared.block)
    for declared in by_kind["service"]:
        symbols.services[declared] = _check_service(declared.scope, declared.block)
        declared.scope.module.operations += symbols.services[declared].values()
    for declared in by_kind["activity"]:
        if activity := _check_activity(declared.scope, declared.block):
            symbols.activities[declared] = activity.endpoint
            declared.scope.module.activities.append(activity)
    workflows: dict[Declared, program.Workflow] = {}
    for declared in by_kind["workflow"]:
        if workflow := check_workflow(declared.scope, declared.block):
            declared.scope.module.workflows.append(workflow)
            workflows[declared] = workflow
    symbols.raise_problems()
    add_warnings(workflows)
    return [symbols.modules[key] for key in sorted(symbols.modules)]


def _check_types(types: list[Declared], symbols: Symbols) -> None:
    records = {each: syntax.RecordType(each.block.at, tuple(each.block.entries)) for each in types}
    graph = {
        declared: [
            used
            for leaf in syntax.leaves([record])
            if isinstance(leaf, syntax.Reference) and str(leaf) not in BUILT_IN
            if (used := declared.scope.find("type", leaf))
        ]
        for declared, record in records.items()
    }
    order, cycle = dependency_order(graph)
    if cycle:
        names = " -> ".join(each.block.at for each in cycle)
        cycle[0].scope.report(cycle[0].block.at, f"a type cannot contain itself; cycle: {names}")
    for declared in order:
        name = str(declared.block.at)
        symbols.types[declared] = resolve_type(declared.scope, records[declared], name)


def _check_signal(scope: Scope, block: syntax.Block) -> program.Signal:
    settings = Settings(scope, block, "payload", "name")
    name = settings.temporal_name("name") or str(block.at)
    return program.Signal(str(block.at), name, settings.type("payload") or EMPTY)


def _check_service(scope: Scope, service: syntax.Block) -> dict[str, Endpoint]:
    shared = Settings(scope, service, "task_queue", "timeout")
    task_queue = shared.temporal_name("task_queue") or str(service.at)
    timeout = shared.duration("timeout")
    policy = retry_policy(scope, service.blocks("retry_policy")) or scope.retry_policy
    operations = {}
    for name, block in scope.unique(service.blocks("operation")).items():
        settings = Settings(scope, block, "input", "output", "name", "timeout")
        operations[name] = Endpoint(
            label=f"{service.at}.{name}",
            temporal_type=settings.temporal_name("name") or name,
            task_queue=task_queue,
            input=settings.input() or EMPTY,
            output=settings.type("output") or NOTHING,
            timeout=settings.duration("timeout") or timeout,
            retry_policy=retry_policy(scope, block.blocks("retry_policy")) or policy,
        )
    return operations


def _check_activity(scope: Scope, block: syntax.Block) -> program.Activity | None:
    settings = Settings(scope, block, "input", "output", "python", "fetch", "timeout")
    name = scope.name_of(block)
    own = Endpoint(
        label=name.label,
        temporal_type=name.temporal_type,
        task_queue=name.task_queue,
        input=settings.input() or EMPTY,
        output=settings.type("output") or NOTHING,
        timeout=settings.duration("timeout"),
        retry_policy=retry_policy(scope, block.blocks("retry_policy")),
    )
    match settings.value("python"), settings.value("fetch"):
        case syntax.Dotted(head=syntax.Reference(parts=(package,))) as function, None:
            policy = own.retry_policy or scope.retry_policy
            endpoint = replace(own, retry_policy=policy, heartbeats=True)
            dotted = ".".join([package, *function.names])
            return program.Activity(name, endpoint, dotted, scope.locate(function.at, ""))
        case None, syntax.Dotted(names=(operation,)) as target:
            if fetched := find_operation(scope, target.head, operation):
                endpoint = _fetching(scope, settings, own, fetched)
                return program.Activity(name, endpoint, None, scope.locate(target.at, ""))
        case None, None:
            bindings = "'python: module.function' or 'fetch: service.operation'"
            scope.report(block.at, f"activity '{block.at}' needs {bindings}")
        case _, None:
            settings.refuse("python", "module.function, without quotes")
        case None, _:
            settings.refuse("fetch", "service.operation")
        case _:
            scope.report(settings.entries["fetch"].at, "give 'python' or 'fetch', not both")
    return None


def _fetching(scope: Scope, settings: Settings, own: Endpoint, operation: Endpoint) -> Endpoint:
    """Return the operation, with the settings of the activity that fetches it."""
    for key in ("input", "output"):
        mine, theirs = getattr(own, key), getattr(operation, key)
        if key in settings.entries and mine is not UNKNOWN and mine.shape != theirs.shape:
            settings.refuse(key, f"the same type as in {operation.label}; it can be left out")
    return replace(
        operation,
        label=own.label,
        timeout=own.timeout or operation.timeout,
        retry_policy=own.retry_policy or operation.retry_policy or scope.retry_policy,
    )
