"""How a part of a workflow declares itself, and the tables by which the core dispatches to it."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from temporalio.api.enums.v1 import ContinueAsNewInitiator, EventType
from temporalio.api.history.v1 import (
    HistoryEvent,
    WorkflowExecutionStartedEventAttributes,
    WorkflowTaskStartedEventAttributes,
)
from temporalio.api.protocol.v1 import Message
from temporalio.api.workflow.v1 import PostResetOperation, WorkflowExecutionInfo
from temporalio.api.workflowservice import v1 as api

from tt_persist._api.fields import Fields
from tt_persist._cluster.matching_pb2 import StartTaskRequest, VersionDirective
from tt_persist._kinds.base import entries
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow.machine.fields import attributes_of
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent
from tt_persist.execution import StreamWrite

if TYPE_CHECKING:
    from tt_persist._kinds.workflow.machine.run import WorkflowRun

_REMEMBERED_MARKS = 1024

_T = TypeVar("_T")
_Type: TypeAlias = EventType.ValueType
_Completion: TypeAlias = api.RespondWorkflowTaskCompletedRequest
_Hook: TypeAlias = Callable[["WorkflowRun"], _T] | None
_HookWith: TypeAlias = Callable[["WorkflowRun", _T], None] | None
Apply: TypeAlias = Callable[["WorkflowRun", HistoryEvent], None]


class Command(NamedTuple):
    """A command that a worker can send when it completes a workflow task."""

    command_type: int
    cause_name: str
    """The `WorkflowTaskFailedCause`, without its prefix, if `handle` raises `InvalidArgument`."""
    handle: Callable[[WorkflowRun, Any], HistoryEvent]
    """Returns the event for these attributes. The core adds `workflow_task_completed_event_id`."""
    fields: Fields
    closes_run: bool = False
    claims: Callable[[Any], bool] | None = None
    """Picks out, by their attributes, the commands that it takes from the type's usual handler."""


class MessageProtocol(NamedTuple):
    """The handling of the protocol messages that a worker sends beside its commands."""

    cause_name: str
    handle: Callable[[WorkflowRun, Message], HistoryEvent | None]
    needs_no_event: Callable[[Message], bool]
    outgoing: Callable[[WorkflowRun, bool], list[Message]]
    """Returns the messages for the started task. Given True, it includes those sent before."""


class Versioning(NamedTuple):
    """The hooks of worker versioning. Each call follows a test of fields, which costs no call."""

    apply_started: Apply
    apply_completed: Apply
    settled: Callable[[WorkflowRun], tuple[int, str]]
    """Returns the run's behaviour and the ID of its version, apart from any transition."""
    direct: Callable[[WorkflowRun, VersionDirective], None]
    """Fills in what Matching needs to route one of the run's tasks."""
    admit_workflow_task: Callable[[WorkflowRun, StartTaskRequest], bool]
    """Says whether the poller may have the task. If not, it raises or sets `run.refusal`."""
    admit_activity: Callable[[WorkflowRun, PendingActivity, StartTaskRequest], bool]
    record_completed: Callable[[WorkflowRun, HistoryEvent, _Completion], None]
    """Adds to a workflow task's Completed event, and applies it."""
    restrict: Callable[[WorkflowRun, _Completion], _Completion]
    """Returns the completion without the sticky, inline and eager tasks that it may not have."""
    bequeath: Callable[[WorkflowRun, WorkflowExecutionStartedEventAttributes, Any], None]
    """Adds to the next run's Started event, given the continue-as-new command or None."""
    change_after_reset: Callable[[WorkflowRun, PostResetOperation], None]


class Lifecycle(NamedTuple):
    """The orders in which a history may hold the events of one activity, timer or the like."""

    noun: str
    table: Mapping[str, Mapping[_Type, str]]
    key: str | Callable[[HistoryEvent], Hashable] = lambda event: None
    """The attribute by which later events refer to the first, or a function that finds the key."""

    def key_of(self, event: HistoryEvent) -> Hashable:
        """Return what tells the event's activity, timer or the like from the others of its run."""
        if isinstance(self.key, str):
            return getattr(attributes_of(event), self.key, event.event_id)
        return self.key(event)


class Deadlines(NamedTuple):
    """The deadlines of a collection's entries. `run.add_deadline` must be told of each new one."""

    collection: entries.Collection[Any]
    due_ns: Callable[[Any], int]
    """Returns an entry's next deadline, or zero if it has none."""
    reach: Callable[[WorkflowRun, str, Any], None]
    """Takes the key and the entry, and must remove the entry or postpone its deadline."""
    order: Callable[[Any], int] = lambda entry: 0
    """Ranks the entries that are due at the same time."""


class Reapply(NamedTuple):
    """How a reset repeats an event that came after the reset point."""

    repeat: Apply
    is_wanted: Callable[[api.ResetWorkflowExecutionRequest], bool] | None = None
    """Says whether to repeat a caller's request. An outcome has none, and is always tried."""
    excluded_by: int | None = None
    """The `ResetReapplyExcludeType` with which a reset leaves out an outcome."""


class TaskNeed(enum.IntEnum):
    """Why a component wants a workflow task that no event has asked for. The greatest wins."""

    NONE = 0
    MESSAGES = 1
    """It has messages for the worker, which a speculative task can carry."""
    EVENTS = 2
    """It has events to write in `before_task_start`."""
    EVENTS_AFTER_COMMIT = 3
    """It has such events, and cannot write them until this transition has been committed."""


@dataclass(frozen=True, eq=False)
class Volatile(Generic[_T]):
    """A value that a component keeps in memory only, for as long as the run is cached."""

    new: Callable[[], _T]

    def of(self, run: WorkflowRun) -> _T:
        if self not in run.volatile:
            run.volatile[self] = self.new()
        value: _T = run.volatile[self]
        return value


@dataclass(frozen=True, eq=False)
class Scratch(Generic[_T]):
    """A value that a component keeps until the transition is committed or rolled back."""

    new: Callable[[], _T]

    def of(self, run: WorkflowRun) -> _T:
        if self not in run.scratch:
            run.scratch[self] = self.new()
        value: _T = run.scratch[self]
        return value


@dataclass(frozen=True, kw_only=True, eq=False)
class Component:
    """Everything that the core of a workflow knows about one of its parts."""

    # Its state. The component is in use in a run that has any of it.
    collections: Sequence[entries.Collection[Any]] = ()
    volatile: Sequence[Volatile[Any]] = ()
    flag: str = ""
    """The name of a field of `WorkflowState` that is set while the component is in use."""

    # What is dispatched to it by the type of a command or of an event.
    commands: Sequence[Command] = ()
    messages: MessageProtocol | None = None
    versioning: Versioning | None = None
    events: Mapping[_Type, Apply] = field(default_factory=dict)
    """The change that each event makes to the state. A buffered event's ID is zero."""
    claims: Callable[[HistoryEvent], bool] | None = None
    """Limits `events` to those that it picks out, which no other component then sees."""
    lifecycle: Lifecycle | None = None
    """Its legal moves. Every event is in the table of one component, unless it is claimed."""
    starts: Collection[_Type] = ()
    """Its Started events, to which those among `endings` refer."""
    endings: Collection[_Type] = ()
    """Its events that leave the buffer last, and then get any ID of their Started event."""
    on_numbered: Mapping[_Type, Apply] = field(default_factory=dict)
    """Runs when a buffered event, which has been applied already, gets its ID."""
    reapply: Mapping[_Type, Reapply] = field(default_factory=dict)
    deadlines: Deadlines | None = None

    # Hooks around a workflow task. These and the next group run only if the component is in use.
    task_need: _Hook[TaskNeed] = None
    before_task_start: _Hook[None] = None
    """May write events, which precede those of the task that are not yet in the history."""
    advise: _HookWith[WorkflowTaskStartedEventAttributes] = None
    """Adds to the history's size, or to the reasons to continue as new."""
    after_commands: (
        Callable[[WorkflowRun, _Completion, api.RespondWorkflowTaskCompletedResponse], None] | None
    ) = None
    """Runs when all of a task's commands have been handled, if the run is still open."""
    on_bad_command: _Hook[None] = None
    """Runs when a bad command has been rolled back, unless it merely missed buffered events."""
    on_task_failed: _HookWith[api.RespondWorkflowTaskFailedRequest] = None

    # Hooks on the run as a whole.
    on_close: _Hook[None] = None
    wake_closed: _Hook[None] = None
    """Runs when a closed run's timer fires. It may move `retained_until_ns` on, to keep the run."""
    on_expiry: _Hook[None] = None
    """Runs when retention removes the run."""
    on_delete: _Hook[None] = None
    owed: _Hook[Iterable[WorkflowIntent]] = None
    """Returns the transfer tasks on which the open run's pending work depends."""
    holds_back: Callable[[WorkflowRun, int], bool] | None = None
    """Says whether tasks of this `TaskQueueType` may not start now, and so are not owed."""
    dispatch_again: _HookWith[int] = None
    """Dispatches its queued activity tasks again, given a wait that their timeouts leave out."""
    resume: _Hook[None] = None
    """Does what a rebuilt run needs in order to go on, besides `owed` and `deadlines`."""
    describe: _HookWith[api.DescribeWorkflowExecutionResponse] = None
    summarize: _HookWith[WorkflowExecutionInfo] = None
    """Adds what both the description and the visibility record show."""
    applied_requests: _Hook[Iterable[tuple[bytes, str]]] = None
    """Returns the kind and the ID of each request that later runs must know as a repeat."""
    count_work: _Hook[tuple[int, int]] = None
    """Counts, for a test clock, the tasks that wait for a worker and those that are running."""
    awaits_other_runs: _Hook[bool] = None
    """Says whether it has work pending in another run, which rules out an automatic reset point."""
    held_bytes: _Hook[int] = None
    stream_removals: _Hook[Iterable[StreamWrite]] = None

    on_successor: (
        Callable[[WorkflowRun, WorkflowRun, ContinueAsNewInitiator.ValueType, bool], None] | None
    ) = None
    """Runs, in use or not, when the chain goes on. True marks a continue-as-new command."""


class Components:
    """The tables that are derived, once, from the list of components."""

    def __init__(self, *components: Component) -> None:
        self.all = components
        self.collections = [each for part in components for each in part.collections]
        self.flags = [part.flag for part in components if part.flag]
        self.marked_by = functools.lru_cache(_REMEMBERED_MARKS)(self._marked_by)
        self.commands: dict[int, list[Command]] = {}
        for command in (each for part in components for each in part.commands):
            self.commands.setdefault(command.command_type, []).append(command)
            self.commands[command.command_type].sort(key=lambda each: each.claims is None)
        (self.messages,) = (part.messages for part in components if part.messages)
        (self.versioning,) = (part.versioning for part in components if part.versioning)
        self.deadlines = [part.deadlines for part in components if part.deadlines]
        self.on_numbered = {t: hook for part in components for t, hook in part.on_numbered.items()}
        self.reapply = {t: how for part in components for t, how in part.reapply.items()}
        self.starts = {t for part in components for t in part.starts}
        self.endings = {t for part in components for t in part.endings}
        self.appliers: dict[_Type, list[Apply]] = {}
        self.claimants: dict[_Type, Component] = {}
        self.lifecycles: dict[_Type, Lifecycle] = {}
        for part in components:
            for event_type, apply in part.events.items():
                if part.claims:
                    self.claimants[event_type] = part
                else:
                    self.appliers.setdefault(event_type, []).append(apply)
            if part.lifecycle and not part.claims:
                for allowed in part.lifecycle.table.values():
                    self.lifecycles |= dict.fromkeys(allowed, part.lifecycle)
        for event_type in self.lifecycles:
            self.appliers.setdefault(event_type, [])

    def _marked_by(self, *marks: object) -> Sequence[Component]:
        """Return the components that own any of these letters, volatile values and flags."""
        return tuple(
            part
            for part in self.all
            if {*marks} & {*(each.letter for each in part.collections), *part.volatile, part.flag}
        )

    def claimant_of(self, event: HistoryEvent) -> Component | None:
        """Return the component, if any, that takes this event from the usual one of its type."""
        part = self.claimants.get(event.event_type)
        return part if part and part.claims and part.claims(event) else None
