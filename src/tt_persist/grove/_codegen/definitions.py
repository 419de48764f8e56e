"""Writes the top of a generated file: its imports, record types and constants."""

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from tt_persist.grove import runtime
from tt_persist.grove._codegen.fingerprint import fingerprint
from tt_persist.grove._language import datatypes, program
from tt_persist.grove._language.datatypes import ListOf, Optional, Record, Type

IMPORTS = f"""\
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RawValue, RetryPolicy, SearchAttributeKey
from typing_extensions import TypedDict

from tt_persist.grove.runtime import {", ".join(runtime.__all__)}
"""
"""The imports of everything that a generated file may use."""

_TAKEN = {
    *keyword.kwlist,
    *vars(builtins),
    *re.findall(r"(?:import|,) (\w+)", IMPORTS),
    *("MODULE", "self", "payload", "flow", "input"),
}
_PLAIN_TYPES = {datatypes.STRING: "str", datatypes.BOOL: "bool", datatypes.NOTHING: "None"}
_UNITS = ("days", "hours", "minutes", "seconds", "milliseconds")


def call(function: str, /, *arguments: str, **keywords: object) -> str:
    """Return the code of a call, leaving out the keyword arguments that are false or empty."""
    named = [f"{name}={literal(value)}" for name, value in keywords.items() if value]
    return f"{function}({', '.join([*arguments, *named])})"


def literal(value: object) -> str:
    """Return the code of a number, duration, list or dict. Any string must be code already."""
    match value:
        case timedelta():
            unit = next(unit for unit in _UNITS if not value % timedelta(**{unit: 1}))
            return f"timedelta({unit}={value // timedelta(**{unit: 1})})"
        case list():
            return f"[{', '.join(value)}]"
        case dict():
            return "{" + ", ".join(f"{key}: {each}" for key, each in value.items()) + "}"
    return str(value)


class Names:
    """Hands out identifiers that collide with nothing, each as close as possible to a given name.

    Locals start in lower case and the globals that they use in upper case, so neither hides the
    other.
    """

    def __init__(self, taken: Iterable[str] = _TAKEN) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def lower(self, text: str) -> str:
        return self._claim("_".join(_words(text)).lower())

    def upper(self, text: str) -> str:
        return self._claim("_".join(_words(text)).upper())

    def camel(self, text: str) -> str:
        return self._claim("".join(word[0].upper() + word[1:] for word in _words(text)))

    def _claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            count = self._repeats[wanted]
            name = f"{wanted}_" if count == 1 else f"{wanted}_{count}"
        self._taken.add(name)
        return name


def _words(text: str) -> list[str]:
    words = re.findall(r"[A-Za-z0-9]+", text)
    return words if words and words[0][0].isalpha() else ["n", *words]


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
        return _PLAIN_TYPES.get(found, str(found))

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
            hints = literal({repr(field): hint for field, hint in fields.items()})
            self.records.append(f"{name} = TypedDict({name!r}, {hints})")
        else:
            body = "".join(f"\n    {field}: {hint}" for field, hint in fields.items())
            self.records.append(f"class {name}(TypedDict):{body}")
        return name

    def signal(self, signal: program.Signal) -> str:
        hint = self.hint(signal.payload)
        code = f"Signal[{hint}]({signal.temporal_name!r}, {hint})"
        return self._define(signal, signal.label, code)

    def endpoint(self, endpoint: program.Endpoint) -> str:
        if endpoint in self._defined:
            return self._defined[endpoint]
        takes, gives = self.hint(endpoint.input), self.hint(endpoint.output)
        function = self._functions.get(endpoint)
        code = call(
            f"Activity[{takes}, {gives}]",
            name=repr(endpoint.temporal_type),
            task_queue=repr(endpoint.task_queue),
            input=takes,
            output=gives,
            timeout=endpoint.timeout,
            heartbeats=endpoint.heartbeats,
            retry_policy=endpoint.retry_policy and _retry_policy(endpoint.retry_policy),
            function=function and repr(function),
        )
        return self._define(endpoint, endpoint.label, code)

    def workflow(self, workflow: program.Workflow) -> str:
        takes = self.hint(workflow.input)
        actions = (step.action for step in workflow.steps)
        signals = (self.signal(x.signal) for x in actions if isinstance(x, program.Wait))
        code = call(
            f"Workflow[{takes}]",
            name=repr(workflow.name.temporal_type),
            input=takes,
            signals=list(dict.fromkeys(signals)),
            max_history=workflow.max_history,
            retry_policy=workflow.retry_policy and _retry_policy(workflow.retry_policy),
            fingerprint=repr(fingerprint(workflow)),
        )
        return self._define(workflow, workflow.name.label, code)

    def _define(self, key: object, label: str, code: str) -> str:
        if key not in self._defined:
            self._defined[key] = self.names.upper(label)
            self.constants.append(f"{self._defined[key]} = {code}")
        return self._defined[key]


def _retry_policy(policy: program.RetryPolicy) -> str:
    return call(
        "RetryPolicy",
        maximum_attempts=policy.max_attempts,
        initial_interval=policy.backoff,
        maximum_interval=policy.max_backoff,
        backoff_coefficient=policy.coefficient,
        non_retryable_error_types=list(map(repr, policy.non_retryable)),
    )
