"""One run of a standalone activity, in memory."""

from temporalio.api.enums.v1 import ActivityExecutionStatus
from temporalio.api.enums.v1.activity_pb2 import ACTIVITY_EXECUTION_STATUS_RUNNING

from tt_persist._api.errors import not_found
from tt_persist._kinds.activity.activity_pb2 import ActivityInput, ActivityIntent, ActivityState
from tt_persist._kinds.base import activity_views, attempts
from tt_persist._kinds.base.entries import Collection
from tt_persist._kinds.base.run import Run
from tt_persist.execution import Kind

INPUT = Collection("i", "input", ActivityInput)
"""What the activity was given, which is one entry under the empty key."""


class ActivityRun(Run[ActivityState]):
    """A standalone activity's state. It has no history, and its ID is its key's workflow ID."""

    __slots__ = ()

    kind, noun = Kind.ACTIVITY, "activity"
    state_type = ActivityState

    @property
    def is_open(self) -> bool:
        return self.state.status == ACTIVITY_EXECUTION_STATUS_RUNNING

    @property
    def is_busy(self) -> bool:
        return self.is_open and attempts.phase_of(self.state.activity) == attempts.QUEUED

    @property
    def running_activities(self) -> int:
        return int(self.is_open and self.state.activity.started_at_ns != 0)

    @property
    def accepted_at_ns(self) -> int:
        """When the start was accepted, which is before its delay."""
        return self.state.activity.scheduled_at_ns - self.state.start_delay_ns

    @property
    def given(self) -> ActivityInput:
        """The input, header, metadata and links that the start gave."""
        return INPUT.of(self).get("") or ActivityInput()

    def next_wake_ns(self) -> int:
        # The deadline counts only now, so one that a start in this commit replaces costs no timer.
        state = self.state
        if state.closed_at_ns:
            return state.retained_until_ns
        due_ns = attempts.next_deadline_ns(state.activity)
        return min(self.wake_at_ns or due_ns, due_ns or self.wake_at_ns)

    def require_open(self) -> None:
        if not self.is_open:
            raise not_found("activity execution already completed")

    def dispatch_intent(self) -> ActivityIntent:
        intent = ActivityIntent()
        activity_views.fill_dispatch(intent.dispatch, self.state.activity)
        return intent

    def close(self, status: ActivityExecutionStatus.ValueType) -> None:
        """End the run. The caller gives it its outcome."""
        state, step = self.state, self.step
        state.status, state.closed_at_ns = status, step.now_ns
        state.retained_until_ns = step.now_ns + step.namespace.retention_ns
        self.visibility_changed = True
