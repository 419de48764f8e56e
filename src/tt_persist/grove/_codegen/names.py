"""Python names for Grove's, and the definitions and imports that a generated file comes to need."""

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from tt_persist.grove._codegen import layout
from tt_persist.grove._codegen.fingerprint import fingerprint
from tt_persist.grove._codegen.layout import Code, call, quoted
from tt_persist.grove._language import datatypes, program
from tt_persist.grove._language.datatypes import ListOf, Optional, Record, Type

_RUNTIME = "tt_persist.grove.runtime"
# In the order that import sorters want.
_IMPORTS = (
    {"datetime": ["timedelta"]},
    {
        "temporalio": ["activity", "workflow"],
        "temporalio.common": ["RawValue", "RetryPolicy", "SearchAttributeKey"],
        "typing_extensions": ["TypedDict"],
    },
    {
        _RUNTIME: [
            *("NO_PAYLOAD", "Activity", "DateTime", "Decimal", "Empty"),
            *("Flow", "Int", "Maybe", "Module", "Signal", "Workflow"),
        ]
    },
)
_AMBIGUOUS = {"l", "I", "O"}
_TAKEN = {
    *keyword.kwlist,
    *vars(builtins),
    *_AMBIGUOUS,
    *(name for section in _IMPORTS for names in section.values() for name in names),
    *("MODULE", "self", "payload", "flow", "input"),
}
_PLAIN_TYPES = {datatypes.STRING: "str", datatypes.BOOL: "bool", datatypes.NOTHING: "None"}
_UNITS = ("days", "hours", "minutes", "seconds", "milliseconds")


class Names:
    """Hands out identifiers that collide with nothing, each as near as can be to the wish."""

    def __init__(self, taken: Iterable[str] = _TAKEN) -> None:
        self._taken = set(taken)
        self._repeats: Counter[str] = Counter()

    def claim(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._repeats[wish] += 1
            count = self._repeats[wish]
            name = f"{wish}_" if count == 1 and not wish.endswith("_") else f"{wish}_{count}"
        self._taken.add(name)
        return name

    # Locals start in lower case and what they refer to in upper case, so neither hides the other.
    def lower(self, text: str) -> str:
        return self.claim("_".join(_words(text)).lower())

    def upper(self, text: str) -> str:
        return self.claim("_".join(_words(text)).upper())

    def camel(self, text: str) -> str:
        return self.claim("".join(word[0].upper() + word[1:] for word in _words(text)))


def _words(text: str) -> list[str]:
    words = re.findall(r"[A-Za-z0-9]+", text)
    return words if words and words[0][0].isalpha() else ["n", *words]


class Definitions:
    """Each is written when first asked for, so that a file holds all it needs and no more."""

    def __init__(self, module: program.Module) -> None:
        self.names = Names()
        self.records: list[list[str]] = []
        self.constants: list[list[str]] = []
        self._functions = {each.endpoint: each.function for each in module.activities}
        self._imported: set[str] = set()
        self._defined: dict[object, str] = {}

    def imported(self, name: str) -> str:
        self._imported.add(name)
        return name

    def import_lines(self) -> list[str]:
        lines: list[str] = []
        for section in _IMPORTS:
            for package, offered in section.items():
                names = tuple(name for name in offered if name in self._imported)
                line = f"from {package} import {', '.join(names)}"
                if len(line) > layout.WIDTH:
                    lines += layout.lines(layout.Group(f"from {package} import (", names, ")"))
                elif names:
                    lines.append(line)
            if lines and lines[-1]:
                lines.append("")
        return lines[:-1]

    def hint(self, found: Type) -> str:
        match found:
            case Optional():
                return f"{self.hint(found.item)} | None"
            case ListOf():
                return f"list[{self.hint(found.item)}]"
            case Record():
                return self._record(found) if found.fields else self.imported("Empty")
        return _PLAIN_TYPES.get(found) or self.imported(found.name)

    def _record(self, record: Record) -> str:
        key = (record.name, record.shape)
        if key in self._defined:
            return self._defined[key]
        fields = {name: self._field_hint(field) for name, field in record.fields.items()}
        name = self._defined[key] = self.names.camel(record.name)
        base = self.imported("TypedDict")
        if any(map(keyword.iskeyword, fields)):
            keys = layout.dict_of((quoted(field), hint) for field, hint in fields.items())
            self.records.append(layout.lines(call(base, quoted(name), keys), f"{name} = "))
        else:
            body = [
                f"{layout.INDENT}{field}: {hint}{'  # noqa: E741' if field in _AMBIGUOUS else ''}"
                for field, hint in fields.items()
            ]
            self.records.append([f"class {name}({base}):", *body])
        return name

    def _field_hint(self, field: Type) -> str:
        if isinstance(field, Optional):
            return f"{self.imported('Maybe')}[{self.hint(field.item)}]"
        return self.hint(field)

    def signal(self, signal: program.Signal) -> str:
        if signal not in self._defined:
            hint = self.hint(signal.payload)
            code = call(f"{self.imported('Signal')}[{hint}]", quoted(signal.temporal_name), hint)
            self._define(signal, signal.label, code)
        return self._defined[signal]

    def endpoint(self, endpoint: program.Endpoint) -> str:
        if endpoint not in self._defined:
            takes, gives = self.hint(endpoint.input), self.hint(endpoint.output)
            function = self._functions.get(endpoint)
            code = call(
                f"{self.imported('Activity')}[{takes}, {gives}]",
                name=quoted(endpoint.temporal_type),
                task_queue=quoted(endpoint.task_queue),
                input=takes,
                output=gives,
                timeout=self.duration(endpoint.timeout) if endpoint.timeout else None,
                heartbeats="True" if endpoint.heartbeats else None,
                retry_policy=self.retry_policy(endpoint.retry_policy),
                function=function and quoted(function),
            )
            self._define(endpoint, endpoint.label, code)
        return self._defined[endpoint]

    def workflow(self, workflow: program.Workflow) -> str:
        if workflow not in self._defined:
            takes = self.hint(workflow.input)
            actions = (step.action for step in workflow.steps)
            signals = (self.signal(x.signal) for x in actions if isinstance(x, program.Wait))
            code = call(
                f"{self.imported('Workflow')}[{takes}]",
                name=quoted(workflow.name.temporal_type),
                input=takes,
                signals=layout.unless_empty(layout.list_of(dict.fromkeys(signals))),
                max_history=str(workflow.max_history) if workflow.max_history else None,
                retry_policy=self.retry_policy(workflow.retry_policy),
                fingerprint=quoted(fingerprint(workflow)),
            )
            self._define(workflow, f"{workflow.name.name}_v{workflow.name.version}", code)
        return self._defined[workflow]

    def _define(self, key: object, label: str, code: Code) -> None:
        name = self._defined[key] = self.names.upper(label)
        self.constants.append(layout.lines(code, f"{name} = "))

    def duration(self, length: timedelta) -> str:
        unit = next(unit for unit in _UNITS if not length % timedelta(**{unit: 1}))
        return f"{self.imported('timedelta')}({unit}={length // timedelta(**{unit: 1})})"

    def retry_policy(self, policy: program.RetryPolicy | None) -> Code | None:
        if policy is None:
            return None
        return call(
            self.imported("RetryPolicy"),
            maximum_attempts=str(policy.max_attempts) if policy.max_attempts else None,
            initial_interval=self.duration(policy.backoff),
            maximum_interval=self.duration(policy.max_backoff) if policy.max_backoff else None,
            backoff_coefficient=f"{policy.coefficient!r}".replace("e+", "e"),
            non_retryable_error_types=layout.unless_empty(
                layout.list_of(map(quoted, policy.non_retryable))
            ),
        )
