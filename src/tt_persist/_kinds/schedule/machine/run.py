"""One schedule in memory."""

from tt_persist._api.calendars.timetable import Timetable, rules_of
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.run import Run
from tt_persist._kinds.schedule.schedule_pb2 import (
    LaunchedAction,
    ScheduleDefinition,
    ScheduleOutcome,
    ScheduleProgress,
)
from tt_persist.execution import Kind

DEFINITION = Collection("d", "definition", ScheduleDefinition)
OUTCOME = Collection("o", "outcome", ScheduleOutcome)


class ScheduleRun(Run[ScheduleProgress]):
    """A schedule, which is open from its creation until it is deleted, and has no events."""

    kind, noun = Kind.SCHEDULE, "schedule"
    state_type = ScheduleProgress

    @property
    def is_open(self) -> bool:
        return True

    @property
    def definition(self) -> ScheduleDefinition:
        """The spec, action and properties. To commit a change, assign the message back."""
        return DEFINITION.of(self).get("") or ScheduleDefinition()

    @definition.setter
    def definition(self, definition: ScheduleDefinition) -> None:
        DEFINITION.of(self).put("", definition)

    @property
    def outcome(self) -> ScheduleOutcome:
        """The last result and failure. To commit a change, assign the message back."""
        return OUTCOME.of(self).get("") or ScheduleOutcome()

    @outcome.setter
    def outcome(self, outcome: ScheduleOutcome) -> None:
        OUTCOME.of(self).put("", outcome)

    @property
    def may_act_on_schedule(self) -> bool:
        """Say whether the spec's times start workflows. Triggers and backfills always do."""
        switches = self.state.switches
        return not switches.paused and (
            not switches.limited_actions or switches.remaining_actions > 0
        )

    @property
    def exclusive(self) -> LaunchedAction | None:
        """Return the running workflow that a new action would overlap, if there is one."""
        return next((each for each in self.state.launched if each.exclusive), None)

    @property
    def identity(self) -> str:
        return f"temporal-scheduler-{self.step.namespace.name}-{self.key.workflow_id}"

    def launched(self, first_run_id: str) -> LaunchedAction | None:
        matching = (each for each in self.state.launched if each.execution.run_id == first_run_id)
        return next(matching, None)

    def timetable(self) -> Timetable:
        jitter_seed = f"{self.key.namespace_id}/{self.key.workflow_id}"
        return Timetable(rules_of(self.definition.spec), jitter_seed)
