"""The checked program, in which every name is resolved and every value has a type."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from tt_persist.grove._language.datatypes import Record, Type
from tt_persist.grove._language.source import Problem

INPUT = "input"
WORKFLOW_ID = "workflow_id"


@dataclass(frozen=True)
class Value:
    """An expression with its type."""

    type: Type


@dataclass(frozen=True)
class Constant(Value):
    """A literal."""

    value: str | int | Decimal | bool | None


@dataclass(frozen=True)
class Read(Value):
    """A read of the input, the workflow ID or a step's result, or of a field within one."""

    path: tuple[str, ...]
    nullable: tuple[int, ...]
    """The lengths of the prefixes of `path` that may be null, which makes the whole read null."""


@dataclass(frozen=True)
class RecordValue(Value):
    """A record with every field of its type. Those that were left out are null."""

    fields: dict[str, Value]


@dataclass(frozen=True)
class ListValue(Value):
    """A list of expressions."""

    items: tuple[Value, ...]


@dataclass(frozen=True)
class Operation(Value):
    """A logical, arithmetic or comparison operator, spelled as in Python, with its operands."""

    operator: str
    operands: tuple[Value, ...]


@dataclass(frozen=True)
class NullTest(Value):
    """The expression `subject == null` or `subject != null`."""

    subject: Read
    is_null: bool


@dataclass(frozen=True)
class Fallback(Value):
    """The expression `preferred ?? otherwise`."""

    preferred: Read
    otherwise: Value


@dataclass(frozen=True)
class Widened(Value):
    """An Int that is converted to a Decimal."""

    number: Value


@dataclass(frozen=True)
class RetryPolicy:
    """A `retry_policy` block."""

    max_attempts: int | None = None
    backoff: timedelta = timedelta(seconds=1)
    max_backoff: timedelta | None = None
    coefficient: float = 2.0
    non_retryable: tuple[str, ...] = ()


@dataclass(frozen=True, order=True)
class Name:
    """The full name of a workflow or an activity: `project::module::name::vN`."""

    project: str
    module: str
    name: str
    version: int

    def __str__(self) -> str:
        return f"{self.project}::{self.module}::{self.name}::v{self.version}"

    @property
    def label(self) -> str:
        return f"{self.name}_v{self.version}"

    @property
    def temporal_type(self) -> str:
        return str(self).replace("::", ".")

    @property
    def task_queue(self) -> str:
        return f"{self.project}.{self.module}"


@dataclass(frozen=True, eq=False)
class Endpoint:
    """An activity as Temporal schedules it: one of Grove's, or a service's operation."""

    label: str
    """Its name in Grove, such as `charge_payment_v1` or `legacy_billing.calculate_tax`."""

    temporal_type: str
    task_queue: str
    input: Record
    output: Type
    timeout: timedelta | None
    retry_policy: RetryPolicy | None
    heartbeats: bool = False
    """Whether a Grove worker performs it, and so heartbeats for it."""


class Activity(NamedTuple):
    """An activity that a module declares and serves."""

    name: Name
    endpoint: Endpoint
    function: str | None
    """The dotted name of its Python function, or None if `endpoint` is a service's operation."""

    bound_at: Problem
    """The place to report if the function cannot be imported."""


@dataclass(frozen=True, eq=False)
class Signal:
    """A declared signal. `label` is its name in Grove."""

    label: str
    temporal_name: str
    payload: Type


class Call(NamedTuple):
    """The action `call` or `fetch`, which runs an activity."""

    endpoint: Endpoint
    argument: Value


class Send(NamedTuple):
    """The action `send`, which signals the workflow whose ID is `target`."""

    signal: Signal
    argument: Value
    target: Value


class Sleep(NamedTuple):
    """The action `sleep`, for a duration or until a time."""

    length_or_end: timedelta | Value


class Wait(NamedTuple):
    """The action `wait`, which takes one signal."""

    signal: Signal
    timeout: timedelta | None


class Fail(NamedTuple):
    """The action `fail`, which fails the workflow."""

    message: Value


Action = Call | Send | Sleep | Wait | Fail


class Step(NamedTuple):
    """A step. `after` has every step that it waits for, whether it names or reads them."""

    name: str
    type: Type
    after: tuple[str, ...]
    condition: Value | None
    action: Action
    gives: Type
    """The action's type. The step's `type` is the same, but optional if it can be skipped."""

    compensation: Action | None


class SearchAttribute(NamedTuple):
    """A search attribute, which is set once the steps in `after` have finished."""

    name: str
    value: Value
    after: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Workflow:
    """One version of a workflow."""

    name: Name
    input: Record
    output: Type
    steps: tuple[Step, ...]
    """The steps, each after those that it depends on."""

    search: tuple[SearchAttribute, ...]
    result: Value | None
    max_history: int | None
    retry_policy: RetryPolicy | None


@dataclass(eq=False)
class Module:
    """The declarations of the files that share a project and a module name, and so a task queue."""

    project: str
    name: str
    paths: list[Path] = field(default_factory=list)
    activities: list[Activity] = field(default_factory=list)
    operations: list[Endpoint] = field(default_factory=list)
    workflows: list[Workflow] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    @property
    def task_queue(self) -> str:
        return f"{self.project}.{self.name}"
