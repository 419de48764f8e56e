"""Turns a transcript into lines of `path = value` that are the same for servers that agree."""

import difflib
import functools
import re

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message
from temporalio.api.history.v1 import HistoryEvent

from differential import masks

_UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}")
_DROPPED = re.compile("|".join(masks.DROPPED))
_REWRITTEN = [(re.compile(pattern), replacement) for pattern, replacement, _ in masks.REWRITTEN]
_RESET_POINTS = {
    "WorkflowExecutionInfo": "auto_reset_points",
    "WorkflowExecutionStartedEventAttributes": "prev_auto_reset_points",
}


def differences(theirs, ours):
    """A unified diff, empty if the transcripts agree."""
    sides = lines(theirs), lines(ours)
    if sides[0] == sides[1]:
        return ""
    return "\n".join(difflib.unified_diff(*sides, "temporal", "tt-persist", lineterm="", n=1))


def lines(transcript):
    numbers = {}

    def number(match):
        return f"<id {numbers.setdefault(match[0], len(numbers) + 1)}>"

    return [
        _UUID.sub(number, _rewrite(line))
        for step, (label, value) in enumerate(transcript, 1)
        for line in _flatten(f"{step} {label}", value)
        if not _DROPPED.search(line)
    ]


def _rewrite(line):
    for pattern, replacement in _REWRITTEN:
        line = pattern.sub(replacement, line)
    return line


def _flatten(path, value):
    if isinstance(value, Message):
        yield from _message(path, value)
    elif isinstance(value, list):
        if value and isinstance(value[0], HistoryEvent):
            value = masks.without_made_up_details(value)
        for index, item in enumerate(value, 1):
            yield from _flatten(f"{path}[{index}]", item)
    else:
        yield f"{path} = {value!r}"


@functools.cache
def _table_of(field):
    """The table of `masks` that lists the field, if one does."""
    names = {f"{field.containing_type.name}.{field.name}", f"*.{field.name}"}
    tables = (masks.IGNORED, masks.MASKED, masks.UNORDERED)
    return next((table for table in tables if names & table.keys()), None)


def _message(path, message):
    kind = message.DESCRIPTOR.name
    if masks.is_void(message):
        return
    if kind == "DescribeWorkflowExecutionResponse":
        message = masks.without_leftovers(message)
    if kind in ("ActivityExecutionInfo", "ActivityExecutionListInfo"):
        message = masks.without_activity_leftovers(message)
    if kind in _RESET_POINTS:
        message = masks.without_nameless_points(message, _RESET_POINTS[kind])
    if kind == "Timestamp":
        if message.seconds > 0:
            yield f"{path} = <time>"
    elif kind == "Duration":
        yield f"{path} = {message.ToJsonString()}"
    elif kind == "Any":
        descriptor = descriptor_pool.Default().FindMessageTypeByName(message.TypeName())
        unpacked = message_factory.GetMessageClass(descriptor).FromString(message.value)
        yield from _message(f"{path}({descriptor.name})", unpacked)
    else:
        fields = [line for pair in message.ListFields() for line in _field(path, *pair)]
        yield from fields or [f"{path} = {{}}"]


def _field(parent, field, value):
    path = f"{parent}.{field.name}"
    table = _table_of(field)
    if table is masks.IGNORED:
        return
    if table is masks.MASKED:
        yield f"{path} = <masked>"
    elif field.message_type and field.message_type.GetOptions().map_entry:
        for key in sorted(value):
            yield from _flatten(f"{path}[{key}]", value[key])
    elif table is masks.UNORDERED:
        yield from _flatten(path, sorted(value, key=lambda item: lines([("", item)])))
    elif field.is_repeated:
        yield from _flatten(path, list(value))
    elif field.enum_type:
        yield f"{path} = {field.enum_type.values_by_number[value].name}"
    else:
        yield from _flatten(path, value)
