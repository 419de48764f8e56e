"""Everything that the comparison overlooks, each with its reason.

Beyond this list, UUIDs are numbered in order of appearance, so that they must still be equal in
the same places, and a timestamp must only be set on both sides or on neither (Temporal writes a
zero time for "never"). Requests that the servers treat differently on purpose are not compared:
they are in `tests/scenarios/beyond/`.
"""

import copy
import itertools
import json

_NEWER = "Newer than Temporal 1.31, which drops it."
_SELF_REPEATED = "Temporal may repeat the change by itself, and then gives the new value."
_VOID_ATTRIBUTES = {
    ("TemporalPauseInfo", b"null"),
    ("BuildIds", b"null"),
    ("BuildIds", b'["unversioned"]'),
}

# Fields are named `Message.field`, and `*` stands for any message.

# Set on both sides or on neither, with any value.
MASKED = {
    "*.task_token": "Opaque.",
    "*.next_page_token": "Opaque.",
    "*.conflict_token": "Opaque.",
    "*.long_poll_token": "Opaque.",
    "*.history_size_bytes": "Depends on the size of masked fields.",
    "*.execution_duration": "Measured time.",
}

# Not compared at all.
IGNORED = {
    "HistoryEvent.task_id": "A position in the server's own queues.",
    "*.state_transition_count": "Counts the server's own writes.",
    "*.state_size_bytes": "Depends on the server's own format.",
    "ActivityExecutionInfo.last_deployment_version": "Temporal records it, and does not show it.",
    "*.poller_scaling_decision": "Advice that depends on timing.",
    "WorkflowTaskStartedEventAttributes.identity": (
        "Temporal forgets it when it writes a transient or speculative task late."
    ),
    "DescribeTaskQueueResponse.effective_rate_limit": "tt-persist has no server-wide rate limit.",
    "WorkerDeploymentInfo.routing_config_update_state": (
        "Temporal can stay in progress for good after a change to a version with no task queue."
    ),
    "SetWorkerDeploymentCurrentVersionResponse.previous_version": _SELF_REPEATED,
    "SetWorkerDeploymentCurrentVersionResponse.previous_deployment_version": _SELF_REPEATED,
    "*.propagated_nexus_serialization_context": _NEWER,
    "ActivityExecutionInfo.execution_time": _NEWER,
    "ActivityExecutionListInfo.execution_time": _NEWER,
    "HistoryEvent.event_group_markers": _NEWER,
    "ActivityTaskFailedEventAttributes.cause": _NEWER,
    "WorkflowExecutionSignaledEventAttributes.request_id": _NEWER,
    "PollActivityTaskQueueResponse.scheduled_event_id": _NEWER,
    "StartWorkflowExecutionResponse.first_execution_run_id": _NEWER,
    "SignalWithStartWorkflowExecutionResponse.first_execution_run_id": _NEWER,
}

# Compared in sorted order.
UNORDERED = {
    "DescribeWorkflowExecutionResponse.pending_activities": "Temporal lists a Go map.",
    "DescribeWorkflowExecutionResponse.pending_children": "Temporal lists a Go map.",
    "DescribeWorkflowExecutionResponse.callbacks": "Temporal lists a Go map.",
    "WorkflowExecutionStartedEventAttributes.completion_callbacks": "Temporal lists a Go map.",
    "DescribeWorkerDeploymentVersionResponse.version_task_queues": "Temporal lists a Go map.",
    "WorkerDeploymentVersionInfo.task_queue_infos": "Temporal lists a Go map.",
    "WorkflowTaskCompletedMetadata.core_used_flags": "The SDK lists a hash set.",
}

# A line of `path = value` in which one of these patterns occurs is not compared.
DROPPED = {
    r"activity_task_started_event_attributes\.worker_version\.build_id = 'build'$": (
        "Temporal takes the SDK's build from its report, so has none if it did not report itself."
    ),
    r"workflow_task_started_event_attributes\.worker_version\.build_id = 'build'$": (
        "For a task that is written late, Temporal takes the build from the report, not the poll."
    ),
    r"\.activity_tasks\[\d+\]\.(retry_policy|priority)\.": (
        "Temporal leaves these out of an eager activity's task. tt-persist sends the usual task."
    ),
    r"\.first_workflow_task_backoff = (0\.\d+|0|1)s$": (
        "A short run's successor waits for the rest of a second, if any is left."
    ),
    r"UpdateActivityOptions\.activity_options\.task_queue\.kind ": (
        "Temporal leaves it out when it restores the options."
    ),
    r"\.start_workflow\.link\.": "Temporal leaves it out when an update joins an existing run.",
}

# Replaced wherever they occur in a line: pattern, replacement, reason.
REWRITTEN = [
    (
        r"(first_workflow_task_backoff) = \d{5,}s",
        r"\1 = <days>",
        "The wait for a cron schedule depends on when the scenario is played.",
    ),
    (
        r"(current_retry_interval = \d+)\.\d+s",
        r"\1s",
        "Temporal subtracts two readings of its clock.",
    ),
    (
        r'"complete_time":\{.*?\}|"original_schedule_time":\{.*?\}',
        "<time>",
        "The SDK puts its own times in a local activity's marker.",
    ),
    (r"(cause\.message = ')x{1000,}", r"\1<cut>", "An oversized failure is cut a few bytes apart."),
    (
        r"(workflow_task_scheduled\w+\.start_to_close_timeout = )(6[4-9]|7\d|80)[.\d]*s",
        r"\1<with backoff>",
        "Temporal adds jitter to a failing workflow task's backoff.",
    ),
    (
        r"(\.message = ).*(temporal-sys-worker-deployment|Deployment Version not found"
        r"|no Worker Deployment found).*",
        r"\1<no such deployment or version>",
        "Temporal often names the system workflow that it did not find.",
    ),
    (
        r"(_started_event_attributes\.request_id = '[0-9a-f-]{32,36})-[0-9a-f]{8}'",
        r"\1'",
        "tt-persist's request to start a task also stands for the poller's version.",
    ),
    (r"missing opration", "missing operation", "A slip of Temporal's."),
    (r"//127\.0\.0\.1:\d+", "//<receiver>", "Each play starts a server of its own."),
    (
        r"(\.message = ).invalid url: (unknown scheme|url does not match|the server's).*",
        r"\1<own words>",
        "tt-persist names its own flag, and does not repeat a URL, which may hold a secret.",
    ),
    (r"transaction size of \d+", "transaction size of <n>", "Depends on masked fields."),
    (
        r"""(\.message = )['"](Bad\w+|\w+DuplicateId): (?!.*exceeds size limit).*""",
        r"\1\2: <detail>",
        "A bad command's cause is compared. What follows is for people, in our own words.",
    ),
    (
        r"(\.message = ).*(?i:task token|page ?token|invalid command sequence|unknown command type"
        r"|invalid CronSchedule|execution not found for"
        r"|activity not found for|activity task not found|a valid StartToClose"
        r"|number of distinct updates|WorkflowTaskScheduled|StateRebuilder).*",
        r"\1<own words>",
        "Refusals that tt-persist words in its own way. Code and details are still compared.",
    ),
]


def is_void(message):
    """Temporal leaves the times of a drainage with no status in a current version's summary."""
    return message.DESCRIPTOR.name == "VersionDrainageInfo" and not message.status


def without_made_up_details(events):
    """A reset to a task that had not started makes up its start, with arbitrary details."""
    events = copy.deepcopy(events)
    for event, following in itertools.pairwise(events):
        if following.workflow_task_failed_event_attributes.new_run_id:
            for name in ("request_id", "history_size_bytes"):
                event.workflow_task_started_event_attributes.ClearField(name)
    return events


def without_nameless_points(message, name):
    """Temporal also keeps a reset point for workers that name no build. No reset can ask for it."""
    points = getattr(message, name).points
    named = [point for point in points if point.build_id or point.binary_checksum]
    message = copy.deepcopy(message)
    message.ClearField(name)
    if named:
        getattr(message, name).points.extend(named)
    return message


def without_activity_leftovers(info):
    """Drops what only Temporal shows of a standalone activity.

    That is the next attempt of one that has closed, and the division that keeps it out of the
    lists of workflows.
    """
    info = copy.deepcopy(info)
    if "TemporalNamespaceDivision" in info.search_attributes.indexed_fields:
        del info.search_attributes.indexed_fields["TemporalNamespaceDivision"]
    if info.HasField("close_time") and info.DESCRIPTOR.name == "ActivityExecutionInfo":
        info.ClearField("current_retry_interval")
        info.ClearField("next_attempt_schedule_time")
    return info


def without_leftovers(description):
    """Drops what only Temporal describes.

    That is the `BuildIds` of a run whose workers name no build, paused activities that have ended
    or been unpaused, and a workflow task that was waiting for a worker when its run closed.
    """
    description = copy.deepcopy(description)
    info = description.workflow_execution_info
    fields = info.search_attributes.indexed_fields
    if "TemporalPauseInfo" in fields:
        paused = {each.activity_type.name for each in description.pending_activities if each.paused}
        listed = json.loads(fields["TemporalPauseInfo"].data) or []
        types = [item.partition("property:activityType=")[2] for item in listed]
        kept = [item for item, name in zip(listed, types, strict=True) if name in {"", *paused}]
        fields["TemporalPauseInfo"].data = json.dumps(kept or None).encode()
    for name, payload in list(fields.items()):
        if (name, payload.data) in _VOID_ATTRIBUTES:
            del fields[name]
    if info.HasField("close_time"):
        description.ClearField("pending_workflow_task")
    return description
