"""What a workflow's program sees. It runs from the top on every task, against the history."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from temporalio.api.history.v1 import HistoryEvent

from simulation.client import TASK_QUEUE, TASK_TIMEOUT
from tests.scenarios import commands


def by_kind(events: Iterable[HistoryEvent]) -> defaultdict[str, list[tuple[int, Any]]]:
    """Event IDs and attributes, under names such as `timer_fired`."""
    kinds = defaultdict(list)
    for event in events:
        field = event.WhichOneof("attributes") or ""
        kinds[field.removesuffix("_event_attributes")].append(
            (event.event_id, getattr(event, field))
        )
    return kinds


class Flow:
    """Each step issues its command unless the history has it, and says whether it has ended."""

    def __init__(self, workflow_id: str, events: Iterable[HistoryEvent]) -> None:
        self.workflow_id = workflow_id
        self.events = by_kind(events)
        self.started = self.events["workflow_execution_started"][0][1]
        (self.argument,) = commands.values(self.started.input)
        self.signals = [each.signal_name for _, each in self.events["workflow_execution_signaled"]]
        self.commands: list[dict[str, Any]] = []

    def activity(self, name: str, *, failures: int = 0) -> bool:
        scheduled_id = self._find("activity_task_scheduled", "activity_id", name)
        if not scheduled_id:
            command = commands.activity(
                name,
                task_queue={"name": self.started.task_queue.name},
                input=commands.payloads(failures),
                start_to_close_timeout=TASK_TIMEOUT,
                retry_policy={
                    "initial_interval": commands.duration(0.1),
                    "maximum_interval": commands.SECOND,
                },
            )
            self.commands.append(command)
        return bool(self._find("activity_task_completed", "scheduled_event_id", scheduled_id))

    def timer(self, name: str, seconds: float) -> bool:
        if not self._find("timer_started", "timer_id", name):
            self.commands.append(commands.timer(name, commands.duration(seconds)))
        return bool(self._find("timer_fired", "timer_id", name))

    def start_child(self, child_id: str, program: str, argument: object = "") -> bool:
        initiated_id = self._child(child_id)
        if not initiated_id:
            command = commands.child(
                child_id,
                workflow_type={"name": program},
                task_queue={"name": TASK_QUEUE},
                input=commands.payloads(argument),
                workflow_task_timeout=TASK_TIMEOUT,
            )
            self.commands.append(command)
        return self._answered("child_workflow_execution_started", initiated_id)

    def child_completed(self, child_id: str) -> bool:
        return self._answered("child_workflow_execution_completed", self._child(child_id))

    def signal(self, workflow_id: str, name: str) -> bool:
        sent_id = self._find("signal_external_workflow_execution_initiated", "signal_name", name)
        if not sent_id:
            self.commands.append(commands.signal_external(workflow_id, signal_name=name))
        return self._answered("external_workflow_execution_signaled", sent_id)

    def cancel(self, workflow_id: str) -> bool:
        sent = self.events["request_cancel_external_workflow_execution_initiated"]
        if not sent:
            self.commands.append(commands.cancel_external(workflow_id))
        return bool(self.events["external_workflow_execution_cancel_requested"])

    def complete(self) -> None:
        self.commands.append(commands.complete())

    def continue_as_new(self, argument: object) -> None:
        self.commands.append(commands.continue_as_new(input=commands.payloads(argument)))

    def _child(self, child_id: str) -> int:
        return self._find("start_child_workflow_execution_initiated", "workflow_id", child_id)

    def _answered(self, kind: str, initiated_id: int) -> bool:
        return bool(self._find(kind, "initiated_event_id", initiated_id))

    def _find(self, kind: str, field: str, value: object) -> int:
        """The ID of the first such event, or zero."""
        found = (event_id for event_id, each in self.events[kind] if getattr(each, field) == value)
        return next(found, 0)


Program = Callable[[Flow], None]
