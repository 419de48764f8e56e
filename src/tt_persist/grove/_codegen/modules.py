"""One module as one Python file, which needs no other generated file."""

from tt_persist.grove._codegen import layout
from tt_persist.grove._codegen.layout import INDENT, Code, call, dict_of, lines, list_of, quoted
from tt_persist.grove._codegen.names import Definitions
from tt_persist.grove._codegen.workflows import WorkflowWriter, payload_parameter
from tt_persist.grove._language import datatypes, program

HEADER = "# Written by `tt-persist grove compile`. Edit the Grove source, not this file."

_SEARCH_KEYS: dict[datatypes.Type, str] = {
    datatypes.STRING: "for_keyword",
    datatypes.INT: "for_int",
    datatypes.BOOL: "for_bool",
    datatypes.DATETIME: "for_datetime",
}


def generate(module: program.Module) -> str:
    definitions = Definitions(module)
    activities = dict(_activity(each, definitions) for each in module.activities)
    writers = [WorkflowWriter(each, definitions) for each in module.workflows]
    classes = [writer.write() for writer in writers]
    contents = {
        "workflows": dict_of(
            (writer.class_name, definitions.workflow(each))
            for writer, each in zip(writers, module.workflows, strict=True)
        ),
        "activities": dict_of(
            (function, definitions.endpoint(each.endpoint))
            for function, each in zip(activities, module.activities, strict=True)
        ),
        "operations": dict_of(
            (quoted(each.label), definitions.endpoint(each)) for each in module.operations
        ),
        "search_attributes": list_of(_search_keys(module, definitions)),
    }
    summary = call(
        definitions.imported("Module"),
        task_queue=quoted(module.task_queue),
        **{name: layout.unless_empty(group) for name, group in contents.items()},
    )
    ending = [*lines(summary, "MODULE = "), "", 'if __name__ == "__main__":']
    ending.append(f"{INDENT}MODULE.main()")

    constants = [line for constant in definitions.constants for line in ("", *constant)][1:]
    blocks = [*definitions.records, constants, *activities.values(), *classes, ending]
    body = [line for block in blocks if block for line in ("", "", *block)]
    if not body[2].startswith(("class ", "@")):
        del body[0]
    opening = [f'"""The worker of the Grove module {module.project}::{module.name}."""', ""]
    text = opening + definitions.import_lines() + body
    # A long name or string cannot be broken.
    too_long = any(len(line) > layout.WIDTH and len(line.split()) > 1 for line in text)
    return "\n".join([HEADER, *(["# ruff: noqa: E501"] if too_long else []), *text, ""])


def _activity(activity: program.Activity, definitions: Definitions) -> tuple[str, list[str]]:
    function = definitions.names.lower(activity.endpoint.label)
    method = "perform" if activity.function else "relay"
    defn = call(
        f"{definitions.imported('activity')}.defn", name=quoted(activity.name.temporal_type)
    )
    heading = call(f"async def {function}", payload_parameter(definitions))
    work = call(f"{definitions.endpoint(activity.endpoint)}.{method}", "payload")
    return function, [
        *lines(defn, "@"),
        *lines(heading, after=" -> RawValue:"),
        *lines(work, "return await ", depth=1),
    ]


def _search_keys(module: program.Module, definitions: Definitions) -> list[Code]:
    makers = {
        attribute.name: _SEARCH_KEYS[datatypes.required(attribute.value.type)]
        for workflow in module.workflows
        for attribute in workflow.search
    }
    return [
        call(f"{definitions.imported('SearchAttributeKey')}.{maker}", quoted(name))
        for name, maker in sorted(makers.items())
    ]
