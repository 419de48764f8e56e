"""Writes a Grove module as one Python file, which needs no other generated file."""

import subprocess
import sys

from tt_persist.grove._codegen.definitions import IMPORTS, Definitions, call
from tt_persist.grove._codegen.workflows import WorkflowWriter
from tt_persist.grove._language import datatypes, program
from tt_persist.grove._language.source import GroveError

HEADER = "# Written by `tt-persist grove compile`. Edit the Grove source, not this file."

_FILE = '''\
{header}
# ruff: noqa
"""The worker of the Grove module {module.project}::{module.name}."""

{imports}
{body}

MODULE = {contents}

if __name__ == "__main__":
    MODULE.main()
'''
_ACTIVITY = """\
@activity.defn(name={name!r})
async def {function}(payload: RawValue = NO_PAYLOAD) -> RawValue:
    return await {endpoint}.{method}(payload)"""

_SEARCH_KEYS = {"String": "keyword", "Int": "int", "Bool": "bool", "DateTime": "datetime"}


def generate(module: program.Module) -> str:
    """Return the source of the module's worker, in ASCII and not formatted."""
    definitions = Definitions(module)
    code, activities, workflows = [], {}, {}
    for each in module.activities:
        function = definitions.names.lower(each.endpoint.label)
        endpoint = activities[function] = definitions.endpoint(each.endpoint)
        name, method = each.name.temporal_type, "perform" if each.function else "relay"
        code += [_ACTIVITY.format(name=name, function=function, endpoint=endpoint, method=method)]
    for workflow in module.workflows:
        writer = WorkflowWriter(workflow, definitions)
        code += [writer.write()]
        workflows[writer.class_name] = definitions.workflow(workflow)
    operations = {repr(each.label): definitions.endpoint(each) for each in module.operations}
    search = [attribute for workflow in module.workflows for attribute in workflow.search]
    kinds = {x.name: _SEARCH_KEYS[str(datatypes.required(x.value.type))] for x in search}
    contents = call(
        "Module",
        task_queue=repr(module.task_queue),
        workflows=workflows,
        activities=activities,
        operations=operations,
        search_attributes=[f"SearchAttributeKey.for_{kinds[x]}({x!r})" for x in sorted(kinds)],
    )
    body = "\n\n".join([*definitions.records, *definitions.constants, *code])
    text = _FILE.format(header=HEADER, module=module, imports=IMPORTS, body=body, contents=contents)
    # Only string literals can hold other characters, and there an escape means the same.
    return text.encode("ascii", "backslashreplace").decode()


def formatted(source: str) -> str:
    """Have Ruff remove the unused imports of generated code, and lay it out for people to read."""
    for command in ("check --ignore-noqa --select=F401 --fix-only", "format --line-length=100"):
        ruff = [sys.executable, "-P", "-m", "ruff", *command.split(), "--isolated", "--no-cache"]
        done = subprocess.run([*ruff, "-"], input=source, capture_output=True, text=True)
        if done.returncode:
            raise GroveError(f"Ruff, which tt-persist[grove] installs, failed: {done.stderr}")
        source = done.stdout
    return source
