"""What the visibility store keeps. Times are Unix nanoseconds."""

from collections.abc import Sequence
from typing import NamedTuple

from tt_persist.execution import Kind
from tt_persist.namespaces import AttributeType

AttributeValue = str | int | float | bool | tuple[str, ...]
"""The value of a search attribute. A Datetime is an int, and a KeywordList a tuple."""

MAX_KEYWORD_BYTES = 2560
"""The maximum size of a Keyword, a list's item or a workflow ID: what fits a Postgres index."""

OPEN_NS = 2**63 - 1
"""The close time that an open run has in the default order. No real time reaches it."""


class Attribute(NamedTuple):
    """A custom or predefined search attribute of a run, with its value."""

    name: str
    type: AttributeType
    value: AttributeValue


class VisibilityRecord(NamedTuple):
    """One run as searches see it. `status` is numbered as Temporal's `WorkflowExecutionStatus`.

    `details` is opaque: it is returned with the record and never searched.
    """

    namespace_id: str
    run_id: str
    version: int
    workflow_id: str
    start_time_ns: int
    execution_time_ns: int
    kind: int = Kind.WORKFLOW
    workflow_type: str = ""
    task_queue: str = ""
    status: int = 1
    close_time_ns: int | None = None
    history_length: int | None = None
    history_size_bytes: int | None = None
    state_transition_count: int | None = None
    parent_workflow_id: str | None = None
    parent_run_id: str | None = None
    root_workflow_id: str | None = None
    root_run_id: str | None = None
    attributes: Sequence[Attribute] = ()
    details: bytes = b""

    @property
    def duration_ns(self) -> int | None:
        """The time from the run's execution time to its close, or None while it is open."""
        return None if self.close_time_ns is None else self.close_time_ns - self.execution_time_ns


class VisibilityDelete(NamedTuple):
    """The removal of a run's record. It leaves a tombstone, which keeps out older versions."""

    namespace_id: str
    run_id: str
    version: int
