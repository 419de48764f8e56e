"""The pausing of activities by their namespace's workflow rules.

Rules are tried whenever an attempt is about to start, fails, or comes to the end of its backoff.
"""

from tt_persist._kinds.base import attempts
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.workflow import rules
from tt_persist._kinds.workflow.components import pausing
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES
from tt_persist._kinds.workflow.machine.describe import visibility_record
from tt_persist._kinds.workflow.machine.run import WorkflowRun


def would_pause(run: WorkflowRun, scheduled_event_id: int) -> bool:
    activity = ACTIVITIES.of(run).get(scheduled_event_id)
    return activity is not None and bool(_matching_rule(run, activity))


def _matching_rule(run: WorkflowRun, activity: PendingActivity) -> str:
    """Return the ID of the first rule that would pause the activity, or else an empty string."""
    record = None
    for rule in rules.in_force(run.step.namespace, run.step.now_ns):
        if not rule.matches_activity(activity):
            continue
        if rule.matches_workflow is None:
            return rule.spec.id
        record = record or visibility_record(run)
        if rule.matches_workflow(record):
            return rule.spec.id
    return ""


def pause_if_matched(run: WorkflowRun, activity: PendingActivity) -> bool:
    """Pause an activity that is being edited, if a rule matches it, and say whether one did."""
    if activity.HasField("pause") or not (rule_id := _matching_rule(run, activity)):
        return False
    attempts.pause(activity, run.step.now_ns)
    activity.pause.rule.rule_id = rule_id
    pausing.show_pauses(run)
    return True
