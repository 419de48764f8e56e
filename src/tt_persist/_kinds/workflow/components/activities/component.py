"""The declaration of activities as a component, with their legal moves and their description."""

from temporalio.api.enums.v1 import event_type_pb2 as types
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionResponse

from tt_persist._api.retry import retry_interval_ns
from tt_persist._api.times import set_ns
from tt_persist._api.versions import legacy_version_id
from tt_persist._kinds.base import activity_views, attempts
from tt_persist._kinds.base.attempts_pb2 import PendingActivity
from tt_persist._kinds.base.moves import NONE
from tt_persist._kinds.workflow import rules
from tt_persist._kinds.workflow.components.activities import commands, control, outcome, state
from tt_persist._kinds.workflow.components.activities.state import ACTIVITIES, ENDINGS
from tt_persist._kinds.workflow.machine.component import Component, Lifecycle
from tt_persist._kinds.workflow.machine.run import WorkflowRun
from tt_persist._kinds.workflow.workflow_pb2 import WorkflowIntent

# Retries leave no events. The Started event is the last attempt's, written as the activity closes.
_MOVES = {
    NONE: {types.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED: "scheduled"},
    "scheduled": {
        types.EVENT_TYPE_ACTIVITY_TASK_STARTED: "started",
        types.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED: "cancel requested",
        types.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT: NONE,
    },
    "cancel requested": {
        types.EVENT_TYPE_ACTIVITY_TASK_STARTED: "started",
        types.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED: "cancel requested",
        types.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT: NONE,
        types.EVENT_TYPE_ACTIVITY_TASK_CANCELED: NONE,
    },
    "started": {
        **dict.fromkeys(ENDINGS, NONE),
        # A reset can cut a history between this event and the ending. The activity runs again.
        types.EVENT_TYPE_ACTIVITY_TASK_STARTED: "started",
        types.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED: "cancel requested",
    },
}


def _owed(run: WorkflowRun) -> list[WorkflowIntent]:
    return [
        state.dispatch_intent(run, activity)
        for _, activity in ACTIVITIES.of(run).numbered()
        if attempts.phase_of(activity) == attempts.QUEUED
    ]


def _dispatch_again(run: WorkflowRun, waited_ns: int) -> None:
    for event_id, activity in ACTIVITIES.of(run).numbered():
        if attempts.phase_of(activity) == attempts.QUEUED:
            due_ns = activity.attempt_scheduled_at_ns
            activity.attempt_scheduled_at_ns += max(min(waited_ns, run.step.now_ns - due_ns), 1)
            ACTIVITIES.of(run).put(event_id, activity)
            outcome.follow_up(run, activity)


def _count_work(run: WorkflowRun) -> tuple[int, int]:
    counts = ACTIVITIES.of(run).count_by(attempts.phase_of)
    return counts[attempts.QUEUED], counts[attempts.RUNNING] + counts[attempts.PAUSE_REQUESTED]


def _describe(run: WorkflowRun, response: DescribeWorkflowExecutionResponse) -> None:
    for _, activity in ACTIVITIES.of(run).numbered():
        info = response.pending_activities.add()
        _fill_activity(activity, info, run.step.now_ns)
        rule_id = activity.pause.rule.rule_id
        if rule_id and (rule := rules.find(run.step.namespace, rule_id)) is not None:
            shown = info.pause_info.rule
            shown.identity, shown.reason = rule.created_by_identity, rule.description


def _fill_activity(activity: PendingActivity, info: PendingActivityInfo, now_ns: int) -> None:
    activity_views.fill_description(info, activity)
    info.state = activity_views.shown_state(activity)
    info.maximum_attempts = activity.retry_policy.maximum_attempts
    set_ns(info.scheduled_time, activity.attempt_scheduled_at_ns)
    if activity.HasField("version"):
        info.last_worker_deployment_version = legacy_version_id(activity.version)
    if activity.HasField("pause"):
        info.paused = True
        info.pause_info.CopyFrom(activity.pause)
    waits = not activity.started_at_ns and not activity.cancel_requested_event_id
    if waits and activity.backing_off and activity.attempt_scheduled_at_ns > now_ns:
        set_ns(info.next_attempt_schedule_time, activity.attempt_scheduled_at_ns)
        since_ns = activity.last_attempt_ended_at_ns or now_ns
        set_ns(info.current_retry_interval, activity.attempt_scheduled_at_ns - since_ns)
    elif waits:
        wait_ns = retry_interval_ns(activity.retry_policy, activity.attempt)
        set_ns(info.current_retry_interval, wait_ns)
    info.activity_options.CopyFrom(control.options_of(activity))
    info.activity_options.task_queue.normal_name = activity.task_queue
    info.activity_options.task_queue.ClearField("kind")


COMPONENT = Component(
    collections=[ACTIVITIES],
    lifecycle=Lifecycle("activity", _MOVES, "scheduled_event_id"),
    deadlines=outcome.DEADLINES,
    commands=[commands.schedule, commands.request_cancel],
    events={
        types.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED: state.apply_scheduled,
        types.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED: state.apply_cancel_requested,
        types.EVENT_TYPE_WORKFLOW_TASK_FAILED: state.apply_task_failed,
        **dict.fromkeys(ENDINGS, state.apply_ended),
    },
    starts=[types.EVENT_TYPE_ACTIVITY_TASK_STARTED],
    endings=ENDINGS,
    after_commands=commands.start_eagerly,
    owed=_owed,
    dispatch_again=_dispatch_again,
    describe=_describe,
    count_work=_count_work,
)
