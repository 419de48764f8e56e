"""How a component of a workflow declares the work that it does outside transitions."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from temporalio.api.history.v1 import History

from tt_persist._kinds.base.engine import Engine, Session, Shard
from tt_persist._kinds.base.spec import RecordLog
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist.execution import EventBatch, ExecutionStore, WorkflowKey

Deliver = Callable[[Engine, WorkflowKey, str, Any], Awaitable[None]]
FinishReset = Callable[[WorkflowRun, WorkflowRun | None], None]
"""A transition on the run that a reset has made, given the current run that it replaces."""
_PrepareReset = Callable[
    [Session[WorkflowRun], WorkflowRun, WorkflowRun | None, Sequence[EventBatch]],
    Awaitable[FinishReset],
]
_Answer = Callable[[Shard, WorkflowRun, Any], Awaitable[object]]


@dataclass(frozen=True, kw_only=True)
class ComponentEffects:
    """The hooks of a component that need I/O, and so cannot be part of its pure `Component`."""

    flag: str
    """The component's `flag`, without which `fill_page` and `record_logs` are skipped."""
    deliveries: Mapping[str, Deliver] = field(default_factory=dict)
    """The function that carries out each of its fields of `WorkflowIntent`."""
    answers: Mapping[type, _Answer] = field(default_factory=dict)
    """The function that answers each type of question that its transitions ask."""
    fill_page: Callable[[History, Shard, WorkflowRun, int, bool], Awaitable[None]] | None = None
    """Adds to a page what is stored beside its events, given the page's size and direction."""
    prepare_reset: _PrepareReset | None = None
    """Reads what a reset needs, given the base run, the current run and the history to keep."""

    # What `db check` needs.
    lost_work: Callable[[WorkflowRun, ExecutionStore], AsyncIterator[WorkflowIntent]] | None = None
    """Yields the transfer tasks that an open run is owed because of the state of other runs."""
    task_identity: Callable[[WorkflowIntent], str] = lambda intent: ""
    """Names the work of one of its intents, if another intent can do that work too."""
    record_logs: Callable[[WorkflowRun, ExecutionStore, int], Iterable[RecordLog]] | None = None
