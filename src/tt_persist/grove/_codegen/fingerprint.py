"""Computes a digest of what a workflow's steps do, by which a run notices that they were edited.

Histories hold the digest, so what goes into it is a stored format. It leaves out what may change
while a run is open: the layout and order of the source, types, activities' timeouts, retry policies
and `return`.
"""

import hashlib
import json
from datetime import timedelta

from tt_persist.grove._language import program


def fingerprint(workflow: program.Workflow) -> str:
    steps = {
        step.name: [_value(step.condition), _action(step.action), _action(step.compensation)]
        for step in workflow.steps
    }
    return hashlib.sha256(json.dumps(steps, sort_keys=True).encode()).hexdigest()[:16]


def _action(action: program.Action | None) -> object:
    match action:
        case program.Call():
            return ["call", action.endpoint.temporal_type, _value(action.argument)]
        case program.Send():
            name = action.signal.temporal_name
            return ["send", name, _value(action.argument), _value(action.target)]
        case program.Sleep():
            return ["sleep", _value(action.length_or_end)]
        case program.Wait():
            return ["wait", action.signal.temporal_name, _value(action.timeout)]
        case program.Fail():
            return ["fail"]
    return None


def _value(value: program.Value | timedelta | None) -> object:
    match value:
        case timedelta():
            return value // timedelta(milliseconds=1)
        case program.Constant(value=constant) if constant is not None:
            return str(constant)
        case program.Read():
            return ["read", *value.path]
        case program.RecordValue():
            # A new optional field is filled in with null, and is no edit of the step.
            fields = {name: _value(each) for name, each in value.fields.items()}
            return {name: each for name, each in fields.items() if each is not None}
        case program.ListValue():
            return ["list", *map(_value, value.items)]
        case program.Operation():
            return [value.operator, *map(_value, value.operands)]
        case program.NullTest():
            return ["is null", value.is_null, _value(value.subject)]
        case program.Fallback():
            return ["??", _value(value.preferred), _value(value.otherwise)]
        case program.Widened():
            return _value(value.number)
    return None
