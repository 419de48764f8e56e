"""Writes the record types and the constants of a generated file."""

import keyword
from collections.abc import Iterable, Mapping
from datetime import timedelta

from tt_persist.grove._codegen.fingerprint import fingerprint
from tt_persist.grove._codegen.names import Names
from tt_persist.grove._language import datatypes, program
from tt_persist.grove._language.datatypes import ListOf, Optional, Record, Type

_PLAIN_TYPES = {datatypes.STRING: "str", datatypes.BOOL: "bool", datatypes.NOTHING: "None"}
_UNITS = ("days", "hours", "minutes", "seconds", "milliseconds")


def call(function: str, /, *arguments: str, **keywords: object) -> str:
    """Return the code of a call, leaving out the keyword arguments that are None."""
    named = [f"{name}={code}" for name, code in keywords.items() if code is not None]
    return f"{function}({', '.join([*arguments, *named])})"


def list_of(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def dict_of(items: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{key}: {value}" for key, value in items.items()) + "}"


def duration(length: timedelta) -> str:
    unit = next(unit for unit in _UNITS if not length % timedelta(**{unit: 1}))
    return f"timedelta({unit}={length // timedelta(**{unit: 1})})"


class Definitions:
    """The top-level definitions of one file. Each is written when its name is first asked for."""

    def __init__(self, module: program.Module) -> None:
        self.names = Names()
        self.records: list[str] = []
        self.constants: list[str] = []
        self._functions = {each.endpoint: each.function for each in module.activities}
        self._defined: dict[object, str] = {}

    def hint(self, found: Type) -> str:
        """Return the Python type hint of a Grove type."""
        match found:
            case Optional():
                return f"{self.hint(found.item)} | None"
            case ListOf():
                return f"list[{self.hint(found.item)}]"
            case Record():
                return self._record(found) if found.fields else "Empty"
        return _PLAIN_TYPES.get(found, found.name)

    def _record(self, record: Record) -> str:
        key = (record.name, record.shape)
        if key in self._defined:
            return self._defined[key]
        fields = {
            name: f"Maybe[{self.hint(x.item)}]" if isinstance(x, Optional) else self.hint(x)
            for name, x in record.fields.items()
        }
        name = self._defined[key] = self.names.camel(record.name)
        if any(map(keyword.iskeyword, fields)):
            hints = dict_of({repr(field): hint for field, hint in fields.items()})
            self.records.append(f"{name} = TypedDict({name!r}, {hints})")
        else:
            body = "".join(f"\n    {field}: {hint}" for field, hint in fields.items())
            self.records.append(f"class {name}(TypedDict):{body}")
        return name

    def signal(self, signal: program.Signal) -> str:
        if signal not in self._defined:
            hint = self.hint(signal.payload)
            self._define(signal, signal.label, f"Signal[{hint}]({signal.temporal_name!r}, {hint})")
        return self._defined[signal]

    def endpoint(self, endpoint: program.Endpoint) -> str:
        if endpoint not in self._defined:
            takes, gives = self.hint(endpoint.input), self.hint(endpoint.output)
            function = self._functions.get(endpoint)
            code = call(
                f"Activity[{takes}, {gives}]",
                name=repr(endpoint.temporal_type),
                task_queue=repr(endpoint.task_queue),
                input=takes,
                output=gives,
                timeout=endpoint.timeout and duration(endpoint.timeout),
                heartbeats=endpoint.heartbeats or None,
                retry_policy=endpoint.retry_policy and _retry_policy(endpoint.retry_policy),
                function=function and repr(function),
            )
            self._define(endpoint, endpoint.label, code)
        return self._defined[endpoint]

    def workflow(self, workflow: program.Workflow) -> str:
        if workflow not in self._defined:
            takes = self.hint(workflow.input)
            actions = (step.action for step in workflow.steps)
            signals = [self.signal(x.signal) for x in actions if isinstance(x, program.Wait)]
            code = call(
                f"Workflow[{takes}]",
                name=repr(workflow.name.temporal_type),
                input=takes,
                signals=list_of(dict.fromkeys(signals)) if signals else None,
                max_history=workflow.max_history,
                retry_policy=workflow.retry_policy and _retry_policy(workflow.retry_policy),
                fingerprint=repr(fingerprint(workflow)),
            )
            self._define(workflow, workflow.name.label, code)
        return self._defined[workflow]

    def _define(self, key: object, label: str, code: str) -> None:
        name = self._defined[key] = self.names.upper(label)
        self.constants.append(f"{name} = {code}")


def _retry_policy(policy: program.RetryPolicy) -> str:
    return call(
        "RetryPolicy",
        maximum_attempts=policy.max_attempts,
        initial_interval=duration(policy.backoff),
        maximum_interval=policy.max_backoff and duration(policy.max_backoff),
        backoff_coefficient=policy.coefficient,
        non_retryable_error_types=list(policy.non_retryable) or None,
    )
