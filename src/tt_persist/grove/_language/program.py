"""A checked program: every name is resolved and every value has a type."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from tt_persist.grove._language.datatypes import Record, Type
from tt_persist.grove._language.source import Problem

INPUT = "input"
WORKFLOW_ID = "workflow_id"


@dataclass(frozen=True)
class Value:
    type: Type


@dataclass(frozen=True)
class Constant(Value):
    value: str | int | Decimal | bool | None


@dataclass(frozen=True)
class Read(Value):
    """The input, the workflow ID or a step's result, then fields within it."""

    path: tuple[str, ...]
    nullable: tuple[int, ...]
    """The lengths at which the path may be null, and so make the whole of it null."""


@dataclass(frozen=True)
class RecordValue(Value):
    fields: dict[str, Value]


@dataclass(frozen=True)
class ListValue(Value):
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Operation(Value):
    operator: str
    operands: tuple[Value, ...]


@dataclass(frozen=True)
class NullTest(Value):
    subject: Read
    is_null: bool


@dataclass(frozen=True)
class Fallback(Value):
    preferred: Read
    otherwise: Value


@dataclass(frozen=True)
class Widened(Value):
    """An Int where a Decimal is wanted."""

    number: Value


@dataclass(frozen=True)
class RetryPolicy:
    max_attempts: int | None = None
    backoff: timedelta = timedelta(seconds=1)
    max_backoff: timedelta | None = None
    coefficient: float = 2.0
    non_retryable: tuple[str, ...] = ()


@dataclass(frozen=True, order=True)
class Name:
    """A resource name: `project::module::name::vN`."""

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
    """`charge_payment_v1` or `legacy_billing.calculate_tax`."""

    temporal_type: str
    task_queue: str
    input: Record
    output: Type
    timeout: timedelta | None
    retry_policy: RetryPolicy | None
    heartbeats: bool = False
    """Whether a Grove worker performs it, and so heartbeats for it."""


@dataclass(frozen=True, eq=False)
class Activity:
    name: Name
    endpoint: Endpoint
    function: str | None
    """The dotted name of its Python function; None if `endpoint` is a service's operation."""

    bound_at: Problem
    """Where to point if the function turns out to be missing."""


@dataclass(frozen=True, eq=False)
class Signal:
    label: str
    temporal_name: str
    payload: Type


@dataclass(frozen=True)
class Call:
    endpoint: Endpoint
    argument: Value


@dataclass(frozen=True)
class Send:
    signal: Signal
    argument: Value
    target: Value


@dataclass(frozen=True)
class Sleep:
    length_or_end: timedelta | Value


@dataclass(frozen=True)
class Wait:
    signal: Signal
    timeout: timedelta | None


@dataclass(frozen=True)
class Fail:
    message: Value


Action = Call | Send | Sleep | Wait | Fail


@dataclass(frozen=True)
class Step:
    name: str
    type: Type
    after: tuple[str, ...]
    condition: Value | None
    action: Action
    gives: Type
    """The action's type; `type` is optional as well if the step can be skipped."""

    compensation: Action | None


@dataclass(frozen=True)
class SearchAttribute:
    name: str
    value: Value
    after: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Workflow:
    name: Name
    input: Record
    output: Type
    steps: tuple[Step, ...]
    """Each comes after those it depends on."""

    search: tuple[SearchAttribute, ...]
    result: Value | None
    max_history: int | None
    retry_policy: RetryPolicy | None


@dataclass(eq=False)
class Module:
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
