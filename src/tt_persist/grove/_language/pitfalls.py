"""Finds warnings: code that is well formed, but unlikely to do what its author meant."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from lark import Token

from tt_persist.grove._language import program, syntax
from tt_persist.grove._language.scope import MAX_PROBLEMS, Declared

# Other languages interpolate a value as `${x}`, `#{x}`, `{{ x }}`, `{x.y}` or `$x.y`.
_PLACEHOLDER = re.compile(
    r"(?P<opening>[$#{]?\{\s*+|\$)(?P<path>(?P<root>[A-Za-z_]\w*+)(?:\.\w++)*+)", re.ASCII
)


def add_warnings(workflows: Mapping[Declared, program.Workflow]) -> None:
    """Add the warnings about each workflow's latest version. Earlier ones must not be edited."""
    found = (
        (declared.scope, at, message)
        for declared, workflow in workflows.items()
        if workflow.name.version == max(filter(None, declared.versions))
        for at, message in _pitfalls(declared.block, workflow)
    )
    for scope, at, message in islice(found, MAX_PROBLEMS):
        scope.module.warnings.append(scope.locate(at, f"warning: {message}"))


def _pitfalls(block: syntax.Block, workflow: program.Workflow) -> Iterator[tuple[Token, str]]:
    written = {str(x.at): x for x in block.members if isinstance(x, syntax.Step)}
    yield from _placeholders(block, written.keys(), workflow.input.fields.keys())
    for step, guard in _unguarded(workflow.steps, written):
        message = (
            f"step '{step}' can start before '{guard}' has decided whether to fail, and nothing "
            f"compensates it; add 'after {guard}' or 'compensate', or if it does no harm, "
            f"give '{guard}' an 'after {step}'"
        )
        yield written[step].at, message


def _placeholders(
    block: syntax.Block, steps: Collection[str], input_fields: Collection[str]
) -> Iterator[tuple[Token, str]]:
    roots = {program.INPUT, program.WORKFLOW_ID, *steps}
    parts = [x for x in block.members if isinstance(x, syntax.Step | syntax.Result)]
    for leaf in syntax.leaves([*parts, *block.blocks("search")]):
        if not (isinstance(leaf, syntax.Constant) and isinstance(leaf.value, str)):
            continue
        # The token is searched, not its value, so that an escape silences the warning.
        for found in _PLACEHOLDER.finditer(leaf.at):
            opening, path, root = found.group("opening", "path", "root")
            # `{a}` or `$a` may well be text, even beside a step named `a`.
            is_bare = opening.strip() in ("{", "$") and path == root != program.WORKFLOW_ID
            if (root in roots or root in input_fields) and not is_bare:
                value = path if root in roots else f"{program.INPUT}.{path}"
                escape = f"\\u{ord(root[0]):04x}{root[1:]}"
                message = (
                    f"a string does not interpolate '{path}'; join the parts, as in "
                    f"\"text \" + {value}, or to keep this text write '{root}' as {escape}"
                )
                yield leaf.at, message
                break


def _unguarded(
    steps: Sequence[program.Step], written: dict[str, syntax.Step]
) -> Iterator[tuple[str, str]]:
    """Yield each step that nothing compensates, with a conditional `fail` that it may precede."""
    earlier: dict[str, set[str]] = {}
    for step in steps:
        earlier[step.name] = set(step.after).union(*(earlier[each] for each in step.after))
    guards = [x for x in steps if isinstance(x.action, program.Fail) and x.condition]
    read = {str(path.at) for path in syntax.paths(written.values())}
    for step in steps:
        if step.compensation or not isinstance(step.action, program.Call | program.Send):
            continue
        if isinstance(written[step.name].action, syntax.Fetch) and step.name in read:
            continue  # It looks something up for another step.
        for guard in guards:
            # A `fail` that is ready no later than the step stops it from starting.
            is_decided = earlier[step.name].issuperset(guard.after)
            if not is_decided and step.name not in earlier[guard.name]:
                yield step.name, guard.name
                break
